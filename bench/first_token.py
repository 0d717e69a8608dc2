#!/usr/bin/env python3
"""Time `ingot run` from its launch to its first token, with the checkpoint in the disk cache.

The checkpoint has Qwen3-0.6B's shape, random int4 weights, and a made-up tokenizer as large as Qwen3's.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from made_up_qwen3 import PROMPT, write_checkpoint

ROOT = Path(__file__).resolve().parents[1]


def seconds_to_first_token(args: argparse.Namespace, folder: Path) -> float:
    command = [args.ingot, "run", folder, PROMPT, "--device", "cpu", "--max-tokens", "1"]
    command += ["--threads", str(args.threads)]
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
        _, *times = (
            seconds_to_first_token(args, args.folder or Path(scratch)) for _ in range(1 + args.rounds)
        )
    each = " ".join(f"{seconds:.3f}" for seconds in times)
    print(f"launch to first token, {args.threads} threads: median {statistics.median(times):.3f} s of {each}")


if __name__ == "__main__":
    main()
