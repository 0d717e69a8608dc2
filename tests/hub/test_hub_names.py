"""A model may be named by its address, and once it is cached by its name alone."""

import shutil

import pytest
from hub_user import MODEL, RUN
from mock_hub import REPO

PAGE = f"https://huggingface.co/{REPO}"


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        (PAGE, "main"),
        (f"{PAGE}/?library=transformers#usage", "main"),
        (f"{PAGE}.git", "main"),
        (f"{PAGE}/discussions/3", "main"),
        (f"hf.co/{REPO}", "main"),
        (f"HTTP://www.HuggingFace.co/{REPO}/tree/main", "main"),
        (f"{PAGE}/tree/v2", "v2"),
        (f"{PAGE}/blob/v2/config.json", "v2"),
        (f"{PAGE}/resolve/v2/model.safetensors?download=true", "v2"),
        (f"{PAGE}/tree/refs%2Fpr%2F1", "refs/pr/1"),
        (f"{PAGE}/blob/refs/pr/1/README.md", "refs/pr/1"),
        (f"hf://{REPO}@refs/pr/1", "refs/pr/1"),
        (f"{{endpoint}}/{REPO}/tree/v2", "v2"),
    ],
)
def test_an_address_is_fetched_from_the_endpoint(user, hub, address, revision):
    for ref in ["v2", "refs/pr/1"]:
        hub.publish(MODEL | {"README.md": ref.encode()}, ref)
    folder = user.ok("pull", address.format(endpoint=hub.site.url))
    assert folder == f"{user.snapshot(revision)}\n" and folder.endswith(f"{hub.refs[revision]}\n")


def test_every_command_takes_an_address_even_beside_a_folder_of_its_owner(user):
    (user.home / "acme").mkdir()
    assert f"give it as hf.co/{REPO}" in user.fails("inspect", REPO)
    user.ok("inspect", f"hf.co/{REPO}")
    user.ok("run", PAGE, *RUN)
    user.ok("tokenize", PAGE)
    assert "not served" not in user.notices("quantize", PAGE, "out")
    assert (user.home / "out/README.md").exists()
    user.ok("rm", PAGE)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("https://huggingface.co/acme", "not the address of a model"),
        ("https://huggingface.co/", "not the address of a model"),
        ("https://huggingface.co/acme/..", "not the address of a model"),
        (f"{PAGE}/tree/%2E%2E", "not the address of a model"),
        (f"https://huggingface.co/datasets/{REPO}", "datasets, not a model"),
        (f"{PAGE}/tree/main/4bit", "into the folder 4bit"),
        (f"{PAGE}/blob/main/4bit/config.json", "into the folder 4bit"),
        (f"{PAGE}/blob/main/model.onnx", "holds weights for onnx"),
        (f"{{store}}/{REPO}", "not an address on huggingface.co"),
    ],
)
def test_an_address_of_something_else_is_refused_without_a_request(user, hub, address, cause):
    assert cause in user.fails("run", address.format(store=hub.store.url), "Hi")
    assert hub.site.seen == hub.store.seen == []


def test_a_short_name_needs_no_network_and_loses_to_a_folder(user, hub):
    user.ok("pull", REPO)
    hub.site.seen.clear()
    user.ok("run", "tiny", *RUN)
    user.ok("inspect", "TINY@main")
    user.ok("tokenize", "tiny")
    assert f"the cache has {REPO}" in user.fails("run", "tin", "Hi")
    (user.home / "tiny").mkdir()
    assert "tiny/config.json" in user.fails("run", "tiny", "Hi")
    assert hub.site.seen == []


def test_a_short_name_means_the_only_cached_revision(user, hub):
    hub.publish(MODEL | {"README.md": b"v2"}, "v2")
    folder = user.ok("pull", f"{REPO}@v2")
    assert user.ok("pull", "tiny", HF_HUB_OFFLINE="1") == folder


def test_a_name_that_two_models_have_is_refused(user):
    user.ok("pull", REPO)
    twin = shutil.copytree(user.repo, user.cache / "models--other--Tiny", symlinks=True)
    for command in ["inspect", "tokenize", "pull", "rm"]:
        assert f"{REPO}, other/Tiny" in user.fails(command, "tiny")
    shutil.rmtree(twin / "blobs")
    user.ok("inspect", "tiny")
    assert f"{REPO}, other/Tiny" in user.fails("rm", "tiny")
