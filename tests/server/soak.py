"""Keeps a server under a crowd of clients, some of which hang up or send nonsense, and checks what is left.

Options that are not listed go to `ingot serve`. The binary is $INGOT, or the one in build/bin.
"""

import argparse
import collections
import json
import random
import re
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import Server, read_response, wait_until
from traffic import TEXT, canonical, greedy_request, malformed_request, wire

MIB = 1 << 20


class Soak:
    """Greedy requests come from a fixed set, whose solo replies are known. All others are new."""

    def __init__(self, model, options, distinct, images):
        self.images = images
        self.requests = [wire(*greedy_request(seed, images)) for seed in range(distinct)]
        with Server(model, *options, "--max-running", "1", "--no-speculate") as solo, solo.socket() as sock:
            self.wanted = [self.ask(sock, request) for request in self.requests]
        self.counts = collections.Counter()
        self.lock = threading.Lock()

    @staticmethod
    def ask(sock, request):
        sock.sendall(request)
        response = read_response(sock)
        data = response.read()
        assert response.status == 200, (data, request)
        events = canonical(data)
        assert not any(event.get("error") or event.get("type") == "response.failed" for event in events), data
        return events

    def act(self, server, kept, rng):
        """Sends one request, on the connection `kept` if it is a good one. Returns what came of it."""
        roll = rng.random()
        if roll < 0.6:
            index = rng.randrange(len(self.requests))
            return "equal" if self.ask(kept, self.requests[index]) == self.wanted[index] else "different"
        path, body = greedy_request(rng.random(), self.images)
        if roll < 0.7:
            self.ask(kept, wire(path, body | {"temperature": 1, "top_p": 0.9}))
            return "sampled"
        with server.socket() as sock:
            if roll < 0.8:
                request = malformed_request(rng, self.context)
                sock.sendall(request)
                response = read_response(sock)
                assert 400 <= response.status < 500 and json.loads(response.read())["error"], request
                return "malformed"
            hang_up(sock, wire(path, body), rng)
            return "dropped"

    def run(self, server, clients, goes_on):
        """Each client acts for as long as `goes_on()`, and no other has failed."""
        self.context = server.json("/v1/models")["data"][0]["max_model_len"]
        failed = threading.Event()

        def client(seed):
            rng = random.Random(seed)
            try:
                while goes_on() and not failed.is_set():
                    with server.socket() as kept:
                        outcomes = [self.act(server, kept, rng) for _ in range(rng.randint(1, 3))]
                    with self.lock:
                        self.counts.update(outcomes)
            except BaseException:
                failed.set()
                raise

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(client, range(clients)))

    def check_nothing_is_held(self, server):
        wait_until(lambda: server.metric("requests_running") + server.metric("requests_waiting") == 0)
        wait_until(lambda: server.metric("cache_used_bytes") == 0)
        server.json(TEXT, {"prompt": [7] * (self.context - 1), "max_tokens": 1})
        server.json("/health")
        assert not re.search(r'responses_total\{status="5', server.request("/metrics").read().decode())


def hang_up(sock, request, rng):
    """Leaves in the middle of the request, while it waits, or in the middle of the reply."""
    when = rng.choice(["sending", "waiting", "reading"])
    sock.sendall(request[: rng.randrange(len(request))] if when == "sending" else request)
    if when == "reading":
        sock.recv(rng.randint(1, 2000))
    time.sleep(rng.random() * 0.2)
    if rng.random() < 0.5:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # A reset.


def held_by(server):
    """Resident bytes, threads and open files."""
    folder = Path(f"/proc/{server.process.pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return (
        int(status["VmRSS"].split()[0]) * 1024,
        int(status["Threads"]),
        len(list((folder / "fd").iterdir())),
    )


def watch(server, seconds, peaks):
    """Appends the peak resident size in each tenth of the time."""
    start = time.monotonic()
    for tenth in range(1, 11):
        peak = held_by(server)[0]
        while time.monotonic() < start + seconds * tenth / 10:
            time.sleep(0.5)
            peak = max(peak, held_by(server)[0])
        peaks.append(peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--distinct", type=int, default=500, help="greedy requests, each run solo first")
    parser.add_argument("--images", action="store_true", help="the model reads images")
    arguments, options = parser.parse_known_args()

    soak = Soak(arguments.model, options, arguments.distinct, arguments.images)
    # A small store of responses is full within the first half.
    with Server(arguments.model, "--response-store", "256K", *options) as server:
        print(server.log().splitlines()[0])
        _, _, files = held_by(server)
        peaks = []
        watcher = threading.Thread(target=watch, args=(server, arguments.seconds, peaks), daemon=True)
        watcher.start()
        soak.run(server, arguments.clients, watcher.is_alive)
        soak.check_nothing_is_held(server)
        wait_until(lambda: held_by(server)[2] <= files)
        names = ["prompt_tokens", "cached_tokens", "generated_tokens", "accepted_tokens", "preemptions"]
        print("requests:", dict(soak.counts))
        print("server:", {name: int(server.metric(f"{name}_total")) for name in names})
        print("peak resident MiB in each tenth:", *(f"{peak / MIB:.1f}" for peak in peaks))
        print("no page or file is held; threads:", held_by(server)[1])
    grew = max(peaks[8:]) > 1.03 * max(peaks[:5])
    print("memory grew" if grew else "memory is flat")
    return int(grew or soak.counts["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
