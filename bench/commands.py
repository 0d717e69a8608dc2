"""Runs the programs that a benchmark times."""

import json
import subprocess
import sys
from typing import Any


def run_json(*command: object) -> Any:
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return json.loads(done.stdout)
