"""AWQ, GPTQ, FP8, compressed-tensors and ModelOpt, as their packers' releases and options vary them."""

import json
import shutil

import numpy as np
import pytest
from ingot_command import FIXTURES, ROOT, error, output

PACKED = ROOT / "tests/packed"
ASK = ["--raw", "Iron is", "--max-tokens", 3, "--temperature", 0, "--logprobs", 3, "--device", "cpu"]
QUERY = "model.layers.0.self_attn.q_proj"


def read_tensors(file):
    """By name: the type, the shape and the bytes."""
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (entry["dtype"], entry["shape"], data[start:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def changed(folder, name, settings=None, tensors=None, parent=PACKED):
    """A copy. `tensors` gives changes to the stored ones. What is given as None is left out."""
    model = shutil.copytree(parent / name, folder / name)
    config = json.loads((model / "config.json").read_text())
    config["quantization_config"] = (
        None if settings is False else config.get("quantization_config", {}) | (settings or {})
    )
    (model / "config.json").write_text(json.dumps(config))
    stored = read_tensors(model / "model.safetensors")
    header, values = {}, b""
    for key, tensor in (stored | (tensors(stored) if tensors else {})).items():
        if tensor is not None:
            offsets = [len(values), len(values) + len(tensor[2])]
            header[key] = {"dtype": tensor[0], "shape": tensor[1], "data_offsets": offsets}
            values += tensor[2]
    text = json.dumps(header).encode()
    (model / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + values)
    return model


def filled(name, value, kind):
    def change(stored):
        dtype, shape, _ = stored[name]
        return {name: (dtype, shape, np.full(shape, value, kind).tobytes())}

    return change


def with_cache_scales(_):
    one = ("F32", [], np.float32(1).tobytes())
    return {"model.layers.0.self_attn.k_scale": one, "model.layers.0.self_attn.v_proj.v_scale": one}


def without_order(stored):
    return {name: None for name in stored if name.endswith(".g_idx")}


def with_true_zeros(stored):
    """Symmetric ones lie in the middle of the range."""
    middles = {2: b"\xaa", 3: b"\x24\x49\x92", 4: b"\x88", 8: b"\x80"}
    zeros = {}
    for name, (dtype, shape, data) in stored.items():
        if name.endswith(".qzeros"):
            middle = middles[shape[1] * 32 // stored[name.replace("qzeros", "scales")][1][1]]
            zeros[name] = (dtype, shape, middle * (len(data) // len(middle)))
    return zeros


@pytest.mark.parametrize(
    ("name", "settings", "tensors"),
    [
        ("awq", {"quant_method": "AWQ", "version": "GEMM"}, None),
        ("gptq", {"checkpoint_format": "gptq_v2"}, with_true_zeros),
        ("gptq", {"desc_act": True, "static_groups": True}, None),
        ("gptq", None, without_order),
        ("compressed_tensors", {"sparsity_config": {"format": "dense"}}, with_cache_scales),
        ("modelopt", {"quant_method": None}, with_cache_scales),
        ("modelopt", False, None),
    ],
)
def test_another_spelling_of_the_same_weights_gives_the_same_logprobs(tmp_path, name, settings, tensors):
    assert output("run", changed(tmp_path, name, settings, tensors), *ASK) == output(
        "run", PACKED / name, *ASK
    )


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("awq", "version", "gemv"),
        ("awq", "bits", 3),
        ("awq", "backend", "llm-awq"),
        ("awq", "quant_method", "bitsandbytes"),
        ("gptq", "checkpoint_format", "marlin"),
        ("gptq", "rotation", "hadamard"),
        ("compressed_tensors", "format", "marlin-24"),
        ("compressed_tensors", "transform_config", {"config_groups": {"R1": {}}}),
        ("compressed_tensors", "sparsity_config", {"format": "sparse-24-bitmask"}),
        ("modelopt", "quant_algo", "NVFP4_AWQ"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_its_key(tmp_path, name, key, value):
    assert f"quantization_config.{key}" in error("run", changed(tmp_path, name, {key: value}), *ASK)


@pytest.mark.parametrize(
    ("name", "settings", "tensors", "words"),
    [
        ("awq", False, None, "no quantization_config"),
        ("awq", None, lambda _: {f"{QUERY}.qzeros": None}, f"{QUERY}.qzeros is missing"),
        (
            "awq",
            None,
            lambda _: {f"{QUERY}.scales": ("F16", [0, 1], b"")},
            f"{QUERY}.scales has shape [0, 1]",
        ),
        ("awq", {"quant_method": "gptq"}, None, ".qweight has shape"),
        ("gptq", None, filled("model.layers.0.mlp.up_proj.bias", 1, np.float16), "up_proj.bias has no place"),
        ("gptq_desc_act", {"desc_act": False}, None, "g_idx reorders the inputs"),
        (
            "gptq_desc_act",
            None,
            filled(f"{QUERY}.g_idx", 99, np.int32),
            f"{QUERY}.g_idx names a group outside",
        ),
        ("modelopt", None, filled(f"{QUERY}.weight_scale", np.nan, np.float32), f"{QUERY}.weight holds NaN"),
        ("modelopt", None, lambda _: {f"{QUERY}.weight_scale": ("U8", [7, 3], bytes(21))}, "gives no blocks"),
        ("modelopt", None, lambda _: {f"{QUERY}.pre_quant_scale": ("U8", [1], b"\0")}, "has no place"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_its_name(tmp_path, name, settings, tensors, words):
    assert words in error("run", changed(tmp_path, name, settings, tensors), *ASK)


def test_inspect_shows_how_each_format_runs():
    def formats(name):
        return {
            group["format"] for group in json.loads(output("inspect", PACKED / name, "--json"))["weights"]
        }

    assert formats("awq") == {"bf16", "AWQ as affine 4-bit, groups of 64"}
    assert formats("modelopt") == {
        "bf16",
        "FP8 as affine 8-bit, groups of 32",
        "NVFP4 as nvfp4",
    }


def test_packed_weights_are_not_quantized_again_or_made_up(tmp_path):
    assert "already quantized, to AWQ" in error("quantize", PACKED / "awq", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert "already quantized" in error("run", PACKED / "fp8", *ASK, "--quantize", "int4")
    assert "quantization_config" in error("bench", PACKED / "awq", "--random-weights")


def test_the_fp8_shards_of_a_table_of_ngrams_share_a_scale(tmp_path):
    def tables(stored, fp8):
        changes = {}
        for name, (_, shape, _) in stored.items():
            if ".shard_" not in name:
                continue
            sign, exponent, fraction = np.random.default_rng(0).integers([0, 1, 0], [2, 15, 8], [*shape, 3]).T
            codes = sign << 7 | exponent << 3 | fraction
            values = (1 - 2 * sign) * 2.0 ** (exponent - 7) * (1 + fraction / 8) * 3 / 256
            stored_as = ("F8_E4M3", codes.astype(np.uint8)) if fp8 else ("F32", values.astype(np.float32))
            changes[name] = (stored_as[0], shape, stored_as[1].tobytes())
            if fp8:
                changes[name.partition("shard_")[0] + "weight_scale"] = (
                    "F32",
                    [1],
                    np.float32(3 / 256).tobytes(),
                )
        return changes

    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    packed = changed(tmp_path / "a", "qwen4_moe", settings, lambda stored: tables(stored, True), FIXTURES)
    floats = changed(tmp_path / "b", "qwen4_moe", False, lambda stored: tables(stored, False), FIXTURES)
    assert (
        output("run", packed, *ASK)
        == output("run", floats, *ASK)
        != output("run", FIXTURES / "qwen4_moe", *ASK)
    )
