"""What `ingot quantize` keeps of a checkpoint, what it leaves out, and which links it follows."""

import json
import os
import random
import shutil
import struct

import pytest
from ingot_command import FIXTURES, MODEL, error, ingot, output

SECRET = b"the user's private key"
OUTSIDE = "a link that leads outside the checkpoint"


def read_safetensors(file):
    """The metadata, and each tensor's type, shape and bytes."""
    data = file.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", {})
    return metadata, {
        name: (t["dtype"], t["shape"], data[start + t["data_offsets"][0] : start + t["data_offsets"][1]])
        for name, t in header.items()
    }


def tensors_in(file):
    return read_safetensors(file)[1]


def add_tensors(model, added):
    file = model / "model.safetensors"
    metadata, tensors = read_safetensors(file)
    header, body = {"__metadata__": metadata}, b""
    for name, (dtype, shape, data) in (tensors | added).items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
        body += data
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + body)


def read_config(model):
    return json.loads((model / "config.json").read_text())


def add_config(model, **members):
    (model / "config.json").write_text(json.dumps(read_config(model) | members))


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def quantize(source, target, *options):
    """Returns the notices."""
    result = ingot("quantize", source, target, *options)
    assert result.returncode == 0, result.stderr
    output("run", target, "--raw", "Hi", "--max-tokens", 1)
    return result.stderr.decode()


def left_out(notices, reason):
    [line] = [line for line in notices.splitlines() if reason in line]
    return set(line.partition("): ")[2].split(", "))


