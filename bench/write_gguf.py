"""Write a Qwen3 shape as a GGUF file with random weights and a tokenizer of bytes."""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from made_up_qwen3 import module_shapes

Kind = gguf.GGMLQuantizationType

# Where each block has its f16 factors, and values that give weights of a plausible size.
BLOCK_FACTORS = {Kind.Q4_K: (0, [1e-4, 7.5e-4]), Kind.Q6_K: (208, [2e-5]), Kind.Q8_0: (0, [3e-4])}


def matrix_bytes(
    rng: np.random.Generator, shape: tuple[int, ...], kind: gguf.GGMLQuantizationType
) -> np.ndarray:
    if kind == Kind.BF16:
        # A random sign and mantissa under one exponent.
        return (rng.integers(0, 1 << 16, shape, np.uint16) & 0x807F | 0x3C80).view(np.uint8)
    block_columns, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (math.prod(shape) // block_columns, block_bytes), np.uint8)
    at, factors = BLOCK_FACTORS[kind]
    blocks[:, at : at + 2 * len(factors)] = np.array(factors, np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def kind_in_q4_k_m(module: str, layers: int) -> gguf.GGMLQuantizationType:
    """llama-quantize gives 6 bits to a tied table, and to V and down in half of the layers."""
    if not module.endswith(("v_proj", "down_proj")):
        return Kind.Q6_K if module.endswith("embed_tokens") else Kind.Q4_K
    layer = int(module.split(".")[2])
    is_inner = layers // 8 <= layer < 7 * layers // 8
    return Kind.Q4_K if is_inner and (layer - layers // 8) % 3 != 2 else Kind.Q6_K


def add_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *byte_tokens, *(f"t{i}" for i in range(size - 259))])
    writer.add_token_scores([0.0] * size)
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * (size - 259)]
    )


def write_gguf(config: dict[str, Any], kind_name: str, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "qwen3")
    add_tokenizer(writer, config["vocab_size"])
    for add, key in (
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_key_length, "head_dim"),
        (writer.add_value_length, "head_dim"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])
    rng = np.random.default_rng(0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    for module, shape in module_shapes(config):
        name = names[module]
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            is_mixed = kind_name == "Q4_K_M"
            kind = kind_in_q4_k_m(module, config["num_hidden_layers"]) if is_mixed else Kind[kind_name]
            writer.add_tensor(f"{name}.weight", matrix_bytes(rng, shape, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
