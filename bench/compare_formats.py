#!/usr/bin/env python3
"""Decode one shape as Q4_K_M, as AWQ and in affine int4, and compare their bytes a second.

A file's bytes are those that it has on disk, so what a device adds in loading counts against it.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from commands import run_json
from made_up_qwen3 import FIXTURE, module_shapes
from safetensors.numpy import save_file
from shapes import SHAPES, write_config
from write_gguf import write_gguf

ROOT = Path(__file__).resolve().parents[1]
GROUP = 128


def write_awq(config: dict[str, Any], folder: Path) -> None:
    rng = np.random.default_rng(0)
    tensors: dict[str, np.ndarray] = {}
    for name, shape in module_shapes(config):
        if len(shape) == 1:
            tensors[f"{name}.weight"] = np.ones(shape, np.float16)
        elif name.endswith("embed_tokens"):  # A random sign and mantissa under one exponent.
            tensors[f"{name}.weight"] = (rng.integers(0, 1 << 16, shape, np.uint16) & 0x83FF | 0x2400).view(
                np.float16
            )
        else:
            rows, columns = shape
            for part, count in (("qweight", columns), ("qzeros", columns // GROUP)):
                tensors[f"{name}.{part}"] = rng.integers(-(2**31), 2**31, (count, rows // 8), np.int32)
            tensors[f"{name}.scales"] = np.full((columns // GROUP, rows), 1 / 512, np.float16)
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    packing = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": True}
    (folder / "config.json").write_text(
        json.dumps(config | {"torch_dtype": "float16", "quantization_config": packing})
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURE / name, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=["Qwen3-0.6B", "Qwen3-4B"], default="Qwen3-4B")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/bin/ingot")
    args = parser.parse_args()
    print(f"{'':8}{'GB':>6}{'in memory':>11}{'prefill':>9}{'decode':>8}{'GB/s':>7}{'of int4':>9}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_gguf(SHAPES[args.shape], "Q4_K_M", folder / "model.gguf")
        write_awq(SHAPES[args.shape], folder / "awq")
        made_up = [write_config(args.shape, folder / "config.json"), "--random-weights", "--quantize", "int4"]
        cases: list[tuple[str, list[Any], Path | None]] = [
            ("int4", made_up, None),
            ("Q4_K_M", [folder / "model.gguf"], folder / "model.gguf"),
            ("AWQ", [folder / "awq"], folder / "awq/model.safetensors"),
        ]
        rates = []
        for label, model, file in cases:
            work = ["--prompt", 128, "--context", 4096, "--temperature", 0, "--device", args.device]
            result = run_json(args.ingot, "bench", *model, *work, "--json")
            size = (file.stat().st_size if file else result["weight_bytes"]) / 1e9
            prefill, decode = result["prefill_tokens_per_second"], result["decode_tokens_per_second"]
            rates.append(size * decode)
            print(
                f"{label:8}{size:6.2f}{result['weight_bytes'] / 1e9:11.2f}{prefill:9.0f}{decode:8.1f}"
                f"{rates[-1]:7.0f}{rates[-1] / rates[0]:9.0%}"
            )


if __name__ == "__main__":
    main()
