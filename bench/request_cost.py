#!/usr/bin/env python3
"""Measures what `ingot serve` spends on reading a request, at one size and at ten times that.

Each body goes to a fresh server, on a route that generates nothing. The figures are the server's CPU time and
the growth of its peak memory, both from /proc.
"""

import argparse
import http.client
import json
import re
from collections.abc import Callable
from pathlib import Path

from commands import serve

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions/render", "/v1/messages/count_tokens", "/v1/responses/render"
HELLO = [{"role": "user", "content": "Hello"}]
SENTENCE = "The quick brown fox jumps over the lazy dog. "


def turns(count: int, text: str) -> list[dict[str, str]]:
    return [{"role": "assistant" if i % 2 else "user", "content": text} for i in range(count | 1)]


def nested(levels: int) -> object:
    return [nested(levels - 1)] if levels else 0


# Each has its route, and makes a body of 200 to 300 kB for a scale of 1.
SHAPES: dict[str, tuple[str, Callable[[int], object]]] = {
    "long chat": (CHAT, lambda n: {"messages": turns(300 * n, SENTENCE * 22)}),
    "long chat, Messages": (MESSAGES, lambda n: {"messages": turns(300 * n, SENTENCE * 22)}),
    "long chat, Responses": (RESPONSES, lambda n: {"input": turns(300 * n, SENTENCE * 22)}),
    "tiny messages": (MESSAGES, lambda n: {"messages": turns(8000 * n, "a")}),
    "many tools": (
        RESPONSES,
        lambda n: {"input": "a", "tools": [{"type": "function", "name": f"f{i}"} for i in range(8000 * n)]},
    ),
    "many edits": (
        MESSAGES,
        lambda n: {
            "messages": turns(4000 * n, "a"),
            "context_management": {"edits": [{"type": "clear_thinking_20251015"}] * 4000 * n},
        },
    ),
    "token ids": ("/v1/completions/render", lambda n: {"prompt": [77] * 100_000 * n}),
    "tiny values": (CHAT, lambda n: {"messages": HELLO, "metadata": [[]] * 90_000 * n}),
    "many keys": (CHAT, lambda n: {"messages": HELLO} | dict.fromkeys(map(str, range(25_000 * n)))),
    "deep nesting": (CHAT, lambda n: {"messages": HELLO, "metadata": [nested(98)] * 1000 * n}),
}


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def peak_megabytes(pid: int) -> float:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1000


def measure(command: list[str], path: str, body: bytes) -> str:
    with serve(command) as port:
        pid = int(Path("/proc/thread-self/children").read_text())
        connection = http.client.HTTPConnection("127.0.0.1", port)
        seconds, megabytes = cpu_seconds(pid), peak_megabytes(pid)
        connection.request("POST", path, body)
        response = connection.getresponse()
        response.read()
        seconds, megabytes = cpu_seconds(pid) - seconds, peak_megabytes(pid) - megabytes
    return f"{len(body) / 1e6:5.1f} MB: {response.status} {seconds:6.3f} s {megabytes:4.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--ingot", default="build/bin/ingot", metavar="PATH")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    command = [options.ingot, "serve", options.model, "--device", "cpu", "--threads", "1", "--port", "0"]
    for name, (path, make) in SHAPES.items():
        bodies = (json.dumps(make(scale), separators=(",", ":")).encode() for scale in options.scales)
        print(f"{name:22}", *(measure(command, path, body) for body in bodies), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
