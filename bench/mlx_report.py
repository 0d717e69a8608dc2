"""Check the MLX device on this machine, and print a report. Run it as `./dev check-mlx`.

The arguments go to compare_mlx.py.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "build" / "bin"
SUITES = [
    ("Ops against the interpreter", "device_tests", "*/mlx:Mlx*"),
    ("Models against transformers and mlx-lm", "engine_tests", "*mlx_*"),
]
MOST_FAILURE_LINES = 8


def describe_machine() -> None:
    commit = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    print(f"ingot {commit.stdout.strip()} on {platform.platform()}, with {memory:.0f} GiB")


def run_suite(title: str, program: str, pattern: str, folder: Path) -> bool:
    results = folder / f"{program}.json"
    command = [str(PROGRAMS / program), f"--gtest_filter={pattern}", f"--gtest_output=json:{results}"]
    environment = {**os.environ, "INGOT_REQUIRE": "mlx"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if not results.exists():
        ending = (done.stdout + done.stderr).splitlines()[-MOST_FAILURE_LINES:]
        print(f"{title}: CRASHED with status {done.returncode}", *ending, sep="\n    ", flush=True)
        return False
    tests = [test for suite in json.loads(results.read_text())["testsuites"] for test in suite["testsuite"]]
    ran = [test for test in tests if test["result"] == "COMPLETED"]
    failed = [test for test in ran if "failures" in test]
    print(f"{title}: {len(ran) - len(failed)} of {len(ran)} passed", flush=True)
    for test in failed:
        lines = test["failures"][0]["failure"].replace(f"{ROOT}/", "").splitlines()[:MOST_FAILURE_LINES]
        print(f"  FAILED {test['classname']}.{test['name']}", *lines, sep="\n    ")
    return bool(ran) and not failed


def main() -> int:
    describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        passed = [run_suite(*suite, Path(folder)) for suite in SUITES]
    print(flush=True)
    compare = [sys.executable, str(ROOT / "bench" / "compare_mlx.py"), "--ingot", str(PROGRAMS / "ingot")]
    passed.append(subprocess.run([*compare, *sys.argv[1:]]).returncode == 0)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
