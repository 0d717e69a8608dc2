#!/usr/bin/env python3
"""Measures what a JSON Schema costs `ingot serve`, on random 4-bit weights of Qwen3-0.6B's shape.

The tokens are made up, in about the mix of words, scripts and punctuation that Qwen's have. A cost is
the extra time of a whole request, compiling included, over a free one just before it: the median of the
rounds. `first_request` also indexes the vocabulary. Options that are not listed here go to the server.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from commands import serve
from made_up_qwen3 import write_checkpoint

Json = dict[str, Any]


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


# Each is the item of a long array. Bounds and patterns are the hard cases, for no mask of theirs repeats.
ITEMS = {
    "records": record(
        name={"type": "string", "maxLength": 40},
        age={"type": "integer", "minimum": 0, "maximum": 120},
        role={"enum": ["admin", "editor", "viewer"]},
        joined={"type": "string", "format": "date"},
        scores={"type": "array", "items": {"type": "number"}, "maxItems": 3},
    ),
    "free_text": {"type": "string", "minLength": 1},
    "bounded_text": {"type": "string", "minLength": 20, "maxLength": 600},
    "patterns": record(
        slug={"type": "string", "pattern": "^[a-z0-9-]{3,60}$"},
        title={"type": "string", "pattern": "^[A-Z][^,.]{10,200}$"},
        email={"type": "string", "format": "email"},
    ),
}


def time_request(port: int, tokens: int, seed: int, item: Json | None) -> float:
    body: Json = {"messages": [{"role": "user", "content": "Go"}], "max_tokens": tokens, "seed": seed}
    body |= {"temperature": 1, "ignore_eos": True}
    if item:
        schema = {"type": "array", "items": item, "minItems": tokens}
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "list", "schema": schema}}
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        usage = json.load(response)["usage"]
    if usage["completion_tokens"] != tokens:
        sys.exit(f"a request ended early: {usage}")
    return time.perf_counter() - start


def measure(port: int, tokens: int, rounds: int) -> Json:
    def pair(seed: int, item: Json) -> tuple[float, float]:
        return time_request(port, tokens, seed, None), time_request(port, tokens, seed, item)

    time_request(port, tokens, 0, None)
    pairs = {"first_request": [pair(0, ITEMS["records"])]}
    pairs |= {name: [pair(seed, item) for seed in range(rounds)] for name, item in ITEMS.items()}
    free_seconds = statistics.median(free for times in pairs.values() for free, _ in times)
    costs = {
        name: statistics.median(bound / free - 1 for free, bound in times) for name, times in pairs.items()
    }
    return {
        "free_tokens_per_second": round(tokens / free_seconds, 1),
        "cost_percent": {name: round(100 * cost, 1) for name, cost in costs.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ingot", default="build/bin/ingot", metavar="PATH")
    parser.add_argument("--generate", type=int, default=256, help="tokens in each reply")
    parser.add_argument("--rounds", type=int, default=3)
    options, server_options = parser.parse_known_args()
    if min(options.generate, options.rounds) < 1:
        parser.error("--generate and --rounds must be positive")
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder))
        with serve([options.ingot, "serve", folder, "--port", "0", *server_options]) as port:
            print(json.dumps(measure(port, options.generate, options.rounds), indent=2))


if __name__ == "__main__":
    main()
