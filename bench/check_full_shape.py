#!/usr/bin/env python3
"""Compares `ingot serve` with transformers on random checkpoints of published shapes.

The reference is transformers in float32. Its own error in bfloat16 is the noise: ingot's median error may be
3 times the noise's median, and no error may pass 5 times the noise's 95th percentile. A model with routed
experts may pass that at 2% of positions, since rounding can change which experts run.
"""

import argparse
import gc
import http.client
import json
import math
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from random_checkpoint import cut_config, oracle, write_checkpoint
from shapes import SHAPES
from torch import Tensor

Json = dict[str, Any]

HOST = "127.0.0.1"
STEPS = 16
TOP = 5
MIN_VALUES_FOR_MEDIAN = 30
MIN_POSITIONS_FOR_OUTLIER = 6  # With fewer, nothing shows that a large error is an isolated one.


@dataclass(frozen=True)
class Scores:
    """Logprobs of each prompt token after the first, and of every token at each decoding step."""

    prefill: Tensor  # [tokens - 1]
    decode: Tensor  # [STEPS, vocabulary]


@dataclass(frozen=True)
class Tolerance:
    median: float
    each: float
    outlier_share: float  # of positions, which may pass `each`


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


def tolerance_of(exact: Scores, rounded: Scores, routed: bool) -> Tolerance:
    top = exact.decode.topk(TOP).indices
    noise = [(rounded.prefill - exact.prefill).abs(), (rounded.decode - exact.decode).gather(1, top).abs()]
    return Tolerance(
        oracle.MEDIAN_FACTOR * max(float(n.median()) for n in noise),
        oracle.EACH_FACTOR * max(float(n.quantile(0.95)) for n in noise),
        oracle.ROUTED_OUTLIER_SHARE if routed else 0,
    )


def make_reference(folder: Path, config: Json, length: int, seed: int) -> tuple[list[int], Scores, Tolerance]:
    """Writes a checkpoint, and gives a prompt with its continuation, their scores and the tolerance."""
    model = write_checkpoint(folder, config, seed)
    tokens = continue_greedily(model, torch.randint(config["vocab_size"], (length,), device=model.device))
    exact = score(model, tokens)
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    with oracle.Int8Activations() if "quantization_config" in config else nullcontext():
        rounded = score(model, tokens)
    routed = any(".experts." in name for name, _ in model.named_parameters())
    return tokens.tolist(), exact, tolerance_of(exact, rounded, routed)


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


def decode_errors(reply: Json, expected: Tensor, greedy: list[int]) -> list[list[float]]:
    """Errors of the top logprobs at each step, up to that at which the two histories part."""
    errors = []
    for step, top in enumerate(reply["top_logprobs"][-STEPS:]):
        found = {int(token.removeprefix("token_id:")): logprob for token, logprob in top.items()}
        errors.append([abs(logprob - float(expected[step, token])) for token, logprob in found.items()])
        token = int(reply["tokens"][step - STEPS].removeprefix("token_id:"))
        if token != greedy[step]:  # Only a near-tie may go the other way.
            errors[-1].append(float(expected[step, greedy[step]] - expected[step, token]))
            break
    return errors


def judge(label: str, positions: list[list[float]], tolerance: Tolerance) -> bool:
    errors = torch.tensor([error for position in positions for error in position])
    median = float(errors.median())
    outliers = sum(not all(error <= tolerance.each for error in position) for position in positions)
    share = tolerance.outlier_share if len(positions) >= MIN_POSITIONS_FOR_OUTLIER else 0
    allowed = math.ceil(share * len(positions))
    passed = (len(errors) < MIN_VALUES_FOR_MEDIAN or median <= tolerance.median) and outliers <= allowed
    print(
        f"{'PASS' if passed else 'FAIL'} {label:<36} median {median:.4f}/{tolerance.median:.4f}  "
        f"max {float(errors.max()):.4f}/{tolerance.each:.4f}  "
        f"outliers {outliers}/{allowed} of {len(positions)} positions",
        flush=True,
    )
    return passed


def check(port: int, label: str, tokens: list[int], exact: Scores, tolerance: Tolerance) -> bool:
    prompt, greedy = tokens[:-STEPS], tokens[-STEPS:]
    echoed = complete(port, prompt, echo=True)
    errors = {
        "prefill": (torch.tensor(echoed["token_logprobs"][1:-STEPS]) - exact.prefill).abs()[:, None].tolist(),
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
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=["Qwen3-0.6B"], help="each in turn")
    parser.add_argument("--layers", type=int, help="by default all of a Llama-like model, else 2 to 4")
    parser.add_argument(
        "--sizes", type=json.loads, default={}, help="JSON, to replace keys that a config has"
    )
    parser.add_argument("--tokens", type=int, default=4096, help="in the prompt")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def check_shape(shape: str, options: argparse.Namespace) -> bool:
    start = time.monotonic()
    config = cut_config(SHAPES[shape], options.layers)
    config |= {key: value for key, value in options.sizes.items() if config.get(key)}
    torch.manual_seed(options.seed)
    passed = True
    with tempfile.TemporaryDirectory() as name:
        reference = make_reference(Path(name), config, options.tokens, options.seed)
        gc.collect()
        torch.cuda.empty_cache()
        size = sum(file.stat().st_size for file in Path(name).iterdir())
        print(
            f"{shape}: {config['num_hidden_layers']} layers, {size / 1e9:.1f} GB, logprobs spread by "
            f"{float(reference[1].prefill.std()):.2f}, reference made in {time.monotonic() - start:.0f} s",
            flush=True,
        )
        for device in options.device:
            command = [options.ingot, "serve", name, "--device", device, *shlex.split(options.server_args)]
            try:
                with serve(command) as port:
                    passed &= check(port, f"{shape} {device}", *reference)
            except (RuntimeError, OSError, http.client.HTTPException) as error:
                print(f"FAIL {shape} {device}: {error}", flush=True)
                passed = False
    return passed


@torch.no_grad()
def main() -> int:
    options = parse_options()
    torch.backends.cudnn.allow_tf32 = False
    failed = []
    for shape in options.shape:
        try:
            passed = check_shape(shape, options)
        except Exception:  # The other shapes are still worth their turn.
            traceback.print_exc()
            passed = False
        if not passed:
            failed.append(shape)
    print(f"failed: {', '.join(failed)}" if failed else "all passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
