"""Random checkpoints of published shapes, with weights drawn as those of the test fixtures are."""

import copy
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "scripts/fixtures"))

import oracle  # noqa: E402
from assets import Json, write_json  # noqa: E402
from initialise import Initialiser, Tensors, expert_counts  # noqa: E402
from weights import published_form  # noqa: E402

__all__ = ["cut_config", "oracle", "write_checkpoint"]


def cut_config(config: Json, layers: int | None) -> Json:
    """Unless `layers` is given, a large model keeps the fewest that include each of its kinds."""
    shares = bool(config.get("num_kv_shared_layers"))
    if "hybrid_override_pattern" in config:  # Each of its layers has only one part.
        layers = layers or 3
        config = config | {"hybrid_override_pattern": ("ME*" * layers)[:layers]}
    if "num_dense_layers" in config:
        config = config | {"num_dense_layers": 1}
    if "ple_layer_ids" in config:  # A table that fits in memory, in the first layer that can have one.
        first = 1 + (layers or 2) % 2
        config = config | {"ple_layer_ids": [first], "ngram_vocab_size_base": 20_000}
    if layers is None:
        is_plain = "layer_types" not in config and not expert_counts(config)[0]
        layers = config["num_hidden_layers"] if is_plain else 4 if shares else 2
    cut = {"tie_word_embeddings": False} | config | {"num_hidden_layers": layers}
    if "layer_types" in config:  # The two kinds in turn, ending in full attention.
        kinds = [config["layer_types"][0], "full_attention"]
        cut["layer_types"] = (kinds * layers)[-layers:]
    if shares:
        cut["num_kv_shared_layers"] = max(0, layers - 2)
    return cut


def write_checkpoint(folder: Path, config: Json, seed: int) -> Any:
    """Gives the model in float32 with the very values that were stored, on the GPU if there is one."""
    settings = {key: value for key, value in copy.deepcopy(config).items() if key != "quantization_config"}
    model_class = getattr(transformers, config["architectures"][0])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    stored: Tensors = {}
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            model_class.config_class.from_dict(settings),
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
        )
        initialiser = Initialiser(config, seed, device)
        for name, tensor in model.state_dict().items():
            if name == "lm_head.weight" and config["tie_word_embeddings"]:
                continue
            if not tensor.is_floating_point():  # It follows from the config.
                stored[name] = tensor.cpu()
                continue
            value = initialiser.tensor(name, tuple(tensor.shape))
            parts = published_form(config, name, value)
            is_packed = f"{name}_blocks" in parts
            tensor.copy_(convert_moe_packed_tensors(*parts.values()) if is_packed else value.bfloat16())
            stored |= {key: part.contiguous().cpu() for key, part in parts.items()}
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
    write_json(folder / "config.json", config)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(ROOT / "tests/fixtures/qwen3" / name, folder)
    return model.eval()
