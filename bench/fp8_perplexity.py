#!/usr/bin/env python3
"""Estimates what `--quantize fp8` costs a dense model on a GPU with FP8 tensor cores, without needing one.

It rounds as those kernels do, in transformers: each row of a matrix, and of its input, to E4M3 under a power
of two. The embedding and the head get 8-bit integers. Sums stay in float32, where the GPU's are coarser.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

LARGEST_CODE = 448
GROUP = 64


def round_to_fp8(rows: Tensor) -> Tensor:
    scale = (rows.abs().amax(-1, keepdim=True).clamp(min=1e-30) / LARGEST_CODE).log2().ceil().exp2()
    return (rows / scale).to(torch.float8_e4m3fn).float() * scale


def round_to_int8(matrix: Tensor) -> Tensor:
    groups = matrix.reshape(-1, GROUP)
    least, most = groups.aminmax(dim=-1, keepdim=True)
    step = (most - least).clamp(min=1e-30) / 255
    return (least + step * ((groups - least) / step).round()).reshape(matrix.shape)


def quantize(model: Any) -> None:
    for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
        table.copy_(round_to_int8(table))
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.copy_(round_to_fp8(module.weight))
            module.register_forward_pre_hook(lambda _, inputs: round_to_fp8(inputs[0]))


def perplexity(model: Any, windows: list[Tensor]) -> float:
    loss = 0.0
    for window in windows:
        logits = model(window[None, :-1], use_cache=False).logits[0]
        loss += float(torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum"))
    return math.exp(loss / sum(len(window) - 1 for window in windows))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="FOLDER")
    parser.add_argument("text", type=Path, metavar="TEXT")
    parser.add_argument("--context", type=int, default=2048, help="tokens in a window")
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    text = options.text.read_text(encoding="utf-8-sig")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids)
    windows = [window for window in tokens.split(options.context) if len(window) > 1]
    exact = perplexity(model, windows)
    print(f"float32  {exact:.3f} over {len(tokens)} tokens", flush=True)
    quantize(model)
    rounded = perplexity(model, windows)
    print(f"fp8      {rounded:.3f}, {100 * (rounded / exact - 1):+.2f}%")


if __name__ == "__main__":
    main()
