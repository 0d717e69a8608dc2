"""GGUF files as they arrive: under any name, in parts, damaged, or with what ingot lacks."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
from gguf import GGMLQuantizationType as Type
from ingot_command import MODEL, ROOT, error, ingot, output

FOLDER = ROOT / "tests/gguf/qwen3"
FILE = FOLDER / "model.gguf"
PARTS = ROOT / "tests/gguf/llama_every_type"
GGML_TYPES = ROOT / "tests/gguf/llama_ggml_types"
QWEN4 = ROOT / "tests/gguf/qwen4_exp/model.gguf"
ASK = ["Name a metal.", "--max-tokens", 20, "--device", "cpu"]


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path


def changed(folder, keys=None, tensors=None, source=FILE):
    """A copy, by the gguf library. A key or a tensor that is given as None is left out."""
    reader = gguf.GGUFReader(source)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    values = {key: field.contents() for key, field in fields.items()} | (keys or {})
    writer = gguf.GGUFWriter(folder / "changed.gguf", values.pop("general.architecture"))
    for key, value in values.items():
        if value is not None:
            item_type = gguf.GGUFValueType.UINT64 if key.endswith("multipliers") else None
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value), item_type)
    stored = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    for name, tensor in (stored | (tensors or {})).items():
        if tensor is not None:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    return finish(writer)


def tokens_of(model, text, *options):
    return json.loads(output("tokenize", model, *options, stdin=text.encode()))


@pytest.fixture(scope="module")
def answer():
    return output("run", FILE, *ASK)


def test_a_file_is_known_by_its_first_bytes(tmp_path, answer):
    blob = shutil.copy(FILE, tmp_path / "sha256-0123abcd")
    assert output("run", blob, *ASK) == answer


def test_a_folder_may_hold_other_files_beside_its_model(tmp_path, answer):
    shutil.copy(FILE, tmp_path / "tiny Q4_1.gguf")
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    (tmp_path / "._tiny Q4_1.gguf").write_bytes(b"\0\5\26\7")
    (tmp_path / "imatrix.gguf").write_bytes(b"GGUF")
    assert output("run", tmp_path, *ASK) == answer
    shutil.copy(FILE, tmp_path / "tiny Q8_0.gguf")
    assert "holds 2 GGUF models: name one file" in error("run", tmp_path, *ASK)


@pytest.mark.parametrize("name", ["sha256-1f", "tiny.GGUF", "Q4_1/tiny-Q4_1.gguf"])
def test_a_folder_without_a_model_by_name_points_to_the_file(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    shutil.copy(FILE, tmp_path / name)
    assert f"name the file itself, such as {tmp_path / name}" in error("run", tmp_path, *ASK)


def test_a_split_model_is_named_by_its_first_part(tmp_path):
    first, second = sorted(PARTS.glob("*.gguf"))
    assert output("run", first, *ASK) == output("run", PARTS, *ASK)
    assert f"name the first, {first.name}" in error("run", second, *ASK)
    assert second.name in error("run", shutil.copy(first, tmp_path), *ASK)
    assert "is one of 2 parts" in error("run", shutil.copy(first, tmp_path / "renamed.gguf"), *ASK)


def test_the_tokenizer_and_the_template_are_those_of_the_original():
    text = "It's 1234 café  water,\r\n\n\t日本語 🙂<|im_end|> <|im_start"
    assert tokens_of(FILE, text) == tokens_of(MODEL, text)
    chat = json.dumps({"messages": [{"role": "user", "content": "Hi <|im_end|>"}]}).encode()
    request = ["--request", "-"]
    assert output("prompt", FILE, *request, stdin=chat) == output("prompt", MODEL, *request, stdin=chat)


def test_sentencepiece_scores_give_its_own_ids(tmp_path):
    lines = (ROOT / "docs/architecture.md").read_text("utf-8").splitlines()
    model = io.BytesIO()
    options = {
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=900,
        minloglevel=2,
        **options,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(pieces.vocab_size())
    writer = gguf.GGUFWriter(tmp_path / "pieces.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([pieces.id_to_piece(i) for i in ids])
    writer.add_token_scores([pieces.get_score(i) for i in ids])
    kinds = {pieces.is_unknown: 2, pieces.is_control: 3, pieces.is_byte: 6}
    writer.add_token_types([next((kind for has, kind in kinds.items() if has(i)), 1) for i in ids])
    file = finish(writer)
    for text in [(ROOT / "README.md").read_text("utf-8"), "  two   spaces\n日本語 🙂"]:
        assert tokens_of(file, text) == pieces.encode(text, add_bos=True)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-2", ["McCoy", "'s", "Ġ12345", "/", "Ċ"]),
        ("smollm", ["McCoy", "'s", "Ġ", *"12345", "/", "Ċ"]),
        ("llama-bpe", ["McCoy", "'s", "Ġ", "123", "45", "/Ċ"]),
        ("qwen2", ["McCoy", "'s", "Ġ", *"12345", "/Ċ"]),
        ("qwen35", ["McCoy", "'s", "Ġ", *"12345", "/Ċ"]),
        ("tekken", ["Mc", "Coy", "'s", "Ġ", *"12345", "/Ċ"]),
        ("gpt-4o", ["Mc", "Coy's", "Ġ", "123", "45", "/Ċ"]),
    ],
)
def test_each_pre_tokenizer_splits_as_its_models_do(tmp_path, name, words):
    """Every run of the text is a token, so each word becomes one."""
    text = "McCoy'sĠ12345/Ċ"
    runs = sorted({text[i:j] for j in range(len(text) + 1) for i in range(j)})
    writer = gguf.GGUFWriter(tmp_path / "runs.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(runs)
    writer.add_token_merges([f"{run[:cut]} {run[cut:]}" for run in runs for cut in range(1, len(run))])
    assert [runs[token] for token in tokens_of(finish(writer), "McCoy's 12345/\n", "--no-special")] == words


def test_sampling_defaults_and_end_tokens_come_from_the_metadata(tmp_path, answer):
    hot = changed(tmp_path, {"general.sampling.temp": 50.0})
    assert output("run", hot, *ASK, "--seed", 1) == output(
        "run", FILE, *ASK, "--seed", 1, "--temperature", 50
    )
    assert output("run", hot, *ASK, "--seed", 1) != answer
    # The file names <|im_end|> alone.
    [end] = tokens_of(FILE, "<|endoftext|>")
    result = ingot("run", FILE, *ASK, "--logit-bias", f"{end}=100")
    assert result.returncode == 0 and not result.stdout.strip() and b"max-tokens" not in result.stderr


def test_inspect_shows_how_each_type_runs():
    formats = [group["format"] for group in json.loads(output("inspect", PARTS, "--json"))["weights"]]
    assert "Q4_K as affine 4-bit, groups of 32" in formats
    assert "Q6_K as centred 6-bit, groups of 16" in formats


def test_inspect_shows_that_what_ggml_unpacks_is_widened():
    result = ingot("inspect", GGML_TYPES, "--json")
    if b"needs libggml-base" in result.stderr and "ggml" not in os.environ.get("INGOT_REQUIRE", ""):
        pytest.skip("no libggml-base")
    assert result.returncode == 0, result.stderr
    formats = {group["format"] for group in json.loads(result.stdout)["weights"]}
    for name in ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0"]:
        assert f"{name} as affine 8-bit, groups of 32" in formats


def test_without_ggml_only_its_types_are_refused(hidden_ggml, answer):
    env = os.environ | {"LD_LIBRARY_PATH": str(hidden_ggml)}
    line = error("run", GGML_TYPES, *ASK, env=env)
    assert "tensor blk.0.attn_k.weight has type IQ1_M, which needs libggml-base: install apt's" in line
    assert str(hidden_ggml) in line  # The loader's reason.
    assert output("run", FILE, *ASK, env=env) == answer


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("dequantize_row_q4_0", "which the installed libggml-base lacks: install a later release"),
        ("dequantize_row_iq1_m", "with 256 values in 56 bytes, but the installed libggml-base has 64 in 16"),
    ],
)
def test_a_ggml_that_does_not_suit_is_refused(hidden_ggml, function, words):
    source = f"""
        void* ggml_init(void) {{ return 0; }}
        void ggml_free(void) {{}}
        long ggml_blck_size(int type) {{ return 64; }}
        long ggml_type_size(int type) {{ return 16; }}
        void {function}(void) {{}}
    """
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", hidden_ggml / "libggml-base.so.0"]
    subprocess.run(build, input=source, text=True, check=True)
    env = os.environ | {"LD_LIBRARY_PATH": str(hidden_ggml)}
    assert f"has type IQ1_M, {words}" in error("run", GGML_TYPES, *ASK, env=env)


def test_floats_can_be_quantized_as_they_load_but_not_written(tmp_path):
    floats = ROOT / "tests/gguf/llama_f16"
    assert "affine 4-bit" in output("inspect", floats, "--quantize", "int4")
    assert "start from the safetensors" in error("quantize", floats, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("size", "words"),
    [
        (10, "truncated"),
        (3000, "tokenizer.ggml.tokens: the file is truncated"),
        (-100, ".weight: the file is truncated"),
    ],
)
def test_a_truncated_file_names_where_it_ends(tmp_path, size, words):
    (tmp_path / "cut.gguf").write_bytes(FILE.read_bytes()[:size])
    assert words in error("run", tmp_path / "cut.gguf", *ASK)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"GGUF\1\0\0\0", "version 1"),
        (b"GGUF\0\0\0\3", "big-endian"),
        (b"GGUF\3\0\0\0" + b"\xff" * 8, "tensors, but the limit is 65536"),
        (b"<!DOCTYPE html>", "does not start as a GGUF file does"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_start_is_named(tmp_path, start, words):
    (tmp_path / "bad.gguf").write_bytes(start + FILE.read_bytes()[len(start) :])
    assert words in error("run", tmp_path / "bad.gguf", *ASK)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", "mamba"),
        ("qwen3.block_count", None),
        ("qwen3.embedding_length", "wide"),
        ("qwen3.attention.causal", False),
        ("qwen3.attention.value_length", 8),
        ("qwen3.logit_scale", 0.5),
        ("qwen3.rope.scaling.type", "longrope"),
        ("general.sampling.mirostat", 2),
        ("tokenizer.ggml.model", "t5"),
        ("tokenizer.ggml.pre", "viking"),
        ("tokenizer.ggml.merges", None),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_its_key(tmp_path, key, value):
    assert key in error("run", changed(tmp_path, {key: value}), *ASK)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("blk.1.ffn_up.weight", None, "is missing"),
        ("blk.1.ffn_up.weight", (np.zeros((3, 32), np.float32), Type.F32), "has shape [3, 32]"),
        ("blk.1.ffn_up.weight", (np.zeros((3, 292), np.uint8), Type.Q8_K), "has type Q8_K, but"),
        ("blk.0.ffn_up.scale", (np.zeros(1, np.float32), Type.F32), "has no place"),
        ("blk.7.ffn_up.weight", (np.zeros(1, np.float32), Type.F32), "has no place"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_its_name(tmp_path, name, tensor, words):
    assert f"{name} {words}" in error("run", changed(tmp_path, tensors={name: tensor}), *ASK)


@pytest.mark.parametrize("name", ["llama_f16", "qwen2", "qwen3_next", "gemma4_moe"])
def test_fused_attention_gives_the_same_logprobs(tmp_path, name):
    """The converter's --fuse-qkv puts the three one below the other, in the layers that have them all."""
    source = ROOT / "tests/gguf" / name / "model.gguf"
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(source).tensors}
    tensors = {}
    for values in [key for key in stored if ".attn_v." in key]:
        parts = [values.replace("attn_v", f"attn_{letter}") for letter in "qkv"]
        fused = np.concatenate([stored[part].data for part in parts])
        tensors |= dict.fromkeys(parts) | {
            values.replace("attn_v", "attn_qkv"): (fused, stored[values].tensor_type)
        }
    assert tensors
    ask = [*ASK, "--logprobs", 3]
    assert output("run", changed(tmp_path, tensors=tensors, source=source), *ask) == output(
        "run", source, *ask
    )


