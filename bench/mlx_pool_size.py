#!/usr/bin/env python3
"""Time the same decode steps on the MLX device with ever larger cache pools. The time should not grow."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from commands import run_json
from shapes import SMALL_SHAPE

POOL_TOKENS = [1 << 11, 1 << 15, 1 << 19]
TOKEN_BYTES = (
    4 * SMALL_SHAPE["num_hidden_layers"] * SMALL_SHAPE["num_key_value_heads"] * SMALL_SHAPE["head_dim"]
)


def step_milliseconds(ingot: Path, config: Path, streams: int, pool_tokens: int) -> float:
    # The pools hold a context for each stream, and an idle one for every four.
    context = pool_tokens // (streams + max(streams // 4, 1))
    options = ["--device", "mlx", "--random-weights", "--temperature", 0, "--repeats", 1, "--json"]
    sizes = ["--context", context, "--streams", streams, "--prompt", 16, "--generate", 32]
    return 1000 * streams / run_json(ingot, "bench", config, *options, *sizes)["decode_tokens_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/ingot")
    ingot = parser.parse_args().ingot
    print(
        f"{'ms a step, pools of':20}" + "".join(f"{size * TOKEN_BYTES >> 20:6} MiB" for size in POOL_TOKENS)
    )
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        shape = {**SMALL_SHAPE, "torch_dtype": "float32", "max_position_embeddings": max(POOL_TOKENS)}
        config.write_text(json.dumps(shape))
        for streams in (1, 8):
            rounds = [
                [step_milliseconds(ingot, config, streams, size) for size in POOL_TOKENS] for _ in range(3)
            ]
            medians = map(statistics.median, zip(*rounds, strict=True))
            print(f"{f'streams: {streams}':20}" + "".join(f"{time:10.2f}" for time in medians), flush=True)


if __name__ == "__main__":
    main()
