#!/usr/bin/env python3
"""Time what --cache-dir gains on a long prompt after a restart, and what its writing costs a reply.

The model has the shape of a config file, and random weights. The folder's files stay in the system's cache
unless --drop-caches is given.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from commands import serve

ROOT = Path(__file__).resolve().parents[1]


class Timed(NamedTuple):
    first_seconds: float  # from the request to the first token
    rest_seconds: float  # from there to the last
    cached_tokens: int
    logprobs: list[float]


def complete(port: int, prompt: list[int], tokens: int) -> Timed:
    body: dict[str, Any] = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    body |= {"logprobs": 0, "stream": True, "stream_options": {"include_usage": True}}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    start = time.perf_counter()
    connection.request("POST", "/v1/completions", json.dumps(body))
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(response.read().decode())
    times, logprobs, cached = [], [], 0
    for line in response:
        if not line.startswith(b"data: {"):
            continue
        event = json.loads(line.removeprefix(b"data: "))
        if event.get("usage"):
            cached = event["usage"]["prompt_tokens_details"]["cached_tokens"]
        elif scores := event["choices"][0]["logprobs"]:
            times.append(time.perf_counter())
            logprobs += scores["token_logprobs"]
    connection.close()
    return Timed(times[0] - start, times[-1] - times[0], cached, logprobs)


def random_prompt(tokens: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(100, 400), k=tokens)


@contextmanager
def server(args: argparse.Namespace, config: Path, cache: Path | None) -> Iterator[int]:
    command = [args.ingot, "serve", config, "--random-weights", "--port", 0, "--no-speculate"]
    command += ["--device", args.device, "--max-running", 1, *args.options]
    with serve([str(word) for word in command + (["--cache-dir", cache] if cache else [])]) as port:
        yield port


def drop_caches(folder: Path) -> None:
    for file in folder.rglob("*.kv"):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_restart(args: argparse.Namespace, config: Path, cache: Path) -> None:
    prompt = random_prompt(args.prompt_tokens, 0)
    with server(args, config, cache) as port:
        cold = complete(port, prompt, 8)
    if args.drop_caches:
        drop_caches(cache)
    launch = time.perf_counter()
    with server(args, config, cache) as port:
        load_seconds = time.perf_counter() - launch
        warm = complete(port, prompt, 8)
    size = sum(file.stat().st_size for file in cache.rglob("*.kv"))
    print(f"first token of {len(prompt)}: cold {cold.first_seconds:.2f} s, after a restart", end=" ")
    print(f"{warm.first_seconds:.2f} s, {cold.first_seconds / warm.first_seconds:.0f} times as fast")
    print(f"  the server starts in {load_seconds:.2f} s, and {size / 2**20:.0f} MiB are on disk")
    print(f"  {warm.cached_tokens} tokens were cached, and the bits", end=" ")
    print("are the same" if warm.logprobs == cold.logprobs else "DIFFER", flush=True)


def time_writing(args: argparse.Namespace, config: Path, cache: Path) -> None:
    """Each round has a new prompt, whose last pages are written while its reply is decoded."""
    ratios = []
    with server(args, config, None) as plain, server(args, config, cache) as writing:
        for seed in range(1, 1 + args.rounds):
            seconds = {}
            for port in (plain, writing) if seed % 2 else (writing, plain):
                seconds[port] = complete(port, random_prompt(512, seed), args.reply_tokens).rest_seconds
                time.sleep(0.5)  # What is still to be written must not slow the other.
            ratios.append(seconds[writing] / seconds[plain])
    each = " ".join(f"{ratio - 1:+.1%}" for ratio in ratios)
    median = statistics.median(ratios) - 1
    print(f"time to decode {args.reply_tokens} tokens while writing: median {median:+.1%} of {each}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Options after -- go to `ingot serve`.")
    parser.add_argument("config", type=Path, help="a config.json; its context is raised to fit")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/bin/ingot")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--prompt-tokens", type=int, default=30000, help="0 leaves the restart out")
    parser.add_argument("--reply-tokens", type=int, default=640)
    parser.add_argument("--rounds", type=int, default=9, help="of decoding; 0 leaves it out")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--drop-caches", action="store_true", help="read from the disk itself; Linux only")
    divide = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:divide], argparse.Namespace(options=sys.argv[divide + 1 :]))
    if not args.ingot.is_file():
        parser.error(f"{args.ingot} does not exist: build it, or give --ingot")

    shape = json.loads(args.config.read_text())
    shape.get("text_config", shape)["max_position_embeddings"] = (
        max(args.prompt_tokens, 512) + args.reply_tokens + 8
    )
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        config = Path(scratch) / "config.json"
        config.write_text(json.dumps(shape))
        if args.prompt_tokens > 0:
            time_restart(args, config, Path(scratch) / "restart")
        if args.rounds > 0:
            time_writing(args, config, Path(scratch) / "writing")


if __name__ == "__main__":
    main()
