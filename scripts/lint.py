"""Checks the given files and folders, or the whole project. Run it as `./dev lint`."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from includes import ROOT, layering_faults
from tidy import run_tidy

EVERYTHING = [".ci", ".github", "bench", "dev", "examples", "include", "python", "scripts", "src", "tests"]
CPP_SUFFIXES = (".c", ".cpp", ".hpp", ".h", ".cu", ".cuh")


def run(command: list[str], files: list[Path]) -> bool:
    return subprocess.run([*command, *files], cwd=ROOT).returncode == 0


def run_layering(sources: list[Path]) -> bool:
    faults = [fault for source in sources for fault in layering_faults(source)]
    for fault in faults:
        print(fault)
    return not faults


def is_shell(file: Path) -> bool:
    return file.suffix in ("", ".sh") and file.read_bytes().startswith(b"#!/usr/bin/env bash")


def find_files(paths: list[Path]) -> list[Path]:
    return sorted({file for path in paths for file in (path, *path.rglob("*")) if file.is_file()})


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH")
    paths = [path.resolve() for path in parser.parse_args().paths if path.resolve() != ROOT]
    for path in paths:
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"{path} is not a file or folder of this project")

    files = find_files(paths or [ROOT / name for name in EVERYTHING])
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]
    workflows = [file for file in files if file.is_relative_to(ROOT / ".github" / "workflows")]
    if workflows and not shutil.which("actionlint"):
        print("SKIPPED actionlint: it is not installed")
        workflows = []
    module = [sys.executable, "-m"]
    checks: list[tuple[str, Callable[[list[Path]], bool], list[Path]]] = [
        ("clang-format", lambda chosen: run(["clang-format", "--dry-run", "--Werror"], chosen), cpp),
        ("layering", run_layering, cpp),
        ("shellcheck", lambda chosen: run(["shellcheck"], chosen), list(filter(is_shell, files))),
        ("actionlint", lambda chosen: run(["actionlint"], chosen), workflows),
        ("ruff check", lambda chosen: run([*module, "ruff", "check", "--quiet"], chosen), python),
        (
            "ruff format",
            lambda chosen: run([*module, "ruff", "format", "--check", "--quiet"], chosen),
            python,
        ),
        ("mypy", lambda chosen: run([*module, "mypy", "--no-error-summary"], chosen), typed),
        ("clang-tidy", run_tidy, [file for file in cpp if file.suffix == ".cpp"]),
    ]
    failed = False
    for name, check, chosen in checks:
        if chosen:
            passed = check(chosen)
            print(f"{'PASS' if passed else 'FAIL'} {name}: {len(chosen)} files", flush=True)
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
