#!/usr/bin/env python3
"""Time ingot and ik_llama.cpp in turn on a GGUF file, or a shape with random weights, and print the ratios.

Decode is timed twice, each time with the same context on both sides: from the start, and after the prompt.
A shape needs the gguf package.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from commands import run_json
from shapes import SHAPES

# The peer's format of the same size: Q4_K and affine int4 in groups of 64 both take 4.5 bits a weight.
PEER_FORMATS = {"int4": "Q4_K", "int8": "Q8_0", "bf16": "BF16"}


class Rates(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float
    decode_after_prompt: float


def time_peer(args: argparse.Namespace, model: Path) -> Rates:
    sizes = ["-p", args.prompt, "-n", args.generate, "-gp", f"{args.prompt},{args.generate}"]
    tests = run_json(
        args.llama_bench, "-m", model, "-t", args.threads, "-rtr", 1, *sizes, "-r", 1, "-o", "json"
    )
    rates = {(test["n_prompt"], test["n_gen"]): test["avg_ts"] for test in tests}
    return Rates(rates[args.prompt, 0], rates[0, args.generate], rates[args.prompt, args.generate])


def time_ingot(args: argparse.Namespace, model: list[object]) -> Rates:
    command = [args.ingot, "bench", *model, "--device", "cpu", "--threads", args.threads]
    command += ["--generate", args.generate, "--repeats", 1, "--json"]
    long, short = (run_json(*command, "--prompt", prompt) for prompt in (args.prompt, 1))
    decode = "decode_tokens_per_second"
    return Rates(long["prefill_tokens_per_second"], short[decode], long[decode])


def write_shape(args: argparse.Namespace, folder: Path) -> tuple[list[object], Path]:
    """Gives ingot's arguments, and the peer's file."""
    from write_gguf import write_gguf

    shape = SHAPES[args.shape]
    config, file = folder / "config.json", folder / "model.gguf"
    config.write_text(json.dumps(shape))
    write_gguf(shape, PEER_FORMATS[args.format], file)
    return [config, "--random-weights", *([] if args.format == "bf16" else ["--quantize", args.format])], file


def print_table(args: argparse.Namespace, ours: list[Rates], theirs: list[Rates]) -> None:
    model = args.file.name if args.file else f"{args.shape}, {args.format} beside {PEER_FORMATS[args.format]}"
    print(f"{model}, {args.threads} threads: tok/s, medians of {args.rounds} rounds")
    print(f"{'':20}{'ingot':>8}{'ik':>10}{'ratio':>8}  in each round")
    for index, label in enumerate((f"prefill {args.prompt}", "decode", f"decode after {args.prompt}")):
        own, peer = (statistics.median(rates[index] for rates in side) for side in (ours, theirs))
        each = " ".join(f"{a[index] / b[index]:.2f}" for a, b in zip(ours, theirs, strict=True))
        print(f"{label:20}{own:8.1f}{peer:10.1f}{own / peer:8.2f}  {each}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="llama-bench, from a native build of ik_llama.cpp")
    parser.add_argument("--ingot", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/ingot")
    parser.add_argument("--file", type=Path, help="a GGUF file that both run, in place of a shape")
    parser.add_argument("--shape", choices=SHAPES, default="Qwen3-0.6B")
    parser.add_argument("--format", choices=PEER_FORMATS, default="int4")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if min(args.threads, args.prompt, args.generate - 1, args.rounds) < 1:
        parser.error("--threads, --prompt and --rounds must be at least 1, and --generate at least 2")
    args.llama_bench, args.ingot = args.llama_bench.resolve(), args.ingot.resolve()

    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        model, file = ([args.file], args.file) if args.file else write_shape(args, Path(folder))
        for _ in range(args.rounds):
            theirs.append(time_peer(args, file))
            ours.append(time_ingot(args, model))
    print_table(args, ours, theirs)


if __name__ == "__main__":
    main()
