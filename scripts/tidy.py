"""Runs clang-tidy, and remembers by content which sources passed."""

import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from includes import ROOT, direct_includes, with_includes

# Outside the checkout, so that all clones on a machine share it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ingot" / "clang-tidy"
COMMON_FLAGS = ["-std=c++20", "-w", "-Iinclude", "-Isrc", "-Itests"]
OWN_CHECKS = Path("scripts/nested_braces.yaml")
NEON_FLAGS = ["--target=aarch64-linux-gnu", "-march=armv8.2-a+dotprod+i8mm+bf16+fp16"]


def read_build_flags() -> dict[Path, list[str]]:
    """For each source in the build, the flags that change how it parses."""
    flags = {}
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        kept = [
            word
            for before, word in zip(words, words[1:], strict=False)
            if word.startswith(("-D", "-I", "-isystem", "-m")) or before == "-isystem"
        ]
        unit = Path(entry["file"])
        # A unity build compiles a generated file that includes the sources.
        sources = direct_includes(unit) if unit.parent.name == "Unity" else [unit]
        flags.update(dict.fromkeys(sources, kept))
    return flags


def flags_for(source: Path, build_flags: list[str]) -> list[str]:
    if "neon" in source.stem and platform.machine() == "x86_64":
        return COMMON_FLAGS + NEON_FLAGS
    return COMMON_FLAGS + build_flags


def fingerprint(command: list[str], version: bytes, source: Path) -> str:
    digest = hashlib.sha256(version + "\0".join(command).replace(str(ROOT), "").encode())
    for file in [ROOT / ".clang-tidy", ROOT / OWN_CHECKS, *with_includes(source)]:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def check(program: str, version: bytes, build: dict[Path, list[str]], source: Path) -> bool:
    name = source.relative_to(ROOT)
    if source not in build and "cuda" in name.parts:
        print(f"SKIPPED {name}: this build has no CUDA", flush=True)
        return True
    if source not in build and "mlx" in name.parts:
        print(f"SKIPPED {name}: this build has no MLX", flush=True)
        return True
    if any(file.suffix in (".cu", ".cuh") for file in with_includes(source)):
        print(f"SKIPPED {name}: it includes CUDA kernels", flush=True)
        return True
    has_own_checks = program.endswith("-22") and name.parts[0] in ("src", "python")
    own = ["--experimental-custom-checks", f"--config-file={OWN_CHECKS}"] if has_own_checks else []
    command = [program, "--quiet", *own, str(name), "--", *flags_for(source, build.get(source, []))]
    stamp = CACHE / fingerprint(command, version, source)
    if stamp.exists():
        return True
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        print(f"{name}:\n{result.stdout}{result.stderr}", flush=True)
        return False
    stamp.touch()
    return True


def run_tidy(sources: list[Path]) -> bool:
    program = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy"
    # Later lines name the processor, which does not change the result.
    lines = subprocess.check_output([program, "--version"]).splitlines()
    version = next(line for line in lines if b"version" in line)
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)) as pool:
        passed = list(pool.map(partial(check, program, version, read_build_flags()), sources))
    return all(passed)
