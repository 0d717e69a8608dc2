"""A checkpoint of Qwen3-0.6B's shape, with random int4 weights and a made-up tokenizer as large as Qwen3's.

It is for timing what `--random-weights` leaves out: reading files, and everything that needs a vocabulary.
"""

import itertools
import json
import math
import random
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shapes import SHAPES

FIXTURE = Path(__file__).resolve().parents[1] / "tests/fixtures/qwen3"
GROUP = 64
PLAIN_TOKENS = 151_643
PROMPT = "Why is the sky blue?"  # It takes as many tokens as it does for Qwen3: one a word.


def invent_token(generator: random.Random) -> bytes:
    """In about the mix of words, scripts and punctuation that Qwen's tokens have."""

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


def write_tokenizer(folder: Path) -> None:
    """The fixture's byte-level tokenizer, with another vocabulary and about a merge for each token."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}
    vocabulary = {letter: byte for byte, letter in letters.items()}
    words = ["user", *PROMPT.rstrip("?").replace(" ", " Ġ").split(), "assistant"]
    first = [(word[:end], word[end]) for word in words for end in range(len(word) - 1, 0, -1)]
    for left, right in first:
        vocabulary.setdefault(left + right, len(vocabulary))
    generator = random.Random(0)
    while len(vocabulary) < PLAIN_TOKENS:
        token = "".join(letters[byte] for byte in invent_token(generator))
        # A word often comes with its stem, which gives it a merge.
        has_stem = token[1:].isascii() and len(token) > 4 and len(vocabulary) + 1 < PLAIN_TOKENS
        for new in [token[:-1], token] if has_stem else [token]:
            vocabulary.setdefault(new, len(vocabulary))
    halves = ((token[:at], token[at:]) for token in vocabulary for at in range(1, len(token)))
    rest = (pair for pair in halves if pair[0] in vocabulary and pair[1] in vocabulary)
    merges = list(dict.fromkeys(itertools.chain(first, rest)))[: PLAIN_TOKENS - len(letters)]

    tokenizer = json.loads((FIXTURE / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer["model"] |= {"vocab": vocabulary, "merges": merges}
    for index, added in enumerate(tokenizer["added_tokens"]):
        added["id"] = PLAIN_TOKENS + index
    text = json.dumps(tokenizer, indent=2, ensure_ascii=False)
    (folder / "tokenizer.json").write_text(text, encoding="utf-8")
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


def write_weights(config: dict[str, Any], folder: Path) -> None:
    def filled(value: float, *shape: int) -> tuple[str, tuple[int, ...], bytes]:
        return "BF16", shape, struct.pack("<f", value)[2:] * math.prod(shape)

    generator = random.Random(0)
    tensors = {}
    for name, shape in module_shapes(config):
        if len(shape) == 1:
            tensors[f"{name}.weight"] = filled(1, *shape)
            continue
        rows, columns = shape
        tensors[f"{name}.weight"] = "U32", (rows, columns // 8), generator.randbytes(rows * columns // 2)
        tensors[f"{name}.scales"] = filled(1 / 256, rows, columns // GROUP)
        tensors[f"{name}.biases"] = filled(-7.5 / 256, rows, columns // GROUP)
    entries, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.writelines([struct.pack("<Q", len(header)), header, *(data for *_, data in tensors.values())])


def write_checkpoint(folder: Path) -> None:
    config = SHAPES["Qwen3-0.6B"] | {"quantization": {"group_size": GROUP, "bits": 4}}
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(config, folder)
    write_tokenizer(folder)
