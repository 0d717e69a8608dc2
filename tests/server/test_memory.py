"""The resident memory of the whole process."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from serving import FIXTURES, INGOT, REAL_MODEL, Server, prompt_of, wait_until

MIB = 1 << 20

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def status_bytes(server, name):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{name}:\s*(\d+) kB", status)[1]) * 1024


def peak_bytes(server):
    return status_bytes(server, "VmHWM")


@pytest.mark.parametrize("options", [(), ("--quantize", "int4")], ids=["bf16", "int4"])
def test_loading_takes_little_more_than_the_weights(options):
    with Server(REAL_MODEL, *options) as server:
        server.chat(max_tokens=2)
        report = subprocess.check_output(
            [INGOT, "inspect", REAL_MODEL, "--device", "cpu", "--json", *options]
        )
        needed = json.loads(report)["weight_bytes"] + server.metric("cache_idle_bytes")
        assert peak_bytes(server) <= needed * 1.15 + 100e6


def test_the_memory_of_a_large_request_is_given_back():
    with Server(FIXTURES / "llama") as server:
        before = status_bytes(server, "VmRSS")
        for _ in range(3):
            server.error("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}] * 50_000})
        assert peak_bytes(server) > before + 50 * MIB
        wait_until(lambda: status_bytes(server, "VmRSS") < before + 25 * MIB)


def test_prompts_far_past_the_budget_stay_within_it():
    budget, slack = 16 * MIB, 8 * MIB  # The slack is for thread stacks, requests and huge pages.
    with Server(FIXTURES / "qwen3", "--memory", str(budget)) as server:
        server.complete([1], max_tokens=1)
        before = peak_bytes(server)
        for turn in range(4):
            server.complete([prompt_of(400, 40 * turn + i) for i in range(40)], max_tokens=2)
        assert server.metric("cache_idle_bytes") > 0.9 * server.metric("cache_capacity_bytes")
        assert peak_bytes(server) - before <= budget + slack