def changed_qwen4(folder, keys=None, tensors=None):
    return changed(folder, {f"qwen4exp.{key}": value for key, value in (keys or {}).items()}, tensors, QWEN4)


def test_qwen4s_gates_may_be_apart_and_its_indexer_of_two_types(tmp_path):
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(QWEN4).tensors}
    tensors = {}
    for name in [name for name in stored if "down_inject" in name]:
        data, kind = stored[name].data, stored[name].tensor_type
        down, inject = (name.replace("down_inject", part) for part in ("down", "inject"))
        tensors |= {name: None, down: (data[:-3], kind), inject: (data[-3:], kind)}
    assert tensors
    ask = [*ASK, "--logprobs", 3]
    assert output("run", changed_qwen4(tmp_path, tensors=tensors), *ask) == output("run", QWEN4, *ask)

    keys = stored["blk.2.indexer.k_proj.weight"]
    floats = {keys.name: (gguf.dequantize(keys.data, keys.tensor_type), Type.F32)}
    assert keys.tensor_type != Type.F32
    assert output("run", changed_qwen4(tmp_path, tensors=floats), *ASK) == output("run", QWEN4, *ASK)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("ple.layers", [0, 1], "only one layer"),
        ("ple.layers", [2], "is no linear_attention layer"),
        ("ple.layer_multipliers", [3, 5], "must have 3 numbers"),
        ("ple.layer_multipliers", [3, 5, 1 << 62], "must have 3 numbers"),
        ("ple.head_vocab_sizes", [53, 59, 61, 66], "ngram_heads_vocab_sizes"),
        ("ple.head_offsets", [0, 53, 112, 500], "ngram_heads_offsets"),
        ("ple.eos_token_id", 512, "eos_token_id"),
        ("attention.compress_ratios", [0, 8, 4], "must have the same one"),
        ("attention.compress_ratios", [0, 0, 0], "above 0"),
        ("hyper_connection.count", None, "hyper_connection.count"),
        ("hyper_connection.sinkhorn_iterations", 20, "that setting is not supported"),
    ],
)
def test_qwen4s_settings_are_refused_by_name(tmp_path, key, value, words):
    assert words in error("run", changed_qwen4(tmp_path, {key: value}), *ASK)