def holds_secret(folder):
    return any(f.is_symlink() or (f.is_file() and SECRET in f.read_bytes()) for f in folder.rglob("*"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def private(tmp_path):
    """Its name starts as that of `model_copy` does."""
    write_files(tmp_path / "my model, private", {"key": SECRET, "LICENSE": SECRET, "a.jinja": SECRET})
    return tmp_path / "my model, private"


# Tensors


def test_prediction_layers_are_kept_where_mlx_lm_does_not_look(tmp_path, out):
    source = tensors_in(FIXTURES / "qwen3_5/model.safetensors")
    mtp = {name: tensor for name, tensor in source.items() if name.startswith("mtp.")}
    assert mtp
    quantize(FIXTURES / "qwen3_5", out)
    quantize(out, tmp_path / "again")
    for copy in (out, tmp_path / "again"):
        assert read_safetensors(copy / "mtp.safetensors") == ({"format": "pt"}, mtp)
        assert not any(
            "mtp." in name for file in copy.glob("model*.safetensors") for name in tensors_in(file)
        )


def test_an_audio_tower_is_kept_whatever_its_types(tmp_path, out):
    model = shutil.copytree(FIXTURES / "gemma4_e_vision", tmp_path / "model")
    tower = {
        "audio_tower.conv.weight": ("F32", [3, 400_000, 1], random.Random(0).randbytes(4_800_000)),
        "audio_tower.input_max": ("BF16", [], b"\x80\x3f"),
        "audio_tower.positions": ("I64", [2], bytes(range(16))),
        "audio_tower.empty": ("U8", [0, 3], b""),
        "embed_audio.embedding_projection.weight": ("F16", [1, 3], b"abcdef"),
    }
    add_tensors(model, {f"model.{name}": tensor for name, tensor in tower.items()})
    add_config(model, audio_config={"hidden_size": 3})
    quantize(model, out)
    assert {n: t for n, t in tensors_in(out / "model.safetensors").items() if "audio" in n} == tower
    assert tower.keys() < json.loads((out / "model.safetensors.index.json").read_text())["weight_map"].keys()
    assert read_config(out)["audio_config"] == {"hidden_size": 3}


def test_a_quantized_tower_keeps_its_format(tmp_path, out):
    model = shutil.copytree(FIXTURES / "mlx_gemma4_moe_4bit", tmp_path / "model")
    module, eight_bits = "embed_audio.embedding_projection", {"group_size": 32, "bits": 8, "mode": "affine"}
    tower = {f"{module}.weight": ("U32", [1, 8], bytes(range(32)))}
    tower |= {f"{module}.{part}": ("BF16", [1, 1], b"\x80\x3f") for part in ("scales", "biases")}
    add_tensors(model, tower)
    add_config(model, quantization=read_config(model)["quantization"] | {module: eight_bits})
    quantize(model, out)
    assert tower.items() <= tensors_in(out / "model.safetensors").items()
    assert read_config(out)["quantization"][module] == eight_bits


def test_the_unused_weights_of_layers_that_share_a_cache_keep_their_values(out):
    quantize(FIXTURES / "gemma4_e", out)
    source, copy = tensors_in(FIXTURES / "gemma4_e/model.safetensors"), tensors_in(out / "model.safetensors")
    last = f"layers.{read_config(out)['text_config']['num_hidden_layers'] - 1}.self_attn"
    norm = f"{last}.k_norm.weight"
    assert copy[f"language_model.model.{norm}"] == source[f"model.language_model.{norm}"]
    assert len(set(copy[f"language_model.model.{last}.k_proj.weight"][2])) > 100


def test_other_tensors_are_kept_and_a_copy_of_the_embedding_is_named(model_copy, out):
    embedding = tensors_in(model_copy / "model.safetensors")["model.embed_tokens.weight"]
    others = {
        "model.layers.0.self_attn.rotary_emb.inv_freq": ("F32", [1], b"1234"),
        "audio_tower.weight": ("F32", [1], b"5678"),
    }
    add_tensors(model_copy, others | {"lm_head.weight": embedding})
    add_config(model_copy, tie_word_embeddings=True)
    assert left_out(quantize(model_copy, out), "a copy of the embedding") == {"lm_head.weight"}
    assert tensors_in(out / "extra.safetensors") == others


# Files


def test_terms_are_kept_byte_for_byte_and_the_rest_is_named(model_copy, out):
    terms = [
        "README.md",
        "NOTICE.txt",
        "LICENCE",
        "LICENSE-MODEL",
        "license.pdf",
        "USAGE_POLICY",
        "COPYING",
        "Prohibited-Uses.md",
        "LICENSES/third/MIT.txt",
        "original/USE_POLICY.md",
    ]
    terms = {name: b"\xef\xbb\xbf\0\r\n" + name.encode() for name in terms}
    others = ["optimizer.pt", "train\x1b.py", "original/consolidated.pth", "license_head.safetensors", ".env"]
    write_files(model_copy, terms | dict.fromkeys(others, SECRET))
    os.mkfifo(model_copy / "NOTICE")
    with (model_copy / "corpus.txt").open("wb") as large:
        large.truncate(2**28 + 1)
    notices = quantize(model_copy, out)
    assert {name: (out / name).read_bytes() for name in terms} == terms
    assert not holds_secret(out)
    unneeded = {"expected.json", "optimizer.pt", "train\\x1b.py", "original/*", "license_head.safetensors"}
    assert left_out(notices, "not among the files") == unneeded
    assert left_out(notices, "not a regular file") == {"NOTICE"}
    assert left_out(notices, "over 256.0 MiB") == {"corpus.txt"}


# Links


def test_links_that_lead_outside_are_named_and_not_followed(model_copy, private, out):
    write_files(model_copy, {".git/config": SECRET, "LICENSES/MIT.txt": b"MIT"})
    links = {
        "LICENSE": private / "key",
        "tokenizer.model": f"../{private.name}/key",
        "additional_chat_templates": private,
        "docs": private,
        "NOTICE": "LICENSE",
        "README.md": "docs/key",
        "COPYING": f"docs/../{private.name}/key",
        "LICENSES/more": private,
        "LICENSES/other.txt": "../NOTICE",
        "merges.txt": ".git/config",
    }
    for name, target in links.items():
        (model_copy / name).symlink_to(target)
    assert left_out(quantize(model_copy, out), OUTSIDE) == links.keys()
    assert not holds_secret(out)
    assert (out / "LICENSES/MIT.txt").read_bytes() == b"MIT"


def test_links_to_hidden_files_are_named_and_not_followed(model_copy, out):
    write_files(model_copy, dict.fromkeys([".env", ".ssh/LICENSE", "store/.netrc"], SECRET))
    links = {"env.txt": ".env", "NOTICE": ".ssh/LICENSE", "LICENSES": ".ssh", "README.md": "store/.netrc"}
    for name, target in links.items():
        (model_copy / name).symlink_to(target)
    assert left_out(quantize(model_copy, out), OUTSIDE) == links.keys()
    assert not holds_secret(out)
    (model_copy / "config.json").symlink_to((model_copy / "config.json").rename(model_copy / ".config"))
    assert "to a hidden file" in error("quantize", model_copy, out.with_name("other"))


def test_links_that_stay_inside_are_followed_and_loops_end(model_copy, tmp_path, out):
    write_files(model_copy, {"store/a.jinja": b"a", ".git/annex/objects/x": b"annexed", "LICENSES/x": b"x"})
    (model_copy / "model.safetensors").rename(model_copy / "weights")
    links = {
        "model.safetensors": "weights",
        "additional_chat_templates": "store",
        "LICENSE": model_copy / "NOTICE",
        "NOTICE": ".git/annex/objects/x",
        "LICENSES/up": "..",
        "COPYING": "COPYING",
        "README.md": "absent",
    }
    for name, target in links.items():
        (model_copy / name).symlink_to(target)
    (tmp_path / "current").symlink_to(model_copy)
    notices = quantize(tmp_path / "current", out)
    assert (out / "LICENSE").read_bytes() == b"annexed"
    assert (out / "additional_chat_templates/a.jinja").read_bytes() == b"a"
    assert left_out(notices, "a folder that holds it") == {"LICENSES/up"}
    assert left_out(notices, "leads nowhere") == {"COPYING", "README.md"}
    assert not holds_secret(out)


def test_links_cannot_multiply_a_few_folders_without_end(model_copy, out):
    for depth in range(8):
        (model_copy / f"legal{depth}").mkdir()
        for fork in range(20):
            (model_copy / f"legal{depth}/{fork}").symlink_to(f"../legal{depth + 1}")
    assert "more than 16384" in error("quantize", model_copy, out)


@pytest.mark.parametrize(
    "name",
    ["config.json", "tokenizer.json", "model.safetensors.index.json", "model-00002-of-00002.safetensors"],
)
def test_a_model_linked_from_outside_runs_but_is_not_copied(tmp_path, private, out, name):
    model = shutil.copytree(FIXTURES / "llama", tmp_path / "my model")
    (model / name).symlink_to((model / name).rename(private / name))
    output("run", model, "--raw", "Hi", "--max-tokens", 1, "--quantize", "int4")
    assert f"{name} is {OUTSIDE}" in error("quantize", model, out)
    assert not out.exists()


def test_a_snapshot_may_link_to_its_own_blobs_and_the_shared_store_alone(tmp_path, out):
    cache, repo = tmp_path / "cache", tmp_path / "cache/models--acme--tiny"
    shutil.copytree(MODEL, repo / "blobs")
    write_files(cache, {"blobs/.huggingface-shared-blobs": b"1\n", "blobs/ab/abcd": b"shared"})
    write_files(cache, {"models--acme--private/blobs/x": SECRET, "../token": SECRET})
    (repo / "blobs/LICENSE").symlink_to("../../blobs/ab/abcd")
    (repo / "blobs/NOTICE").symlink_to("../../../token")
    (repo / "blobs/README.md").symlink_to("../../models--acme--private/blobs/x")
    snapshot = repo / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    for blob in (repo / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    assert left_out(quantize(snapshot, out), OUTSIDE) == {"NOTICE", "README.md"}
    assert (out / "LICENSE").read_bytes() == b"shared" and not holds_secret(out)


def test_a_folder_made_to_look_like_a_cache_cannot_lead_its_blobs_outside(tmp_path, private, out):
    repo = tmp_path / "models--acme--tiny"
    snapshot = shutil.copytree(MODEL, repo / "snapshots/main")
    (repo / "blobs").symlink_to(private)
    (snapshot / "LICENSE").symlink_to("../../blobs/key")
    assert left_out(quantize(snapshot, out), OUTSIDE) == {"LICENSE"}
    assert not holds_secret(out)
