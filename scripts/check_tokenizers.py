"""Compares `ingot tokenize` with recorded ids.

Each FOLDER holds tokenizer.json and cases.json, a list of {"text", "ids"} without special tokens added.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def find_fault(ingot: str, folder: Path, text: str, ids: list[int]) -> str | None:
    command = [ingot, "tokenize", str(folder), "--no-special"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, timeout=60)
    if result.returncode != 0:
        return f"exit status {result.returncode}: {result.stderr.decode(errors='replace').strip()}"
    found = json.loads(result.stdout)
    return None if found == ids else f"expected {ids}, found {found}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", required=True, metavar="PATH", help="the ingot executable")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    passed = failed = 0
    for folder in options.folders:
        for case in json.loads((folder / "cases.json").read_text(encoding="utf-8")):
            if fault := find_fault(options.ingot, folder, case["text"], case["ids"]):
                print(f"FAIL {folder.name} {case['text'][:60]!r}: {fault}", flush=True)
                failed += 1
            else:
                passed += 1
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