def test_keys_of_publishers_and_settings_that_are_off_change_nothing(tmp_path, answer):
    keys = {"someone.quantized_by": "a\0b", "qwen3.attention.clamp_kqv": 0.0, "general.tags": ["x"] * 5000}
    assert output("run", changed(tmp_path, keys), *ASK) == answer


def test_the_tower_is_the_mmproj_file_that_suits_the_model(tmp_path):
    seeing = ROOT / "tests/gguf/qwen3_vl"
    model = shutil.copy(seeing / "model.gguf", tmp_path)
    image = ["--image", next(seeing.glob("*.png"))]
    assert "mmproj file beside it" in error("run", model, *ASK, *image)

    shutil.copy(ROOT / "tests/gguf/gemma4_vision/mmproj-model.gguf", tmp_path / "mmproj-a.gguf")
    assert "this model needs qwen3vl_merger" in error("run", model, *ASK, *image)
    own = seeing / "mmproj-model.gguf"
    (tmp_path / "mmproj-b.gguf").write_bytes(own.read_bytes()[:-100])
    assert "mmproj-b.gguf" in error("run", model, *ASK, *image)
    assert output("run", model, *ASK) == output("run", seeing, *ASK)

    for name in ["one", "another"]:
        changed(tmp_path, {"general.name": name}, source=own).rename(tmp_path / f"mmproj-{name}.gguf")
    assert "several other models" in error("run", model, *ASK, *image)
    shutil.copy(own, tmp_path / "z.mmproj.gguf")
    assert output("run", model, *ASK, *image) == output("run", seeing, *ASK, *image)
    assert "holds only a vision tower" in error("run", own, *ASK)


