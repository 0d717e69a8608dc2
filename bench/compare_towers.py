#!/usr/bin/env python3
"""Compares ingot's vision towers with transformers', at their real sizes and on random weights.

The reference is transformers in float32. Each token's error is the norm of its difference over the norm of
the reference, and ingot's median and largest error may be no greater than those of transformers in bfloat16.
ingot's time includes moving the pixels to the device; transformers' does not.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

Json = dict[str, Any]

TEXT = {
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "intermediate_size": 64,
    "vocab_size": 64,
}
LARGE = {"hidden_size": 1152, "intermediate_size": 4304}


@dataclass(frozen=True)
class Case:
    config: Json
    processor: Json
    side: int  # to which the processor brings a picture of 1024 by 1024


def qwen(deepstack: list[int], hidden: int) -> Case:
    rope = {
        "rope_type": "default",
        "rope_theta": 5e6,
        "mrope_section": [24, 20, 20],
        "mrope_interleaved": True,
    }
    vision = {"depth": 27, "num_heads": 16, "out_hidden_size": hidden, "deepstack_visual_indexes": deepstack}
    config = {
        "model_type": "qwen3_vl",
        "text_config": TEXT | {"hidden_size": hidden, "rope_parameters": rope},
        "vision_config": LARGE | vision,
        "image_token_id": 10,
        "vision_start_token_id": 11,
        "vision_end_token_id": 12,
    }
    processor = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "size": {"shortest_edge": 65536, "longest_edge": 16777216},
        "patch_size": 16,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    return Case(config, processor, 1024)


def gemma(vision: Json, hidden: int, tokens: int) -> Case:
    config = {
        "model_type": "gemma4",
        "text_config": TEXT | {"hidden_size": hidden, "hidden_size_per_layer_input": 0},
        "vision_config": vision,
        "audio_config": None,
        "image_token_id": 10,
        "boi_token_id": 11,
        "eoi_token_id": 12,
    }
    processor = {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": tokens}
    return Case(config, processor, 48 * math.isqrt(tokens))


GEMMA_LARGE = LARGE | {
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "head_dim": 72,
    "standardize": True,
}
CASES = {
    "Qwen3.6-35B-A3B": qwen([], 2048),  # Qwen3-VL's tower, without DeepStack
    "Qwen3-VL-8B": qwen([8, 16, 24], 4096),
    "gemma-4-26B-A4B": gemma(GEMMA_LARGE, 2816, 280),
    "gemma-4-26B-A4B-1120": gemma(GEMMA_LARGE, 2816, 1120),
    "gemma-4-E4B": gemma({"use_clipped_linears": True}, 2560, 280),
}


def draw(name: str, like: Tensor) -> Tensor:
    """Keeps activations near unit size and attention neither flat nor one-hot."""
    if name.endswith(("_min", "_max")):
        return (2 + torch.rand_like(like)) * (-1 if name.endswith("_min") else 1)
    if name.endswith("bias") or "pos_embed" in name or "position_embedding" in name:
        return 0.2 * torch.randn_like(like)
    if like.dim() > 1:
        return torch.randn_like(like) * (1.2 if "qkv" in name else 1) / math.sqrt(like[0].numel())
    gain = 0.4 if "q_norm" in name or "k_norm" in name or "post_" in name else 1
    return gain * (0.5 + torch.rand_like(like))


def write_checkpoint(folder: Path, case: Case, device: str) -> tuple[Any, Any]:
    """Gives the model in float32, with the very values that were stored, and its image processor."""
    config = transformers.AutoConfig.for_model(**case.config, tie_word_embeddings=False)
    with torch.device(device):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    stored = {}
    for name, tensor in model.state_dict().items():
        stored[name] = tensor.copy_(draw(name, tensor).bfloat16()).bfloat16().cpu()
    save_file(stored, folder / "model.safetensors")
    config.save_pretrained(folder)
    processor = getattr(transformers, case.processor["image_processor_type"])(**case.processor)
    processor.save_pretrained(folder)
    return model, processor


def encode(model: Any, inputs: list[Tensor]) -> Any:
    return model.model.get_image_features(*inputs, return_dict=True)


def features_of(output: Any) -> Tensor:
    deep = [torch.cat(x) if isinstance(x, tuple) else x for x in getattr(output, "deepstack_features", [])]
    return torch.cat([torch.cat(output.pooler_output), *deep], dim=1).float().cpu()


def time_transformers(model: Any, inputs: list[Tensor], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        encode(model, inputs).pooler_output[0][0, 0].item()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def compare(name: str, options: argparse.Namespace, folder: Path) -> bool:
    case = CASES[name]
    model, processor = write_checkpoint(folder, case, options.device)
    coarse = torch.nn.functional.interpolate(torch.rand(1, 3, 20, 20), case.side)[0]
    picture = (200 * coarse + 55 * torch.rand_like(coarse)).byte()
    processed = processor(images=[picture], return_tensors="pt")
    layout = processed.get("image_grid_thw", processed.get("image_position_ids"))
    inputs = [processed["pixel_values"].to(options.device), layout.to(options.device)]
    exact = features_of(encode(model, inputs))
    for tensor in model.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.bfloat16()
    rounded = features_of(encode(model, inputs))
    theirs = time_transformers(model, inputs, options.repeats)

    pixels, features = folder / "pixels", folder / "features"
    pixels.write_bytes(picture.permute(1, 2, 0).numpy().tobytes())
    command = [options.program, folder, options.device, case.side, pixels, features, options.repeats]
    ours = float(subprocess.check_output([str(word) for word in command]))
    found = torch.frombuffer(bytearray(features.read_bytes()), dtype=torch.float32).view_as(exact)
    errors, noise = ((x - exact).norm(dim=1) / exact.norm(dim=1) for x in (found, rounded))
    passed = bool(errors.median() <= noise.median() and errors.max() <= noise.max())
    print(
        f"{'PASS' if passed else 'FAIL'} {name:<21} {len(exact):>4} tokens  "
        f"median error {errors.median():.4f}/{noise.median():.4f}  "
        f"largest {errors.max():.4f}/{noise.max():.4f}  "
        f"{ours:.1f} ms against {theirs:.1f}: {theirs / ours:.2f} times as fast",
        flush=True,
    )
    return passed


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bin/encode_picture")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tower", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    passed = True
    for name in options.tower:
        with tempfile.TemporaryDirectory() as folder:
            passed &= compare(name, options, Path(folder))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
