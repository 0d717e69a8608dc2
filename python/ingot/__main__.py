"""The `ingot` command."""

import os
import sys
from pathlib import Path

from ingot._environment import environment


def main() -> None:
    program = Path(__file__).parent / "bin" / "ingot"
    os.execve(program, ["ingot", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