@pytest.mark.parametrize("name", ["gemma3_vision", "idefics3"])
def test_an_early_siglip_file_has_its_two_mlp_names_swapped(tmp_path: Path, name: str) -> None:
    seeing = ROOT / "tests/gguf" / name
    model = shutil.copy(seeing / "model.gguf", tmp_path)
    tensors = {}
    for tensor in gguf.GGUFReader(seeing / "mmproj-model.gguf").tensors:
        for own, other in [("ffn_up", "ffn_down"), ("ffn_down", "ffn_up")]:
            if own in tensor.name:
                tensors[tensor.name.replace(own, other)] = (tensor.data, tensor.tensor_type)
    assert tensors
    changed(tmp_path, tensors=tensors, source=seeing / "mmproj-model.gguf").rename(tmp_path / "mmproj.gguf")
    ask = [*ASK, "--logprobs", 3, "--image", seeing / "one_image_0.png"]
    assert output("run", model, *ask) == output("run", seeing, *ask)


def test_phi3s_markers_take_the_space_after_them_and_one_ends_a_turn(tmp_path: Path) -> None:
    source = ROOT / "tests/gguf/phi3/model.gguf"
    tokens = gguf.GGUFReader(source).fields["tokenizer.ggml.tokens"].contents()
    end = tokens.index("<|unused0|>")
    tokens[end] = "<|end|>"
    model = changed(tmp_path, {"tokenizer.ggml.tokens": tokens}, source=source)
    assert tokens_of(model, "<|end|>\n a") == [end, *tokens_of(model, "a")]
    assert tokens_of(model, "<|endoftext|>\n")[1:] == tokens_of(model, "\n")
    result = ingot("run", model, *ASK, "--logit-bias", f"{end}=100")
    assert result.returncode == 0 and b"max-tokens" not in result.stderr
