#!/usr/bin/env python3
"""Time ingot's MLX device and mlx-lm in turn on one model, and print the ratios.

It builds ingot, and installs mlx-lm in .cache with the release of MLX that ingot uses.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from commands import run_json
from shapes import SHAPES, SMALL_SHAPE

ROOT = Path(__file__).resolve().parents[1]
MLX_LM = "mlx-lm==0.31.2"
RANDOM_MODELS = {**SHAPES, "small": SMALL_SHAPE}


def install_peer(mlx_version: str) -> Path:
    venv = ROOT / ".cache" / f"mlx-lm-{mlx_version}"
    python = venv / "bin" / "python"
    mlx = f"mlx{'' if sys.platform == 'darwin' else '[cpu]'}=={mlx_version}"
    # The Python that macOS ships is too old for MLX. ./dev has installed Homebrew's.
    subprocess.run(
        [shutil.which("python3", path="/opt/homebrew/bin") or sys.executable, "-m", "venv", venv], check=True
    )
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", mlx, MLX_LM], check=True
    )
    return python


def model_arguments(args: argparse.Namespace, folder: Path) -> list[object]:
    if args.model not in RANDOM_MODELS:
        return [args.model]
    form = args.format or "int4"
    config = folder / "config.json"
    dtype = "float32" if form == "f32" else "bfloat16"
    config.write_text(json.dumps({**RANDOM_MODELS[args.model], "torch_dtype": dtype}))
    return [config, "--random-weights", *(["--quantize", form] if form.startswith("int") else [])]


def compare(args: argparse.Namespace, model: list[object], streams: int) -> None:
    work = [*model, "--prompt", args.prompt, "--generate", args.generate, "--streams", streams]
    options = ["--device", "mlx", "--temperature", 0, "--context", 2 * (args.prompt + args.generate) + 1024]
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(run_json(args.ingot, "bench", *work, *options, "--repeats", 1, "--json"))
        args.python = args.python or install_peer(re.findall(r"MLX (\d+\.\d+\.\d+)", ours[0]["device"])[0])
        theirs.append(run_json(args.python, ROOT / "bench" / "time_mlx_lm.py", *work))
    if streams == args.streams[0]:
        print(f"{args.model}: {ours[0]['weights']}\n{ours[0]['device']}; mlx-lm on MLX {theirs[0]['mlx']}")
        print(f"{'tok/s, medians':24}{'ingot':>9}{'mlx-lm':>9}{'ratio':>7}  in each round")
    for phase, tokens in (("prefill", args.prompt), ("decode", args.generate)):
        own, peer = ([run[f"{phase}_tokens_per_second"] for run in side] for side in (ours, theirs))
        a, b = statistics.median(own), statistics.median(peer)
        each = " ".join(f"{x / y:.2f}" for x, y in zip(own, peer))  # noqa: B905 (macOS ships Python 3.9)
        print(f"{f'{phase} {streams} x {tokens}':24}{a:9.1f}{b:9.1f}{a / b:7.2f}  {each}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = ", ".join(RANDOM_MODELS)
    parser.add_argument(
        "model", nargs="?", default="Qwen3-0.6B", help=f"a folder, a hub id, or a shape: {shapes}"
    )
    parser.add_argument(
        "--format", choices=["int4", "int8", "bf16", "f32"], help="of a shape (default: int4)"
    )
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ingot", type=Path, help="use this binary, and build none")
    parser.add_argument("--python", type=Path, help="use this Python's mlx-lm, and install none")
    args = parser.parse_args()
    if min(*args.streams, args.prompt, args.generate - 1, args.rounds) < 1:
        parser.error("--streams, --prompt and --rounds must be at least 1, and --generate at least 2")
    if args.format and args.model not in RANDOM_MODELS:
        parser.error("--format is for shapes: a checkpoint runs as it is stored")
    try:
        if not args.ingot:
            subprocess.run(["env", "INGOT_MLX=ON", ROOT / "dev", "build"], check=True)
            args.ingot = ROOT / "build" / "bin" / "ingot"
        with tempfile.TemporaryDirectory() as folder:
            for streams in args.streams:
                compare(args, model_arguments(args, Path(folder)), streams)
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed: {' '.join(map(str, error.cmd))}")


if __name__ == "__main__":
    main()
