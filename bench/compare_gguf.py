#!/usr/bin/env python3
"""Compares ingot's token ids and perplexity on a text with llama.cpp's, for the same GGUF files.

Fails if the ids differ, or the perplexities by more than 0.5%. Needs llama-tokenize and llama-perplexity on
the path.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any

from commands import run_json, serve

WINDOW = 512


def post(port: int, path: str, body: dict[str, Any]) -> Any:
    url, headers = f"http://127.0.0.1:{port}{path}", {"Content-Type": "application/json"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)


def ingot_perplexity(port: int, tokens: list[int], start: list[int]) -> float:
    """As llama-perplexity does: whole windows, which begin with any start token, and their later halves."""
    logprobs: list[float] = []
    for first in range(0, len(tokens) - WINDOW + 1, WINDOW):
        window = start + tokens[first + len(start) : first + WINDOW]
        reply = post(
            port, "/v1/completions", {"prompt": window, "echo": True, "logprobs": 0, "max_tokens": 0}
        )
        logprobs += reply["choices"][0]["logprobs"]["token_logprobs"][WINDOW // 2 + 1 :]
    return math.exp(-statistics.mean(logprobs))


def peer_perplexity(args: argparse.Namespace, file: Path) -> float:
    command = [
        "llama-perplexity",
        "-m",
        file,
        "-f",
        args.text,
        "-c",
        WINDOW,
        "-b",
        WINDOW,
        "-t",
        args.threads,
    ]
    done = subprocess.run([*map(str, command), "--no-escape"], capture_output=True, text=True, check=True)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[-1])


def compare(args: argparse.Namespace, file: Path) -> bool:
    expected = run_json(
        "llama-tokenize", "-m", file, "-f", args.text, "--ids", "--no-escape", "--log-disable"
    )
    command = [args.ingot, "serve", str(file), "--device", args.device, "--threads", str(args.threads)]
    with serve([*command, "--port", "0"]) as port:
        tokens = post(port, "/tokenize", {"prompt": args.text.read_text("utf-8")})["tokens"]
        own = ingot_perplexity(port, tokens, post(port, "/tokenize", {"prompt": ""})["tokens"])
    peer = peer_perplexity(args, file)
    ids = f"{len(tokens)} ids, {'the same' if tokens == expected else 'DIFFERENT'}"
    print(f"{file.name}: {ids}; ingot {own:.4f}, llama.cpp {peer:.4f}, {own / peer - 1:+.2%}", flush=True)
    return tokens == expected and abs(own / peer - 1) <= 0.005


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--ingot", default=str(Path(__file__).resolve().parents[1] / "build/bin/ingot"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    results = [compare(args, file) for file in args.files]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
