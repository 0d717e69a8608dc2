#!/usr/bin/env python3
"""Write the config.json of a published model's shape, for `ingot bench --random-weights`."""

import argparse
import json
from pathlib import Path
from typing import Any


def qwen3(hidden: int, inner: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "hidden_act": "silu",
        "vocab_size": 151936,
        "tie_word_embeddings": True,
        "max_position_embeddings": 40960,
        "rope_theta": 1000000,
        "rms_norm_eps": 1e-6,
        "torch_dtype": "bfloat16",
    }


SHAPES = {
    "Qwen3-0.6B": qwen3(hidden=1024, inner=3072, layers=28, heads=16),
    "Qwen3-4B": qwen3(hidden=2560, inner=9728, layers=36, heads=32),
}


def write_config(shape: str, path: Path) -> Path:
    path.write_text(json.dumps(SHAPES[shape], indent=2) + "\n")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path, help="the file to write")
    args = parser.parse_args()
    write_config(args.shape, args.out)


if __name__ == "__main__":
    main()
