#!/usr/bin/env python3
"""Measures `ingot serve` over loopback, on random weights of the shape that CONFIG gives.

Decode speed is summed over the streams, in the interval in which all of them decode, like that of
`ingot bench`. Time to first token compares a cold prompt with a second turn that extends it. Figures are
medians after a warm-up. The served rate is all output tokens over the time from the first request to the last
token, and a gap is the time between two tokens of a stream. Options that are not listed here, such as
--device and --quantize, go to the server.
"""

import argparse
import bisect
import itertools
import json
import random
import re
import selectors
import socket
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from commands import serve

TOKEN_MARK = b'"finish_reason":null'  # Without a tokenizer, there is one such chunk a token.
SECOND_TURN_TOKENS = 32


@dataclass
class Stream:
    sent: float
    received: bytearray = field(default_factory=bytearray)
    arrivals: list[float] = field(default_factory=list)  # When each token came.

    def take(self, data: bytes, now: float) -> None:
        start = max(0, len(self.received) - len(TOKEN_MARK) + 1)
        self.received += data
        self.arrivals += [now] * self.received.count(TOKEN_MARK, start)

    def usage(self) -> dict[str, Any]:
        *_, last = [b"{}", *re.findall(rb"^data: (\{.*)$", bytes(self.received), re.MULTILINE)]
        usage = json.loads(last).get("usage")
        if not usage or usage["completion_tokens"] != len(self.arrivals):
            sys.exit(f"a request failed: {self.received[-400:].decode(errors='replace')}")
        return dict(usage)


def encode_request(prompt: list[int], max_tokens: int) -> bytes:
    options = {
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body = json.dumps({"prompt": prompt, "max_tokens": max_tokens, **options})
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def run_streams(port: int, prompts: list[list[int]], max_tokens: int) -> list[Stream]:
    """Sends all prompts at once. It reads bare sockets on one thread, so that the client is not the limit."""
    streams = []
    with selectors.DefaultSelector() as selector:
        for request in [encode_request(prompt, max_tokens) for prompt in prompts]:
            streams.append(Stream(time.perf_counter()))
            connection = socket.create_connection(("127.0.0.1", port))
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, (connection, streams[-1]))
        while selector.get_map():
            for key, _ in selector.select():
                connection, stream = key.data
                if data := connection.recv(1 << 16):
                    stream.take(data, time.perf_counter())
                else:
                    selector.unregister(connection)
                    connection.close()
    for stream in streams:
        stream.usage()
    return streams


def decode_figures(streams: list[Stream]) -> dict[str, float]:
    """Empty if the streams never decoded all at once, as when the cache cannot hold them all."""
    start = max(stream.arrivals[0] for stream in streams)
    end = min(stream.arrivals[-1] for stream in streams)
    if end <= start:
        return {}
    tokens = sum(bisect.bisect(s.arrivals, end) - bisect.bisect(s.arrivals, start) for s in streams)
    return {"decode_tokens_per_second": tokens / (end - start)}


def served_figures(streams: list[Stream]) -> dict[str, float]:
    seconds = max(stream.arrivals[-1] for stream in streams) - streams[0].sent
    gaps = [later - earlier for stream in streams for earlier, later in itertools.pairwise(stream.arrivals)]
    percentiles = statistics.quantiles(gaps, n=100)
    return {
        "served_tokens_per_second": sum(len(stream.arrivals) for stream in streams) / seconds,
        "median_gap_ms": 1000 * percentiles[49],
        "p99_gap_ms": 1000 * percentiles[98],
    }


def measure(port: int, options: argparse.Namespace) -> dict[str, float]:
    config = json.loads(options.config.read_text(encoding="utf-8"))
    vocabulary = range(config.get("text_config", config)["vocab_size"])
    generator = random.Random(0)

    def one_round() -> dict[str, float]:
        prompts = [generator.choices(vocabulary, k=options.prompt) for _ in range(options.streams)]
        streams = run_streams(port, prompts, options.generate)
        figures = decode_figures(streams) | served_figures(streams)
        if options.chat > 0:
            history = generator.choices(vocabulary, k=options.chat)
            [cold] = run_streams(port, [history], 1)
            [warm] = run_streams(port, [history + generator.choices(vocabulary, k=SECOND_TURN_TOKENS)], 1)
            figures["cold_first_token_ms"] = 1000 * (cold.arrivals[0] - cold.sent)
            figures["second_turn_first_token_ms"] = 1000 * (warm.arrivals[0] - warm.sent)
            figures["second_turn_speedup"] = (
                figures["cold_first_token_ms"] / figures["second_turn_first_token_ms"]
            )
            figures["second_turn_cached_tokens"] = warm.usage()["prompt_tokens_details"]["cached_tokens"]
        return figures

    _, *rounds = (one_round() for _ in range(options.rounds + 1))
    names = [name for name in rounds[0] if all(name in figures for figures in rounds)]
    return {name: round(statistics.median(figures[name] for figures in rounds), 1) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a model's config.json")
    parser.add_argument("--ingot", default="build/bin/ingot", metavar="PATH")
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--prompt", type=int, default=512, help="tokens in each stream's prompt")
    parser.add_argument("--generate", type=int, default=256, help="tokens that each stream generates")
    parser.add_argument("--chat", type=int, default=8000, help="tokens before the second turn; 0 skips it")
    parser.add_argument("--rounds", type=int, default=3)
    options, server_options = parser.parse_known_args()
    if min(options.streams, options.prompt, options.generate, options.rounds) < 1:
        parser.error("--streams, --prompt, --generate and --rounds must be positive")
    command = [options.ingot, "serve", str(options.config), "--random-weights", "--port", "0"]
    if not any(option.startswith("--max-running") for option in server_options):
        command += ["--max-running", str(options.streams)]
    with serve(command + server_options) as port:
        print(json.dumps(measure(port, options), indent=2))


if __name__ == "__main__":
    main()
