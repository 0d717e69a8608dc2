#!/usr/bin/env python3
"""Measures what a JSON Schema costs `ingot serve`, on random 4-bit weights of Qwen3-0.6B's shape.

The 151,936 tokens are made up, in about the mix of words, scripts and punctuation that Qwen's have. A cost is
the extra time of a whole request, compiling included, over a free one just before it: the median of the
rounds. `first_request` also indexes the vocabulary. Options that are not listed here go to the server.
"""

import argparse
import json
import math
import random
import statistics
import struct
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from http_throughput import serve
from shapes import SHAPES

Json = dict[str, Any]
GROUP = 64
END = "<|im_end|>"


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


def invent_token(generator: random.Random) -> bytes:
    def run(letters: str, least: int, most: int) -> str:
        return "".join(generator.choices(letters, k=generator.randint(least, most)))

    def script(first: int, count: int, most: int) -> str:
        return "".join(chr(first + generator.randrange(count)) for _ in range(generator.randint(1, most)))

    word = run("eeeettaaooiinnssrrhldcumfpgwybvk", 2, 10)
    space = generator.choice(["", " "])
    kinds = {
        space + word: 36,
        space + word.capitalize(): 18,
        run("._(-/,\t", 1, 1) + word: 11,
        script(0x4E00, 4000, 3): 17,
        space + script(0x430, 32, 7): 11,
        space + run('""\'(){}[]<>:;,.=/\\*-', 1, 4) + run("\n", 0, 1): 5,
        run(" ", 1, 100) + run("\n\t", 0, 2): 1,
    }
    token = generator.choices(list(kinds), list(kinds.values()))[0].encode()
    return token[:-1] if token[-1] > 0x7F and generator.random() < 0.03 else token


def write_tokenizer(folder: Path, size: int) -> None:
    """A byte-level vocabulary with no merges, whose last token ends a reply."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}
    vocabulary = {letter: byte for byte, letter in letters.items()}
    generator = random.Random(0)
    while len(vocabulary) < size - 1:
        vocabulary.setdefault("".join(letters[byte] for byte in invent_token(generator)), len(vocabulary))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "added_tokens": [{"id": size - 1, "content": END, "special": True, **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END, "chat_template": template}))


def write_weights(folder: Path, config: Json) -> None:
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    matrices = {"embed_tokens": (config["vocab_size"], hidden)}
    norms = {"norm": hidden}
    for layer in (f"layers.{i}" for i in range(config["num_hidden_layers"])):
        attention = {"q": (queries, hidden), "k": (keys, hidden), "v": (keys, hidden), "o": (hidden, queries)}
        mlp = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
        matrices |= {f"{layer}.self_attn.{name}_proj": shape for name, shape in attention.items()}
        matrices |= {f"{layer}.mlp.{name}_proj": shape for name, shape in mlp.items()}
        norms |= {f"{layer}.{name}_layernorm": hidden for name in ("input", "post_attention")}
        norms |= {f"{layer}.self_attn.{name}_norm": head for name in "qk"}

    def filled(value: float, *shape: int) -> tuple[str, tuple[int, ...], bytes]:
        return "BF16", shape, struct.pack("<f", value)[2:] * math.prod(shape)

    generator = random.Random(0)
    tensors = {f"{name}.weight": filled(1, width) for name, width in norms.items()}
    for name, (rows, columns) in matrices.items():
        tensors[f"{name}.weight"] = "U32", (rows, columns // 8), generator.randbytes(rows * columns // 2)
        tensors[f"{name}.scales"] = filled(1 / 256, rows, columns // GROUP)
        tensors[f"{name}.biases"] = filled(-7.5 / 256, rows, columns // GROUP)
    entries, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        entries[f"model.{name}"] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.writelines([struct.pack("<Q", len(header)), header, *(data for *_, data in tensors.values())])


def write_checkpoint(folder: Path) -> None:
    config: Json = SHAPES["Qwen3-0.6B"] | {"quantization": {"group_size": GROUP, "bits": 4}}
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, config["vocab_size"])
    write_weights(folder, config)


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
