#!/usr/bin/env python3
"""Time `ingot run` from its launch to its first token, with the checkpoint in the disk cache.

The checkpoint has Qwen3-0.6B's shape, random int4 weights, and a made-up tokenizer as large as Qwen3's.
Needs numpy.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from shapes import SHAPES

ROOT = Path(__file__).resolve().parents[1]
FIXTURE = ROOT / "tests/fixtures/qwen3"
GROUP = 64
MERGED_TOKENS = 151_643
PROMPT = "Why is the sky blue?"


def write_tokenizer(folder: Path) -> None:
    """Adds merges to the fixture's tokenizer. Like a real one, it has Latin letters and wider characters."""
    tokenizer = json.loads((FIXTURE / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    # The prompt takes as many tokens as it does for Qwen3: one a word.
    for word in ("user", *PROMPT.rstrip("?").replace(" ", " Ġ").split(), "assistant"):
        for end in range(len(word), 1, -1):
            merge = [word[: end - 1], word[end - 1]]
            merges[:] = [merge, *(other for other in merges if other != merge)]
            vocabulary.setdefault(word[:end], len(vocabulary))
    tokens = [token for token in vocabulary if token.isalpha()]
    rng = random.Random(0)
    while len(vocabulary) < MERGED_TOKENS:
        left, right = rng.choice(tokens), rng.choice(tokens[:2000])
        if len(left + right) <= 9 and left + right not in vocabulary:
            vocabulary[left + right] = len(vocabulary)
            merges.append([left, right])
            tokens.append(left + right)
    for index, added in enumerate(tokenizer["added_tokens"]):
        added["id"] = MERGED_TOKENS + index
    (folder / "tokenizer.json").write_text(
        json.dumps(tokenizer, indent=2, ensure_ascii=False), encoding="utf-8"
    )
    shutil.copy(FIXTURE / "tokenizer_config.json", folder)


def module_shapes(config: dict[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.q_norm": (head,),
        "self_attn.k_norm": (head,),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    yield "model.embed_tokens", (config["vocab_size"], hidden)
    yield "model.norm", (hidden,)
    for index in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{index}.{name}", shape) for name, shape in layer.items())


def bf16_full(shape: tuple[int, ...], value: float) -> np.ndarray:
    return np.full(shape, np.float32(value).view(np.uint32) >> 16, np.uint16)


def write_weights(config: dict[str, Any], folder: Path) -> None:
    rng = np.random.default_rng(0)
    tensors: dict[str, np.ndarray] = {}
    for name, shape in module_shapes(config):
        if len(shape) == 1:
            tensors[f"{name}.weight"] = bf16_full(shape, 1)
            continue
        rows, columns = shape
        tensors[f"{name}.weight"] = rng.integers(0, 1 << 32, (rows, columns // 8), np.uint32)
        tensors[f"{name}.scales"] = bf16_full((rows, columns // GROUP), 1 / 256)
        tensors[f"{name}.biases"] = bf16_full((rows, columns // GROUP), -7.5 / 256)
    header, offset = {}, 0
    for name, tensor in tensors.items():
        dtype = "U32" if tensor.dtype == np.uint32 else "BF16"
        header[name] = {
            "dtype": dtype,
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(tensor.tobytes() for tensor in tensors.values())


def write_checkpoint(folder: Path) -> None:
    config = SHAPES["Qwen3-0.6B"] | {"quantization": {"group_size": GROUP, "bits": 4}}
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(config, folder)
    write_tokenizer(folder)


def seconds_to_first_token(args: argparse.Namespace, folder: Path) -> float:
    command = [
        args.ingot,
        "run",
        folder,
        PROMPT,
        "--device",
        "cpu",
        "--threads",
        str(args.threads),
        "--max-tokens",
        "1",
    ]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert child.stdout is not None
        first = child.stdout.read(1)
        seconds = time.perf_counter() - start
        errors = child.communicate()[1].decode()
    if child.returncode != 0 or not first:
        sys.exit(f"{args.ingot} gave no token:\n{errors}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a checkpoint to time instead")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/bin/ingot")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if not args.ingot.is_file():
        parser.error(f"{args.ingot} does not exist: build it, or give --ingot")

    with tempfile.TemporaryDirectory() as scratch:
        if args.folder is None:
            write_checkpoint(Path(scratch))
        # The first run fills the disk cache.
        times = [seconds_to_first_token(args, args.folder or Path(scratch)) for _ in range(1 + args.rounds)][
            1:
        ]
    each = " ".join(f"{seconds:.3f}" for seconds in times)
    print(f"launch to first token, {args.threads} threads: median {statistics.median(times):.3f} s of {each}")


if __name__ == "__main__":
    main()
