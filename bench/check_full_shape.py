#!/usr/bin/env python3
"""Compares `ingot serve` with transformers on a random checkpoint of Qwen3-0.6B's full shape.

The reference is transformers in float32. Its own error in bfloat16 is the noise: ingot's median error may be
3 times the noise's median, and no error may pass 5 times the noise's 95th percentile.
"""

import argparse
import http.client
import json
import math
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, Qwen3Config

Json = dict[str, Any]

HOST = "127.0.0.1"
FIXTURE = Path(__file__).resolve().parent.parent / "tests/fixtures/qwen3"
SHAPE = {
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}
STEPS = 16
TOP = 5
LOGIT_SPREAD = 2.8  # standard deviation, in nats
SCORE_SPREAD = 1.7  # of attention scores; at 3, 28 layers magnify rounding until anything would pass


@dataclass(frozen=True)
class Scores:
    """Logprobs of each prompt token after the first, and of every token at each decoding step."""

    prefill: Tensor  # [tokens - 1]
    decode: Tensor  # [STEPS, vocabulary]


def random_tensor(name: str, shape: torch.Size) -> Tensor:
    """Keeps activations near unit size, so that every layer shows in the logits."""
    if len(shape) == 2:
        return torch.randn(shape) * (1 if "embed_tokens" in name else shape[1] ** -0.5)
    weight = torch.rand(shape) + 0.5
    if "q_norm" in name or "k_norm" in name:
        weight *= math.sqrt(SCORE_SPREAD)
    elif name == "model.norm.weight":
        weight[::2] *= -1  # Otherwise a tied model merely predicts its own input.
        weight *= LOGIT_SPREAD / math.sqrt(shape[0])
    return weight


def write_checkpoint(folder: Path, layers: int, device: str) -> None:
    with torch.device(device):
        config = Qwen3Config(num_hidden_layers=layers, **SHAPE)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for name, parameter in model.named_parameters():
            parameter.copy_(random_tensor(name, parameter.shape))
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURE / name, folder)


def load(folder: Path, dtype: torch.dtype, device: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)


def continue_greedily(model: Any, prompt: Tensor) -> Tensor:
    """The prompt and STEPS more tokens."""
    pieces, cache = [prompt], None
    for _ in range(STEPS):
        output = model(pieces[-1][None], past_key_values=cache, use_cache=True, logits_to_keep=1)
        pieces.append(output.logits[0].argmax(-1))
        cache = output.past_key_values
    return torch.cat(pieces)


def score(model: Any, tokens: Tensor) -> Scores:
    logprobs = model(tokens[None, :-1], use_cache=False).logits[0].float().log_softmax(-1)
    chosen = logprobs.gather(1, tokens[1:, None])[:, 0]
    return Scores(chosen[:-STEPS].cpu(), logprobs[-STEPS:].cpu())


def tolerance_of(exact: Scores, rounded: Scores) -> tuple[float, float]:
    """The largest median error, and the largest single error, that pass."""
    top = exact.decode.topk(TOP).indices
    noise = [(rounded.prefill - exact.prefill).abs(), (rounded.decode - exact.decode).gather(1, top).abs()]
    return 3 * max(float(n.median()) for n in noise), 5 * max(float(n.quantile(0.95)) for n in noise)


def request(port: int, path: str, body: Json | None = None) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection(HOST, port, timeout=1800)
    try:
        content = json.dumps(body) if body else None
        connection.request("POST" if body else "GET", path, content, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def is_healthy(port: int) -> bool:
    try:
        return request(port, "/health")[0] == 200
    except ConnectionError:
        return False


@contextmanager
def serve(command: list[str]) -> Iterator[int]:
    """Runs the server on a free port, which it yields."""
    with socket.create_server((HOST, 0)) as finder:
        port = finder.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], stdin=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 300
            while not is_healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the server did not start")
                time.sleep(0.2)
            yield port
        finally:
            server.kill()


