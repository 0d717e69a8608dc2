#!/usr/bin/env python3
"""Measures the CPU time and peak memory that `ingot` spends on checkpoints and images of awkward shapes.

Each case runs at a large size and at ten times that. Those of tensors end in a refusal, since they are
no model, but only once all of them have been read. The unit of memory is right on Linux.
"""

import argparse
import json
import os
import shutil
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "tests/fixtures"
Arguments = list[str | Path]


def write_shard(file: Path, names: list[str]) -> None:
    header = json.dumps(
        {name: {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1]} for i, name in enumerate(names)}
    ).encode()
    file.write_bytes(struct.pack("<Q", len(header)) + header + bytes(len(names)))


def tensors_in_one_file(folder: Path, count: int) -> Arguments:
    write_shard(folder / "model.safetensors", [f"model.layers.0.experts.{i}.weight" for i in range(count)])
    return ["inspect", folder]


def tensors_in_50_shards(folder: Path, count: int) -> Arguments:
    index: dict[str, str] = {}
    for shard in range(50):
        names = [f"model.layers.{shard}.experts.{i}.weight" for i in range(count // 50)]
        write_shard(folder / f"{shard}.safetensors", names)
        index |= dict.fromkeys(names, f"{shard}.safetensors")
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return ["inspect", folder]


def bytes_of_one_name(folder: Path, count: int) -> Arguments:
    write_shard(folder / "model.safetensors", ["x" * count])
    return ["inspect", folder]


def keys_of_a_config(folder: Path, count: int) -> Arguments:
    config = json.loads((folder / "config.json").read_text()) | {f"{i:x}": {} for i in range(count)}
    (folder / "config.json").write_text(json.dumps(config))
    return ["inspect", folder]


def pixels_of_a_png(folder: Path, count: int) -> Arguments:
    side = int(count**0.5)
    header = b"IHDR" + struct.pack(">II5B", side, side, 8, 0, 0, 0, 0)
    with (folder / "a.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for body in (header, b"IDAT" + zlib.compress(bytes(side * (side + 1)), 1), b"IEND"):
            file.write(struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)))
    return ["run", folder, "Hi", "--image", folder / "a.png", "--max-tokens", "1", "--threads", "1"]


CASES: dict[Callable[[Path, int], Arguments], int] = {
    tensors_in_one_file: 20_000,
    tensors_in_50_shards: 50_000,
    bytes_of_one_name: 9_000_000,
    keys_of_a_config: 100_000,
    pixels_of_a_png: 12_000_000,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", default="build/bin/ingot")
    ingot = parser.parse_args().ingot
    # A child's peak memory starts from its parent's, so other processes make the files.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as maker:
        for make, size in CASES.items():
            for count in (size, 10 * size):
                with tempfile.TemporaryDirectory() as folder:
                    shutil.copytree(FIXTURES / "qwen3_vl", folder, dirs_exist_ok=True)
                    command = [ingot, *maker.submit(make, Path(folder), count).result()]
                    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
                    usage = os.wait4(process.pid, 0)[2]
                    said = process.communicate()[1].decode().replace(folder, "").strip()[-70:]
                seconds, mebibytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10
                print(f"{make.__name__:21}{count:12,}{seconds:7.2f} s{mebibytes:6} MiB  {said}")


if __name__ == "__main__":
    main()
