"""Runs `ingot serve` on a free loopback port, and talks to it with the standard library."""

import http.client
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
INGOT = os.environ.get("INGOT", str(ROOT / "build" / "bin" / "ingot"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Downloaded if it is not cached.
PATIENCE_SECONDS = 300  # Only so that a hang fails.
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
HELLO = [{"role": "user", "content": "Hello there"}]
GREEDY = {"temperature": 0, "ignore_eos": True}
ENDLESS = {"prompt": [1, 2, 3], "max_tokens": None, **GREEDY}  # On the `long_context` checkpoint.


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def copy_fixture(name, folder, **edits):
    """A copy in which, for each `stem={...}`, the file stem.json has those members."""
    copy = Path(shutil.copytree(FIXTURES / name, folder / "edited model"))
    for stem, members in edits.items():
        file = copy / f"{stem}.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | members))
    return copy


def poison_embedding(model, token):
    """Makes the logits of any sequence that holds `token` NaN."""
    for file in model.glob("*.safetensors"):
        data = bytearray(file.read_bytes())
        start = 8 + struct.unpack_from("<Q", data)[0]
        if tensor := json.loads(data[8:start]).get("model.embed_tokens.weight"):
            at = start + tensor["data_offsets"][0] + 2 * token * tensor["shape"][1]
            data[at : at + 2] = b"\xc0\x7f"
            file.write_bytes(data)


def prompt_of(length, seed):
    return [(seed * 31 + i * i * 7 + i * seed) % 499 for i in range(length)]


def read_events(response):
    """The JSON events of a stream, which must end with [DONE]."""
    *events, done, rest = (
        event for event in response.read().decode().split("\n\n") if event != ": keep-alive"
    )
    assert (done, rest) == ("data: [DONE]", "")
    assert all(event.startswith("data: ") for event in events)
    return [json.loads(event.removeprefix("data: ")) for event in events]


def read_response(sock, method="GET"):
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return response


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(65536), b""))


class Server:
    def __init__(self, model, *options, env=None, **popen):
        self.folder = tempfile.TemporaryDirectory()
        self.log_file = Path(self.folder.name) / "log"
        command = [INGOT, "serve", str(model), "--device", "cpu", "--port", "0", *options]
        not_inherited = ("INGOT_API_KEY", "NOTIFY_SOCKET", "WATCHDOG_USEC")
        environment = {k: v for k, v in os.environ.items() if k not in not_inherited} | (env or {})
        with self.log_file.open("wb") as log:
            popen = {"stdin": subprocess.DEVNULL, "stderr": log, "env": environment} | popen
            self.process = subprocess.Popen(command, **popen)

    def has_started(self):
        if found := re.search(r"listening on http://[\d.]+:(\d+)\n", self.log()):
            self.port = int(found[1])
        return found

    def __enter__(self):
        def started():
            assert self.process.poll() is None, self.log()
            return self.has_started()

        try:
            wait_until(started)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE_SECONDS) == 0, self.log()
        finally:
            self.process.kill()
            self.folder.cleanup()

    def log(self):
        return self.log_file.read_text(errors="replace")

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS)

    def begin(self, path, body=None, method=None, headers=None):
        """Sends a request, and returns its connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def request(self, path, body=None, method=None, headers=None):
        return self.begin(path, body, method, {"Connection": "close"} | (headers or {})).getresponse()

    def json(self, path, body=None, status=200, headers=None):
        response = self.request(path, body, headers=headers)
        content = json.loads(response.read())
        assert response.status == status, content
        return content

    def error(self, path, body=None, status=400, headers=None):
        error = self.json(path, body, status, headers)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def complete(self, prompt, **options):
        return self.json("/v1/completions", {"prompt": prompt, **GREEDY, **options})

    def choice(self, prompt, **options):
        return self.complete(prompt, **options)["choices"][0]

    def chat(self, messages=HELLO, **options):
        return self.json("/v1/chat/completions", {"messages": messages, **GREEDY, **options})

    def stream(self, path, **body):
        response = self.request(path, {"stream": True, **GREEDY, **body})
        assert response.status == 200, response.read()
        assert response.headers.get_content_type() == "text/event-stream"
        return read_events(response)

    def pieces(self, prompt, **options):
        return [
            event["choices"][0]["text"] for event in self.stream("/v1/completions", prompt=prompt, **options)
        ]

    def metric(self, name):
        found = re.search(rf"^ingot_{re.escape(name)} (\S+)$", self.request("/metrics").read().decode(), re.M)
        return float(found[1]) if found else 0


def budget_for_two(*models_and_options):
    """A value of --memory that holds any two of three models, and not all."""
    with Server(*models_and_options) as server:
        needs = [float(n) * UNITS[unit] for n, unit in re.findall(r"needs ([\d.]+) (\w+)", server.log())]
    assert len(needs) == 3
    return f"{int(sum(needs) - min(needs) / 2) >> 10}K"
