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
from typing import NamedTuple

import peak_memory
from commands import run_json
from shapes import SHAPES, SMALL_SHAPE

ROOT = Path(__file__).resolve().parents[1]
MLX_LM = "mlx-lm==0.32.2"
RANDOM_MODELS = {**SHAPES, "small": SMALL_SHAPE}


class Work(NamedTuple):
    streams: int
    prompt: int
    shared: int = 0

    def __str__(self) -> str:
        return f"{self.streams} x {self.prompt}" + (f", {self.shared} shared" if self.shared else "")


USUAL_WORK = [Work(1, 128), Work(1, 2048), Work(1, 16384), Work(8, 128), Work(8, 8064, 8000)]


def install_peer(mlx_version: str, cuda: bool) -> Path:
    venv = ROOT / ".cache" / f"mlx-lm-{mlx_version}"
    python = venv / "bin" / "python"
    extra = "" if sys.platform == "darwin" else "[cuda13]" if cuda else "[cpu]"
    # The Python that macOS ships is too old for MLX. ./dev has installed Homebrew's.
    subprocess.run(
        [shutil.which("python3", path="/opt/homebrew/bin") or sys.executable, "-m", "venv", venv], check=True
    )
    pip = [str(python), "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    subprocess.run([*pip, f"mlx{extra}=={mlx_version}", MLX_LM], check=True)
    return python


def model_arguments(args: argparse.Namespace, folder: Path) -> list[object]:
    if args.model not in RANDOM_MODELS:
        return [args.model]
    form = args.format or "int4"
    config = folder / "config.json"
    dtype = "float32" if form == "f32" else "bfloat16"
    config.write_text(json.dumps({**RANDOM_MODELS[args.model], "torch_dtype": dtype}))
    return [config, "--random-weights", *(["--quantize", form] if form.startswith("int") else [])]


def print_row(name: str, own: list[float], peer: list[float]) -> None:
    a, b = statistics.median(own), statistics.median(peer)
    each = " ".join(f"{x / y:.2f}" for x, y in zip(own, peer))  # noqa: B905 (macOS ships Python 3.9)
    print(f"{name:42}{a:10.1f}{b:10.1f}{a / b:7.2f}  {each}", flush=True)


def compare(args: argparse.Namespace, model: list[object], work: Work, is_first: bool) -> None:
    common = [*model, "--prompt", work.prompt, "--shared", work.shared, "--streams", work.streams]
    common += ["--generate", args.generate]
    context = 2 * (work.prompt + args.generate) + 1024
    ingot = [
        args.ingot,
        "bench",
        *common,
        "--device",
        "mlx",
        "--temperature",
        0,
        "--context",
        context,
        "--json",
    ]
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(run_json(*ingot, "--repeats", 1))
        device = ours[0]["device"]
        cuda = "NVIDIA" in device
        args.python = args.python or install_peer(re.findall(r"MLX (\d+\.\d+\.\d+)", device)[0], cuda)
        peer = [args.python, ROOT / "bench" / "time_mlx_lm.py", *common]
        theirs.append(run_json(*peer, "--repeats", 1))
    if is_first:
        print(f"{args.model}: {ours[0]['weights']}\n{device}; {MLX_LM} on MLX {theirs[0]['mlx']}")
        print(f"attention: {ours[0]['attention']}")
        print(f"{'medians':42}{'ingot':>10}{'mlx-lm':>10}{'ratio':>7}  in each round")
    for phase in ("prefill", "decode"):
        own, other = ([run[f"{phase}_tokens_per_second"] for run in side] for side in (ours, theirs))
        print_row(f"{work}: {phase}, tok/s", own, other)
    # One round each, as ingot would keep the prompts of an earlier one in its prefix cache.
    measure = peak_memory.of_nvidia_gpu if cuda else peak_memory.of_host
    own, other = ([measure([*map(str, side), "--repeats", "0"]) / 2**20] for side in (ingot, peer))
    print_row(f"{work}: peak memory, MiB", own, other)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = ", ".join(RANDOM_MODELS)
    parser.add_argument(
        "model", nargs="?", default="Qwen3-0.6B", help=f"a folder, a hub id, or a shape: {shapes}"
    )
    parser.add_argument(
        "--format", choices=["int4", "int8", "bf16", "f32"], help="of a shape (default: int4)"
    )
    parser.add_argument("--prompt", type=int, help=f"default: each of {'; '.join(map(str, USUAL_WORK))}")
    parser.add_argument("--streams", type=int, nargs="+", help="default: 1 8")
    parser.add_argument("--shared", type=int, default=0, help="tokens of --prompt that the streams share")
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ingot", type=Path, help="use this binary, and build none")
    parser.add_argument("--python", type=Path, help="use this Python's mlx-lm, and install none")
    args = parser.parse_args()
    works = USUAL_WORK
    if args.prompt is not None or args.streams or args.shared:
        prompt = 512 if args.prompt is None else args.prompt
        works = [Work(streams, prompt, args.shared) for streams in args.streams or [1, 8]]
    if min(works[0].prompt, *(work.streams for work in works), args.generate - 1, args.rounds) < 1:
        parser.error("--streams, --prompt and --rounds must be at least 1, and --generate at least 2")
    if args.format and args.model not in RANDOM_MODELS:
        parser.error("--format is for shapes: a checkpoint runs as it is stored")
    try:
        if not args.ingot:
            subprocess.run(["env", "INGOT_MLX=ON", ROOT / "dev", "build"], check=True)
            args.ingot = ROOT / "build" / "bin" / "ingot"
        with tempfile.TemporaryDirectory() as folder:
            for work in works:
                compare(args, model_arguments(args, Path(folder)), work, work is works[0])
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed: {' '.join(map(str, error.cmd))}")


if __name__ == "__main__":
    main()
