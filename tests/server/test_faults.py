"""A server short of files or memory, a log that nobody reads, and what a service manager is told."""

import contextlib
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from serving import FIXTURES, PATIENCE_SECONDS, Server, read_response, wait_until

MODEL = FIXTURES / "llama"
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and prlimit")


def with_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def statuses_of_crowd(server, size):
    with contextlib.ExitStack() as stack:
        statuses = []
        for _ in range(size):
            sock = stack.enter_context(server.socket())
            sock.sendall(HEALTH)
            with read_response(sock) as response:
                statuses.append(response.status)
        return statuses


def test_a_low_soft_limit_on_files_is_raised():
    with Server(MODEL, "--max-connections", "100", preexec_fn=with_files(32, 1024)) as server:
        assert statuses_of_crowd(server, 101) == [200] * 100 + [503]


def test_a_low_hard_limit_on_files_lowers_the_limit_on_connections():
    with Server(MODEL, preexec_fn=with_files(160, 160)) as server:
        assert "room for 80 connections" in server.log()
        assert statuses_of_crowd(server, 200) == [200] * 80 + [503] * 120


@on_linux
def test_clients_wait_while_there_are_no_files():
    with Server(MODEL) as server, server.socket() as early:
        early.sendall(HEALTH)
        assert read_response(early).read()
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        late = server.begin("/health")
        wait_until(lambda: "cannot accept" in server.log())
        early.sendall(HEALTH)
        assert read_response(early).status == 200
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
        assert late.getresponse().status == 200
        assert server.log().count("cannot accept") == 1


@on_linux
def test_a_request_that_finds_no_memory_fails_alone():
    body = b'{"prompt": "a", "metadata": [' + b",".join([b'[{"a":[1,2,3,4,5,6,7,8,9]}]'] * 240_000) + b"]}"
    with Server(MODEL, "--threads", "1") as server:
        expected = server.choice("the cat")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        used = int(re.search(r"VmData:\s*(\d+) kB", status)[1]) * 1024
        if used > 1 << 40:
            pytest.skip("a sanitizer ends the process when memory runs out")
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (used + (32 << 20),) * 2)
        for sent in (body, body, body.ljust(32 << 20), body):  # The third cannot even be received.
            assert server.error("/tokenize", sent, status=503)["code"] == "out_of_memory"
            assert server.choice("the cat") == expected


@pytest.mark.fills
@pytest.mark.parametrize("fault", ["unread", "closed", "read late"])
def test_the_log_does_not_stop_the_server(fault):
    server = Server(MODEL, stderr=subprocess.PIPE)
    with server.process.stderr as log:
        server.log_file.write_bytes(next(line for line in log if b"listening" in line))
        with server, server.socket() as sock:
            if fault == "closed":
                log.close()

            def log_a_line():
                sock.sendall(b"GET /" + b"x" * 500 + b" HTTP/1.1\r\n\r\n")
                assert read_response(sock).read()

            for _ in range(5000):
                log_a_line()
            assert server.choice("the cat")["text"]
            if fault == "read late":
                while not re.search(rb"the log lost \d+ lines", os.read(log.fileno(), 1 << 20)):
                    log_a_line()


@pytest.mark.parametrize("watchdog", [{}, {"WATCHDOG_USEC": "60000000"}])
def test_a_service_manager_is_told_how_it_goes(watchdog):
    # The path of a socket must be short, which that of `tmp_path` is not.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{folder}/notify")
        manager.settimeout(PATIENCE_SECONDS)
        with Server(MODEL, env={"NOTIFY_SOCKET": manager.getsockname(), **watchdog}) as server:
            assert manager.recv(99) == b"READY=1"
            if watchdog:
                assert manager.recv(99) == manager.recv(99) == b"WATCHDOG=1"
            server.process.terminate()
            assert set(iter(lambda: manager.recv(99), b"STOPPING=1")) <= (
                {b"WATCHDOG=1"} if watchdog else set()
            )
            assert server.process.wait() == 0