def complete(port: int, prompt: list[int], echo: bool) -> Json:
    body = {"prompt": prompt, "echo": echo, "logprobs": TOP, "max_tokens": STEPS, "temperature": 0}
    body |= {"ignore_eos": True, "return_tokens_as_token_ids": True}
    status, content = request(port, "/v1/completions", body)
    if status != 200:
        raise RuntimeError(f"HTTP {status}: {content[:300].decode(errors='replace')}")
    logprobs: Json = json.loads(content)["choices"][0]["logprobs"]
    if len(logprobs["tokens"]) != STEPS + (len(prompt) if echo else 0):
        raise RuntimeError(f"the reply has {len(logprobs['tokens'])} tokens")
    return logprobs


def decode_errors(reply: Json, expected: Tensor, greedy: list[int]) -> Tensor:
    """Errors of the top logprobs, up to the step at which the two histories part."""
    errors = []
    for step, top in enumerate(reply["top_logprobs"][-STEPS:]):
        found = {int(token.removeprefix("token_id:")): logprob for token, logprob in top.items()}
        errors += [abs(logprob - float(expected[step, token])) for token, logprob in found.items()]
        token = int(reply["tokens"][step - STEPS].removeprefix("token_id:"))
        if token != greedy[step]:  # Only a near-tie may go the other way.
            errors.append(float(expected[step, greedy[step]] - expected[step, token]))
            break
    return torch.tensor(errors)


def judge(label: str, errors: Tensor, tolerance: tuple[float, float]) -> bool:
    median, largest = float(errors.median()), float(errors.max())
    passed = (len(errors) < 30 or median <= tolerance[0]) and largest <= tolerance[1]
    print(
        f"{'PASS' if passed else 'FAIL'} {label:<24} median {median:.4f}/{tolerance[0]:.4f}  "
        f"max {largest:.4f}/{tolerance[1]:.4f}  of {len(errors)} values",
        flush=True,
    )
    return passed


def check(port: int, label: str, tokens: list[int], exact: Scores, tolerance: tuple[float, float]) -> bool:
    prompt, greedy = tokens[:-STEPS], tokens[-STEPS:]
    echoed = complete(port, prompt, echo=True)
    errors = {
        "prefill": (torch.tensor(echoed["token_logprobs"][1:-STEPS]) - exact.prefill).abs(),
        "decode": decode_errors(echoed, exact.decode, greedy),
        "cached decode": decode_errors(complete(port, prompt, echo=False), exact.decode, greedy),
    }
    verdicts = [judge(f"{label} {name}", values, tolerance) for name, values in errors.items()]
    return all(verdicts)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", default="build/bin/ingot", help="the executable")
    parser.add_argument("--device", nargs="+", default=["cpu"], help="each is checked in turn")
    parser.add_argument("--server-args", default="", help="such as --server-args='--threads 8'")
    parser.add_argument("--layers", type=int, default=28)
    parser.add_argument("--tokens", type=int, default=4096, help="in the prompt")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


@torch.no_grad()
def main() -> int:
    options = parse_options()
    torch.manual_seed(options.seed)
    torch_device = "cuda" if torch.cuda.is_available() else "cpu"
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder, options.layers, torch_device)
        model = load(folder, torch.float32, torch_device)
        prompt = torch.randint(model.config.vocab_size, (options.tokens,), device=torch_device)
        tokens = continue_greedily(model, prompt)
        exact = score(model, tokens)
        del model
        tolerance = tolerance_of(exact, score(load(folder, torch.bfloat16, torch_device), tokens))
        torch.cuda.empty_cache()
        print(f"reference on {torch_device}: logprobs spread by {float(exact.prefill.std()):.2f}", flush=True)
        for device in options.device:
            command = [options.ingot, "serve", name, "--device", device, *shlex.split(options.server_args)]
            try:
                with serve(command) as port:
                    failures += not check(port, device, tokens.tolist(), exact, tolerance)
            except (RuntimeError, OSError, http.client.HTTPException) as error:
                print(f"FAIL {device}: {error}", flush=True)
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
