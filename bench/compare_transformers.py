#!/usr/bin/env python3
"""Time a prefill on the CPU in ingot and in transformers, in turn, on a shape with random bf16 weights."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
import transformers
from commands import run_json
from shapes import SHAPES, write_config


def random_model(config: Path) -> torch.nn.Module:
    """Repeats one random block, since drawing billions of values would take minutes."""
    with torch.device("meta"):
        model: torch.nn.Module = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(config), dtype=torch.bfloat16
        )
    model.to_empty(device="cpu").eval().requires_grad_(False)
    block = (torch.randn(1 << 20) * 0.02).bfloat16()
    for tensor in [*model.parameters(), *model.buffers()]:
        for piece in tensor.view(-1).split(len(block)):
            piece.copy_(block[: len(piece)] + (1 if tensor.dim() == 1 else 0))
    return model


def time_transformers(model: torch.nn.Module, tokens: int) -> float:
    ids = torch.randint(256, (1, tokens))
    model(ids, logits_to_keep=1)  # As ingot does, it warms up first.
    start = time.perf_counter()
    model(ids, logits_to_keep=1)
    return tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", default="build/bin/ingot")
    parser.add_argument("--shape", choices=SHAPES, default="Qwen3-4B")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        config = write_config(args.shape, Path(folder) / "config.json")
        model = random_model(config)
        command = [args.ingot, "bench", config, "--random-weights", "--device", "cpu", "--json"]
        command += ["--threads", args.threads, "--prompt", args.prompt, "--generate", 1, "--repeats", 1]
        for _ in range(args.rounds):
            ours.append(run_json(*command)["prefill_tokens_per_second"])
            theirs.append(time_transformers(model, args.prompt))
    own, peer = statistics.median(ours), statistics.median(theirs)
    print(f"ingot {own:.0f} tok/s, transformers {peer:.0f}, ratio {own / peer:.2f}")
    print("in each round:", *(f"{a / b:.2f}" for a, b in zip(ours, theirs, strict=True)))


if __name__ == "__main__":
    main()
