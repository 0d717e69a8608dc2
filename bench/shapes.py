#!/usr/bin/env python3
"""Write the config.json of a published model's shape, for `ingot bench --random-weights`."""

import argparse
import json
from pathlib import Path
from typing import Any


def qwen3(hidden: int, inner: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "hidden_act": "silu",
        "vocab_size": 151936,
        "tie_word_embeddings": True,
        "max_position_embeddings": 40960,
        "rope_theta": 1000000,
        "rms_norm_eps": 1e-6,
        "torch_dtype": "bfloat16",
    }


def every(interval: int, other: str, layers: int) -> list[str]:
    """Layer types, with full attention at every `interval`."""
    return [other if (i + 1) % interval else "full_attention" for i in range(layers)]


QWEN3_30B = qwen3(hidden=2048, inner=6144, layers=48, heads=32) | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "tie_word_embeddings": False,
}

GPT_OSS_20B = {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 24,
    "layer_types": every(2, "sliding_attention", 24),
    "sliding_window": 128,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "vocab_size": 201088,
    "max_position_embeddings": 131072,
    "rope_theta": 150000,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "truncate": False,
    },
    "rms_norm_eps": 1e-5,
    "quantization_config": {"quant_method": "mxfp4"},
}


def gemma4(hidden: int, inner: int, layers: int, interval: int) -> dict[str, Any]:
    return {
        "architectures": ["Gemma4ForCausalLM"],
        "model_type": "gemma4_text",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "layer_types": every(interval, "sliding_attention", layers),
        "head_dim": 256,
        "global_head_dim": 512,
        "vocab_size": 262144,
        "final_logit_softcapping": 30.0,
        "tie_word_embeddings": True,
    }


GEMMA_4_26B = gemma4(hidden=2816, inner=2112, layers=30, interval=6) | {
    "sliding_window": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "attention_k_eq_v": True,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
    "hidden_size_per_layer_input": 0,
    "max_position_embeddings": 262144,
}

GEMMA_4_E2B = gemma4(hidden=1536, inner=6144, layers=35, interval=5) | {
    "sliding_window": 512,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "num_kv_shared_layers": 20,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262144,
    "max_position_embeddings": 131072,
}

QWEN3_6_35B = {
    "architectures": ["Qwen3_5MoeForCausalLM"],
    "model_type": "qwen3_5_moe_text",
    "hidden_size": 2048,
    "num_hidden_layers": 40,
    "layer_types": every(4, "linear_attention", 40),
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_num_value_heads": 32,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
    "vocab_size": 248320,
    "max_position_embeddings": 262144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25},
}

SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3-0.6B": qwen3(hidden=1024, inner=3072, layers=28, heads=16),
    "Qwen3-4B": qwen3(hidden=2560, inner=9728, layers=36, heads=32),
    "Qwen3-30B-A3B": QWEN3_30B,
    "Qwen3.6-35B-A3B": QWEN3_6_35B,
    "gpt-oss-20b": GPT_OSS_20B,
    "gemma-4-26B-A4B": GEMMA_4_26B,
    "gemma-4-E2B": GEMMA_4_E2B,
}
# Small enough for MLX's CPU kernels.
SMALL_SHAPE = {
    **qwen3(hidden=256, inner=768, layers=4, heads=4),
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 4096,
}


def write_config(shape: str, path: Path) -> Path:
    path.write_text(json.dumps(SHAPES[shape], indent=2) + "\n")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path, help="the file to write")
    args = parser.parse_args()
    write_config(args.shape, args.out)


if __name__ == "__main__":
    main()
