"""What the command says when a model gets less than its user would expect."""

import json
import os
import re
import subprocess
import sys

import pytest
from ingot_command import FIXTURES, MODEL, error, ingot, output

VISION = FIXTURES / "qwen3_5_vision"


def notices(model, *options, **popen):
    result = ingot("run", model, "--raw", "Hi", "--max-tokens", 1, *options, **popen)
    assert result.returncode == 0, result.stderr
    return result.stderr.decode()


def inspect(model, *options):
    return json.loads(output("inspect", model, "--device", "cpu", "--json", *options))


def test_a_budget_that_is_lowered_says_so():
    assert "more than is free, so the budget is" in notices(MODEL, "--device", "cpu", "--memory", "1000T")
    assert notices(MODEL, "--device", "cpu", "--memory", "200M") == ""


def test_a_budget_that_cuts_the_context_says_so():
    whole, cut = inspect(MODEL), inspect(MODEL, "--memory", "3M")
    [notice] = cut["notices"]
    assert f"context is cut from {whole['context_tokens']} to {cut['context_tokens']}" in notice
    # `run` has one request, so the scratch for a batch may go to its context.
    said = notices(MODEL, "--device", "cpu", "--memory", "3M")
    tokens = int(re.search(r"to (\d+) tokens", said)[1])
    assert cut["context_tokens"] <= tokens < whole["context_tokens"]
    assert said == f"ingot: {notice}\n".replace(f"to {cut['context_tokens']} ", f"to {tokens} ")
    assert whole["notices"] == []
    assert notices(MODEL, "--device", "cpu", "--memory", "3M", "--context", 64) == ""


def test_every_budget_that_cuts_images_says_so():
    met = set()
    for model in (VISION, FIXTURES / "gemma4_vision"):
        whole = inspect(model)["image_tokens"]
        for kibibytes in range(1024, 8192, 256):
            options = ("--device", "cpu", "--memory", f"{kibibytes}K")
            report = json.loads(ingot("inspect", model, "--json", *options).stdout)
            if report["obstacles"]:
                continue
            tokens, said = report["image_tokens"], "\n".join(report["notices"])
            assert ("reads no images" in said) == (tokens == 0)
            assert (f"image is cut from {whole} to {tokens}" in said) == (0 < tokens < whole)
            met.add("none" if tokens == 0 else "cut" if tokens < whole else "whole")
    assert met == {"none", "cut", "whole"}
    assert "image" in notices(FIXTURES / "gemma4_vision", "--device", "cpu", "--memory", "4M")


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for NVIDIA's driver")
def test_auto_says_why_it_leaves_a_gpu_unused(tmp_path):
    broken_driver = ["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(broken_driver, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    reason = error("run", MODEL, "Hi", "--device", "cuda", env=environment).removeprefix("ingot: error: ")
    said = notices(MODEL, env=environment)
    assert re.fullmatch(rf"ingot: the model runs on the CPU, .*GPU.*: {re.escape(reason)}\n", said)
    assert ingot("inspect", MODEL, env=environment).stderr.decode() == said
    assert notices(MODEL, "--device", "cpu", env=environment) == ""


def test_a_device_takes_only_an_index_that_it_has():
    assert notices(MODEL, "--device", "cpu:0") == ""
    assert "only the cuda device" in error("run", MODEL, "Hi", "--device", "cpu:1")
    for device in ("cuda:999", "auto:999"):
        assert "cuda" in error("run", MODEL, "Hi", "--device", device).lower()
    for device in ("cuda:", "cuda:-1", "cuda:x", "gpu:0"):
        assert "--device" in error("run", MODEL, "Hi", "--device", device, status=2)
