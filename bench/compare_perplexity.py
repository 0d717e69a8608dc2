#!/usr/bin/env python3
"""Compares ingot's perplexity on a text with transformers', and its quantizing with mlx-lm's.

Fails if ingot is more than 0.5% from transformers, if mlx-lm reads ingot's conversion differently, or if that
conversion scores worse than mlx-lm's own. ingot scores both conversions, since MLX is slow without Metal.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import mlx_lm
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROBE = "The capital of France is Paris, and the capital of Italy is"


def ingot_perplexity(options: argparse.Namespace, model: Path, text: Path, *extra: str) -> float:
    command = [options.ingot, "perplexity", model, text, "--json", "--device", options.device]
    command += ["--context", str(options.context), *extra]
    return float(json.loads(subprocess.check_output(command))["perplexity"])


@torch.no_grad()
def transformers_perplexity(options: argparse.Namespace) -> float:
    """In float32, over the windows that `ingot perplexity` takes."""
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    text = options.text.read_bytes().decode("utf-8-sig")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids)
    loss, count = 0.0, 0
    for window in tokens.split(options.context):
        if len(window) > 1:
            logits = model(window[None, :-1], use_cache=False).logits[0]
            loss += float(torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum"))
            count += len(window) - 1
    return math.exp(loss / count)


def mlx_perplexity(folder: Path, text: str) -> float:
    model, tokenizer = mlx_lm.load(str(folder))
    model.set_dtype(mx.float32)
    tokens = mx.array(tokenizer.encode(text))
    logits = model(tokens[None, :-1])[0]
    chosen = mx.take_along_axis(logits, tokens[1:, None], axis=-1)[:, 0]
    return math.exp((mx.logsumexp(logits, axis=-1) - chosen).mean().item())


def show(label: str, perplexity: float, baseline: float) -> float:
    """Returns the relative difference."""
    difference = perplexity / baseline - 1
    print(f"{label:<44} {perplexity:9.4f} {difference:+8.2%}", flush=True)
    return difference


def compare_with_transformers(options: argparse.Namespace) -> bool:
    reference = transformers_perplexity(options)
    show("transformers, float32", reference, reference)
    plain = ingot_perplexity(options, options.model, options.text)
    passed = abs(show("ingot", plain, reference)) <= 0.005
    for extra in (["--kv-dtype", "int8"], ["--quantize", "int8"]):
        perplexity = ingot_perplexity(options, options.model, options.text, *extra)
        show(f"ingot {' '.join(extra)}, against ingot", perplexity, plain)
    return passed


def compare_with_mlx(options: argparse.Namespace, scratch: Path) -> bool:
    ours, theirs, probe = scratch / "ingot", scratch / "mlx-lm", scratch / "probe.txt"
    subprocess.check_call([options.ingot, "quantize", options.model, ours, "--bits", str(options.bits)])
    mlx_lm.convert(str(options.model), str(theirs), quantize=True, q_bits=options.bits, q_group_size=64)
    baseline = ingot_perplexity(options, theirs, options.text)
    show(f"mlx-lm's {options.bits}-bit conversion", baseline, baseline)
    loss = show("ingot's conversion", ingot_perplexity(options, ours, options.text), baseline)
    probe.write_text(PROBE)
    in_ingot = ingot_perplexity(options, ours, probe)
    gap = show("one sentence in mlx-lm, against ingot", mlx_perplexity(ours, PROBE), in_ingot)
    return loss <= 0 and abs(gap) <= 0.05  # ingot rounds activations, and few tokens average that out little.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of a float checkpoint")
    parser.add_argument("text", type=Path)
    parser.add_argument("--ingot", default="build/bin/ingot", help="the executable")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--context", type=int, default=2048, help="tokens in a window")
    parser.add_argument("--bits", type=int, default=4)
    parser.add_argument("--only", choices=["transformers", "mlx"], help="make one of the two comparisons")
    options = parser.parse_args()
    passed = options.only == "mlx" or compare_with_transformers(options)
    if options.only != "transformers":
        with tempfile.TemporaryDirectory() as scratch:
            passed &= compare_with_mlx(options, Path(scratch))
    print("PASS" if passed else "FAIL")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
