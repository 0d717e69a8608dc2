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

# transformers' default sizes, with one table of n-grams, which takes 82 GB.
QWEN4 = QWEN3_6_35B | {
    "architectures": ["Qwen4MoeForCausalLM"],
    "model_type": "qwen4_moe_text",
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "hc_count": 4,
    "hc_lowrank": 320,
    "indexer_n_heads": 4,
    "indexer_head_dim": 256,
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ngram_vocab_size_base": 20_000_000,
    "split_ngram_parts": 512,
    "eos_token_id": 248044,
}

GLM_4_7_FLASH = {
    "architectures": ["Glm4MoeLiteForCausalLM"],
    "model_type": "glm4_moe_lite",
    "hidden_size": 2048,
    "intermediate_size": 10240,
    "num_hidden_layers": 47,
    "first_k_dense_replace": 1,
    "num_attention_heads": 20,
    "num_key_value_heads": 20,
    "q_lora_rank": 768,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 256,
    "n_routed_experts": 64,
    "n_shared_experts": 1,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1536,
    "routed_scaling_factor": 1.8,
    "vocab_size": 154880,
    "max_position_embeddings": 202752,
    "rope_theta": 1000000,
    "rms_norm_eps": 1e-5,
}

LFM2_8B = {
    "architectures": ["Lfm2MoeForCausalLM"],
    "model_type": "lfm2_moe",
    "hidden_size": 2048,
    "intermediate_size": 7168,
    "num_hidden_layers": 24,
    "layer_types": ["full_attention" if i in (2, 6, 10, 14, 18, 21) else "conv" for i in range(24)],
    "num_dense_layers": 2,
    "conv_L_cache": 3,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1792,
    "vocab_size": 65536,
    "tie_word_embeddings": True,
    "max_position_embeddings": 128000,
    "rope_theta": 1000000,
    "norm_eps": 1e-5,
}

NEMOTRON_3_NANO = {
    "architectures": ["NemotronHForCausalLM"],
    "model_type": "nemotron_h",
    "hidden_size": 2688,
    "intermediate_size": 1856,
    "num_hidden_layers": 52,
    "hybrid_override_pattern": "MEMEM*E" * 5 + "MEMEMEM*E" + "ME" * 4,
    "mamba_num_heads": 64,
    "mamba_head_dim": 64,
    "ssm_state_size": 128,
    "n_groups": 8,
    "conv_kernel": 4,
    "num_attention_heads": 32,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "n_routed_experts": 128,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712,
    "routed_scaling_factor": 2.5,
    "vocab_size": 131072,
    "max_position_embeddings": 262144,
    "layer_norm_epsilon": 1e-5,
}

SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3-0.6B": qwen3(hidden=1024, inner=3072, layers=28, heads=16),
    "Qwen3-4B": qwen3(hidden=2560, inner=9728, layers=36, heads=32),
    "Qwen3-30B-A3B": QWEN3_30B,
    "Qwen3.6-35B-A3B": QWEN3_6_35B,
    "Qwen4": QWEN4,
    "gpt-oss-20b": GPT_OSS_20B,
    "gemma-4-26B-A4B": GEMMA_4_26B,
    "gemma-4-E2B": GEMMA_4_E2B,
    "GLM-4.7-Flash": GLM_4_7_FLASH,
    "LFM2-8B-A1B": LFM2_8B,
    "Nemotron-3-Nano": NEMOTRON_3_NANO,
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
