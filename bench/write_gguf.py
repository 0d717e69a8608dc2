"""Write a Qwen3 shape as a GGUF file with random weights, which is all that llama-bench needs."""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from made_up_qwen3 import module_shapes

Kind = gguf.GGMLQuantizationType

# The f16 factors at the start of each block, chosen for weights of a plausible size.
BLOCK_FACTORS = {Kind.Q4_K: [1e-4, 7.5e-4], Kind.Q8_0: [3e-4]}


def matrix_bytes(
    rng: np.random.Generator, shape: tuple[int, ...], kind: gguf.GGMLQuantizationType
) -> np.ndarray:
    if kind == Kind.BF16:
        # A random sign and mantissa under one exponent.
        return (rng.integers(0, 1 << 16, shape, np.uint16) & 0x807F | 0x3C80).view(np.uint8)
    block_columns, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (math.prod(shape) // block_columns, block_bytes), np.uint8)
    factors = np.array(BLOCK_FACTORS[kind], np.float16).view(np.uint8)
    blocks[:, : len(factors)] = factors
    return blocks.reshape(shape[0], -1)


def write_gguf(config: dict[str, Any], kind_name: str, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_tokenizer_model("none")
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
    ):
        add(config[key])
    kind = Kind[kind_name]
    rng = np.random.default_rng(0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    for module, shape in module_shapes(config):
        name = names[module]
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            writer.add_tensor(f"{name}.weight", matrix_bytes(rng, shape, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
