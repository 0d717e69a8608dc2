"""Conversions with the flaws that mlx-lm or mlx-vlm pass over give what the clean ones give."""

import json
import shutil

import pytest
from ingot_command import FIXTURES, output


def logprobs(model):
    return output("run", model, "--raw", "Iron is", "--max-tokens", 3, "--temperature", 0, "--logprobs", 3)


def without_overrides(settings):
    return {key: value for key, value in settings.items() if not isinstance(value, dict)}


def without_nest(settings):
    return {key.removeprefix("language_model."): value for key, value in settings.items()}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("mlx_qwen3_mixed_3_6", without_overrides),
        ("mlx_gpt_oss_mxfp4", without_overrides),
        ("mlx_qwen3_moe_nvfp4", without_overrides),
        ("mlx_qwen3_next_mxfp8", without_overrides),
        ("mlx_qwen3_moe_nvfp4", lambda _: {"bits": 4, "group_size": 64}),
        ("mlx_gemma4_moe_4bit", without_nest),
        ("mlx_qwen3_5_moe_4bit", without_nest),
    ],
)
def test_overrides_may_be_absent_or_keyed_as_without_a_tower(tmp_path, name, change):
    model = shutil.copytree(FIXTURES / name, tmp_path / name)
    config = json.loads((model / "config.json").read_text())
    settings = change(config["quantization"])
    assert settings != config["quantization"]
    config |= {"quantization": settings, "quantization_config": settings}
    (model / "config.json").write_text(json.dumps(config))
    assert logprobs(model) == logprobs(FIXTURES / name)


def test_an_index_may_have_the_tensors_of_the_original(tmp_path):
    original = FIXTURES / "mlx_qwen3_5_moe_4bit"
    model = shutil.copytree(original, tmp_path / "model")
    shards = dict.fromkeys(["model.language_model.norm.weight", "mtp.fc.weight"], "model.safetensors")
    shards["model.visual.pos_embed.weight"] = "model-vision.safetensors"
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert logprobs(model) == logprobs(original)
