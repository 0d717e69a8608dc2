"""The default budget fits the limits that the process has."""

import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import HELLO, INGOT, REAL_MODEL, Server

MIB = 1 << 20
LIMITS = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")


def limited(limit, mebibytes):
    return lambda: resource.setrlimit(LIMITS[limit], (mebibytes * MIB,) * 2)


@pytest.mark.parametrize(
    ("limit", "mebibytes", "options"),
    [
        ("ulimit -v", 4096, ()),
        ("ulimit -v", 2048, ("--threads", "48")),  # Each would get a malloc arena of 64 MiB.
        ("ulimit -v", 1024, ("--memory", "8G")),
        ("ulimit -d", 1024, ()),
    ],
)
def test_a_trained_model_serves_many_clients_at_once(limit, mebibytes, options):
    def ask(number):
        messages = [{"role": "user", "content": f"Repeat the number {number}."}]
        json_mode = {"response_format": {"type": "json_object"}} if number % 2 else {}
        return server.chat(messages, max_tokens=4, ignore_eos=False, **json_mode)["usage"][
            "completion_tokens"
        ]

    with Server(REAL_MODEL, *options, preexec_fn=limited(limit, mebibytes)) as server:
        with ThreadPoolExecutor(12) as clients:
            assert all(clients.map(ask, range(12)))
        server.error("/v1/chat/completions", {"messages": [{"role": "user", "content": "a " * 500_000}]})
        assert ask(0)


@pytest.mark.parametrize("limit", LIMITS)
def test_a_model_that_cannot_fit_names_the_limit(limit):
    command = [INGOT, "run", REAL_MODEL, "Hi", "--device", "cpu", "--threads", "2"]
    result = subprocess.run(command, input=b"", capture_output=True, preexec_fn=limited(limit, 400))
    assert result.returncode == 1
    assert b"the model needs" in result.stderr and f"what {limit} leaves".encode() in result.stderr


def test_what_requests_may_hold_fits_the_limit_too():
    request = {"messages": HELLO, "logprobs": True, "top_logprobs": 20, "n": 64, "max_tokens": 2500}
    with Server(REAL_MODEL, preexec_fn=limited("ulimit -d", 1024)) as server:
        assert "memory is short, so requests may hold" in server.log()
        assert server.error("/v1/chat/completions", request)["code"] == "reply_too_large"
