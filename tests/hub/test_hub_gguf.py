"""Models that the hub has as GGUF files, in several quantizations."""

import json

import pytest
from hub_user import MODEL, ROOT, RUN, downloads
from mock_hub import REPO

GGUF = ROOT / "tests/gguf"
Q4, Q8 = (GGUF / "qwen3_moe/model.gguf").read_bytes(), (GGUF / "qwen3/model.gguf").read_bytes()
PARTS = {
    f"Q6_K/tiny-Q6_K-0000{i}-of-00002.gguf": (
        GGUF / f"llama_every_type/model-0000{i}-of-00002.gguf"
    ).read_bytes()
    for i in (1, 2)
}
FILES = {
    "tiny-BF16.gguf": b"GGUF",
    "tiny.q8_0.gguf": Q8,
    "tiny-Q4_K_M.gguf": Q4,
    "tiny-UD-Q5_K_XL.gguf": Q8 + bytes(32),
    "imatrix.gguf": b"GGUF",
    "config.json": b"{}",
} | PARTS


@pytest.fixture(autouse=True)
def _publish(hub):
    hub.publish(FILES)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (f"{REPO}:Q8_0", ["tiny.q8_0.gguf"]),
        (f"{REPO}:q4_k_m@main", ["tiny-Q4_K_M.gguf"]),
        (f"hf.co/{REPO}@main:Q5_K_XL", ["tiny-UD-Q5_K_XL.gguf"]),
        (f"{REPO}:Q6_K", list(PARTS)),
        (f"https://huggingface.co/{REPO}/resolve/main/{max(PARTS)}?download=true", list(PARTS)),
    ],
)
def test_only_the_named_files_are_fetched_and_then_need_no_network(user, hub, model, names):
    answer = user.ok("run", model, *RUN)
    assert user.files() == {name: FILES[name] for name in names}
    hub.site.seen.clear()
    assert user.ok("run", model, *RUN) == user.ok("run", user.snapshot() / names[0], *RUN) == answer
    assert hub.site.seen == []
    assert user.ok("pull", model).strip() == str(user.snapshot() / names[0])


def test_without_a_quantization_four_bits_are_taken_and_named(user):
    assert f"taking {REPO}:Q4_K_M" in user.notices("run", REPO, *RUN)
    assert list(user.files()) == ["tiny-Q4_K_M.gguf"]


def test_a_cached_quantization_serves_where_none_is_named(user, hub):
    user.python_download("tiny.q8_0.gguf")
    hub.site.seen.clear()
    for model in [REPO, "tiny"]:
        assert f"taking {REPO}:q8_0" in user.notices("run", model, *RUN)
    user.ok("run", "tiny:Q8_0", *RUN)
    assert hub.site.seen == []


def test_safetensors_come_first_unless_a_quantization_is_named(user, hub):
    hub.publish(FILES | MODEL)
    assert user.ok("pull", REPO).strip() == str(user.snapshot())
    user.ok("run", f"{REPO}:Q8_0", *RUN)
    assert user.ok("list", "--ids").split() == [REPO, f"{REPO}:q8_0"]
    user.ok("rm", f"{REPO}:Q8_0")
    assert user.files() == MODEL


@pytest.mark.parametrize(
    ("files", "model", "cause"),
    [
        (FILES, ":Q2_K", "it has no Q2_K, but it has Q6_K, BF16, Q4_K_M, UD-Q5_K_XL, q8_0"),
        (MODEL, ":Q4_0", "it has no GGUF files"),
        ({"a-Q4_0.gguf": Q4, "b-Q4_0.gguf": Q8}, ":Q4_0", "it has a-Q4_0.gguf, b-Q4_0.gguf"),
        ({min(PARTS): Q4}, "", f"lacks the part {max(PARTS)}"),
        ({"../up-Q4_0.gguf": Q4, "/root-Q4_0.gguf": Q4}, ":Q4_0", "it has no GGUF files"),
        ({"tiny.gguf": Q4[:-100]}, "", "the file is truncated"),
        ({"tiny.gguf": Q4.replace(b"qwen3moe", b"deepseek")}, "", 'general.architecture is "deepseek"'),
    ],
)
def test_what_would_be_refused_is_not_downloaded(user, hub, files, model, cause):
    hub.publish(files)
    assert cause in user.fails("run", REPO + model, *RUN)
    assert not downloads(hub) and not list(user.cache.rglob("*.gguf"))


def test_a_type_that_needs_ggml_is_not_downloaded_without_it(user, hub, hidden_ggml):
    hub.publish({"tiny-IQ3_S.gguf": (GGUF / "llama_ggml_types/model.gguf").read_bytes()})
    assert "needs libggml-base" in user.fails("run", REPO, *RUN, LD_LIBRARY_PATH=str(hidden_ggml))
    assert not downloads(hub) and not list(user.cache.rglob("*.gguf"))


def test_a_copy_is_refused_before_the_download(user, hub):
    assert "start from the safetensors" in user.fails("quantize", REPO, "out")
    assert not downloads(hub)


@pytest.mark.parametrize("name", ["gemma4_e_vision", "qwen3_vl"])
def test_one_tower_comes_with_the_model_and_the_headers_tell_all(user, hub, name):
    model, tower = ((GGUF / name / file).read_bytes() for file in ["model.gguf", "mmproj-model.gguf"])
    hub.publish({"Q4_0/tiny-Q4_0.gguf": model, "mmproj-A32.gguf": b"GGUF", "mmproj-F16.gguf": tower})
    options = ("--json", "--memory", "256M", "--threads", "1")
    remote, local = (json.loads(user.ok("inspect", source, *options)) for source in [REPO, GGUF / name])
    assert remote == local | {"download_bytes": len(model + tower)}
    assert not downloads(hub) and len(hub.store.seen) < 12

    image = ("--image", next((GGUF / name).glob("*.png")))
    assert user.ok("run", REPO, *RUN, *image) == user.ok("run", GGUF / name, *RUN, *image)
    assert set(user.files()) == {"Q4_0/tiny-Q4_0.gguf", "mmproj-F16.gguf"}


def test_a_cut_file_is_fetched_again(user):
    answer = user.ok("run", f"{REPO}:Q8_0", *RUN)
    (user.snapshot() / "tiny.q8_0.gguf").resolve().write_bytes(Q8[:-100])
    assert "is damaged" in user.fails("run", f"{REPO}:Q8_0", *RUN, HF_HUB_OFFLINE="1")
    assert user.ok("run", f"{REPO}:Q8_0", *RUN) == answer


def test_each_quantization_is_listed_and_removed_by_itself(user):
    for label in ["Q4_K_M", "Q6_K", "Q8_0"]:
        user.ok("pull", f"{REPO}:{label}")
    models = json.loads(user.ok("list", "--json"))["models"]
    assert {model["id"]: model["bytes"] for model in models} == {
        f"{REPO}:Q4_K_M": len(Q4),
        f"{REPO}:Q6_K": sum(map(len, PARTS.values())),
        f"{REPO}:q8_0": len(Q8),
    }
    assert f"{REPO}:BF16 is not in" in user.fails("rm", f"{REPO}:BF16")
    user.ok("rm", "tiny:q6_k")
    user.ok("rm", f"{REPO}:Q4_K_M")
    assert user.files() == {"tiny.q8_0.gguf": Q8}
    assert [blob.read_bytes() for blob in (user.repo / "blobs").iterdir()] == [Q8]
    user.ok("rm", f"{REPO}:Q8_0")
    assert not user.repo.exists()
