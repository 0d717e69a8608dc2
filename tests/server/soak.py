"""Keeps a server under a crowd of clients, some of which hang up or send nonsense, and checks what is left.

With three models, it gives them a budget that holds two.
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

from serving import Server, budget_for_two, read_response, wait_until
from traffic import TEXT, canonical, malformed_request, request_for, wire

MIB = 1 << 20


class Soak:
    """Greedy requests come from a fixed set, whose solo replies are known. All others are new."""

    def __init__(self, models, options, distinct, images):
        self.images = images
        self.known = {}
        with Server(*models, *options, "--max-running", "1", "--no-speculate") as solo, solo.socket() as sock:
            self.listed = {model["id"]: model for model in solo.json("/v1/models")["data"]}
            for model in self.listed:
                requests = [wire(*self.request(model, seed)) for seed in range(distinct)]
                self.known[model] = [(request, self.ask(sock, request)) for request in requests]
        self.counts = collections.Counter()
        self.lock = threading.Lock()

    def task(self, model):
        return self.listed[model].get("task", "generate")

    def request(self, model, seed):
        return request_for(model, self.task(model), seed, self.images)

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
        model = rng.choice(list(self.listed))
        roll = rng.random()
        if roll < 0.6:
            request, wanted = rng.choice(self.known[model])
            return "equal" if self.ask(kept, request) == wanted else "different"
        path, body = self.request(model, rng.random())
        if roll < 0.7 and self.task(model) == "generate":
            self.ask(kept, wire(path, body | {"temperature": 1, "top_p": 0.9}))
            return "sampled"
        with server.socket() as sock:
            if roll < 0.8:
                request = malformed_request(rng, model, self.listed[model]["max_model_len"])
                sock.sendall(request)
                response = read_response(sock)
                assert 400 <= response.status < 500 and json.loads(response.read())["error"], request
                return "malformed"
            hang_up(sock, wire(path, body), rng)
            return "dropped"

    def run(self, server, clients, goes_on):
        """Each client acts for as long as `goes_on()`, and no other has failed."""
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
        wait_until(lambda: total(server, "requests_running") + total(server, "requests_waiting") == 0)
        wait_until(lambda: total(server, "cache_used_bytes") == 0)
        # A model that some request still held could not make way for the next.
        for model, listed in self.listed.items():
            if self.task(model) == "generate":
                prompt = [7] * (listed["max_model_len"] - 1)
                server.json(TEXT, {"model": model, "prompt": prompt, "max_tokens": 1})
            else:
                assert server.request(*self.request(model, 0)).status == 200
        server.json("/health")
        assert not re.search(r'responses_total\{status="5', server.request("/metrics").read().decode())


def total(server, name):
    """A metric, over all models."""
    metrics = server.request("/metrics").read().decode()
    return sum(map(float, re.findall(rf"^ingot_{name}(?:{{.*}})? (\S+)$", metrics, re.M)))


def count_loads(server):
    return len(re.findall(r" serving .* with a context of ", server.log()))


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
    parser.add_argument("models", nargs="+", metavar="model")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument(
        "--distinct", type=int, default=500, help="greedy requests for each model, run solo first"
    )
    parser.add_argument("--images", action="store_true", help="the models that generate read images")
    arguments, options = parser.parse_known_args()

    models = arguments.models
    soak = Soak(models, options, arguments.distinct, arguments.images)
    if len(models) == 3 and "--memory" not in options:
        options += ["--memory", budget_for_two(*models, *options)]
    # A small store of responses is full within the first half.
    with Server(*models, "--response-store", "256K", *options) as server:
        print(server.log(), end="")
        _, _, files = held_by(server)
        peaks = []
        watcher = threading.Thread(target=watch, args=(server, arguments.seconds, peaks), daemon=True)
        watcher.start()
        soak.run(server, arguments.clients, watcher.is_alive)
        soak.check_nothing_is_held(server)
        wait_until(lambda: held_by(server)[2] <= files)
        names = ["prompt_tokens", "cached_tokens", "generated_tokens", "accepted_tokens", "preemptions"]
        print("requests:", dict(soak.counts))
        if len(models) == 1:  # These start again with each load.
            print("server:", {name: int(total(server, f"{name}_total")) for name in names})
        print("loads:", count_loads(server))
        print("peak resident MiB in each tenth:", *(f"{peak / MIB:.1f}" for peak in peaks))
        print("no page or file is held; threads:", held_by(server)[1])
    grew = max(peaks[8:]) > 1.03 * max(peaks[:5])
    print("memory grew" if grew else "memory is flat")
    return int(grew or soak.counts["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
