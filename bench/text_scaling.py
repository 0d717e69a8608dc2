#!/usr/bin/env python3
"""Measures tokenizing and templating at a usual size and at ten times that, in CPU seconds.

A figure is the least of the rounds, less the time that the command takes on next to no input.
"""

import argparse
import json
import resource
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Json = dict[str, Any]
PROSE = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
TEXTS = {"prose": PROSE, "one word": "the", "spaces": " ", "digits": "1234567890", "marks": "\u0323\u0301"}
TEXT_BYTES = 400_000
ADDED_TOKENS = 6_400


def tool(number: int) -> Json:
    fields = {name: {"type": "string", "description": PROSE[:80]} for name in "abcde"}
    parameters = {"type": "object", "properties": fields, "required": ["a"]}
    function = {"name": f"tool_{number}", "description": PROSE[:400], "parameters": parameters}
    return {"type": "function", "function": function}


def chat(turns: int = 0, tools: int = 0, repeats: int = 1) -> Json:
    turn = [{"role": "user", "content": PROSE[:500]}, {"role": "assistant", "content": PROSE[:500]}]
    last = {"role": "user", "content": PROSE * repeats}
    return {"messages": [*turn * turns, last], "tools": [tool(number) for number in range(tools)]}


CHATS: dict[str, Callable[[int], Json]] = {
    "400 messages": lambda scale: chat(turns=200 * scale),
    "100 tools": lambda scale: chat(tools=100 * scale),
    "400 kB message": lambda scale: chat(repeats=TEXT_BYTES * scale // len(PROSE)),
}


def cpu_seconds(command: list[str], data: bytes, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, input=data, stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


class Bench:
    def __init__(self, ingot: str, rounds: int, scratch: Path) -> None:
        self.ingot, self.rounds, self.scratch = ingot, rounds, scratch

    def tokenize(self, folder: Path, unit: str, scale: int) -> float:
        data = unit.encode() * (TEXT_BYTES * scale // len(unit.encode()))
        return cpu_seconds([self.ingot, "tokenize", str(folder)], data, self.rounds)

    def add_tokens(self, folder: Path, scale: int) -> float:
        """Loads the tokenizer with more added tokens, and encodes each once."""
        document = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
        contents = [f"<unused{number}>" for number in range(ADDED_TOKENS * scale)]
        document["added_tokens"] += [{"content": content} for content in contents]
        (self.scratch / "tokenizer.json").write_text(json.dumps(document), encoding="utf-8")
        command = [self.ingot, "tokenize", str(self.scratch)]
        return cpu_seconds(command, " ".join(contents).encode(), self.rounds)

    def render(self, folder: Path, make: Callable[[int], Json], scale: int) -> float:
        request = self.scratch / "request.json"
        request.write_text(json.dumps(make(scale)), encoding="utf-8")
        return cpu_seconds([self.ingot, "prompt", str(folder), "--request", str(request)], b"", self.rounds)


def report(folder: Path, shape: str, measure: Callable[[int], float]) -> None:
    idle, usual, tenfold = (measure(scale) for scale in (0, 1, 10))
    print(f"{folder.name:22}{shape:20}{usual - idle:8.3f}{tenfold - idle:8.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", default="build/bin/ingot", metavar="PATH")
    parser.add_argument("--tokenizers", nargs="*", default=[], type=Path, metavar="FOLDER")
    parser.add_argument("--templates", nargs="*", default=[], type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", default=3, type=int)
    options = parser.parse_args()
    print(f"{'':42}{'usual':>8}{'x10':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.ingot, options.rounds, Path(scratch))
        for folder in options.tokenizers:
            for shape, unit in TEXTS.items():
                report(folder, f"400 kB {shape}", partial(bench.tokenize, folder, unit))
            report(folder, f"{ADDED_TOKENS} added tokens", partial(bench.add_tokens, folder))
        for folder in options.templates:
            for shape, make in CHATS.items():
                report(folder, shape, partial(bench.render, folder, make))


if __name__ == "__main__":
    main()
