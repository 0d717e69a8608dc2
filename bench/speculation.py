#!/usr/bin/env python3
"""Measures what speculation does to the decode speed of one stream, with a real chat model.

Each task is answered by `ingot serve` without speculation, with guesses from the context, and, given --draft,
with a draft model too. The servers take turns, so that a busy machine slows them alike. Figures are medians
after a warm-up. Options that are not listed here, such as --device and --quantize, go to the servers.
"""

import argparse
import json
import statistics
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass

from commands import serve

SOURCE = '''\
import csv


def load_orders(path):
    """Reads the orders of a file, and skips those that were cancelled."""
    orders = []
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if row["status"] == "cancelled":
                continue
            orders.append({"customer": row["customer"], "amount": float(row["amount"])})
    return orders


def totals_by_customer(orders):
    """Sums the amounts of each customer."""
    totals = {}
    for order in orders:
        totals[order["customer"]] = totals.get(order["customer"], 0) + order["amount"]
    return totals


def print_report(path, limit=10):
    """Prints the customers who spent the most."""
    totals = totals_by_customer(load_orders(path))
    for customer in sorted(totals, key=totals.get, reverse=True)[:limit]:
        print(f"{customer:<30} {totals[customer]:>10.2f}")
'''
TASKS = {
    "edit": f"```python\n{SOURCE}```\n\n"
    'Rewrite the code so that it skips rows whose status is "refunded" instead.',
    "prose": "Write a story about a lighthouse keeper who finds a letter in a bottle.",
}


@dataclass
class Reply:
    text: str
    tokens: int
    tokens_per_second: float


def ask(port: int, prompt: str, max_tokens: int, temperature: float) -> Reply:
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "temperature": temperature,
        "seed": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
        "chat_template_kwargs": {"enable_thinking": False},
    }
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    text, tokens, first = "", 0, 0.0
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        for line in response:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            for choice in chunk["choices"]:
                text += choice["delta"].get("reasoning_content") or choice["delta"].get("content") or ""
            if text and not first:
                first = time.perf_counter()
            if chunk.get("usage"):
                tokens = chunk["usage"]["completion_tokens"]
    return Reply(text, tokens, (tokens - 1) / (time.perf_counter() - first))


def report(task: str, replies: dict[str, list[Reply]], show: bool) -> None:
    plain = replies["off"]
    for mode, runs in replies.items():
        speed = statistics.median(run.tokens_per_second for run in runs)
        ratio = statistics.median(
            a.tokens_per_second / b.tokens_per_second for a, b in zip(runs, plain, strict=True)
        )
        same = "the same" if all(run.text == plain[0].text for run in runs) else "differs"
        print(f"{task:<6}{mode:<8}{speed:8.1f} tokens/s {ratio:5.2f}x  {runs[0].tokens} tokens, text {same}")
    if show:
        print(plain[0].text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--ingot", default="build/bin/ingot")
    parser.add_argument("--draft", metavar="MODEL")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--show", action="store_true", help="print the replies")
    args, passed_on = parser.parse_known_args()

    modes = {"off": ["--no-speculate"], "context": []}
    if args.draft:
        modes["draft"] = ["--draft", args.draft]
    command = [args.ingot, "serve", args.model, "--port", "0", "--context", "2048", "--max-running", "1"]
    with ExitStack() as stack:
        ports = {
            mode: stack.enter_context(serve(command + flags + passed_on)) for mode, flags in modes.items()
        }
        for task in args.tasks:
            replies: dict[str, list[Reply]] = {mode: [] for mode in modes}
            for port in ports.values():
                ask(port, TASKS[task], 8, args.temperature)
            for _ in range(args.repeats):
                for mode, port in ports.items():
                    replies[mode].append(ask(port, TASKS[task], args.max_tokens, args.temperature))
            report(task, replies, args.show)


if __name__ == "__main__":
    main()
