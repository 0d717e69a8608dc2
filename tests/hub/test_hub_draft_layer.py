"""A draft layer that lies in `mtp.safetensors`, as `ingot quantize` leaves it."""

import json

import pytest
from hub_user import ROOT, RUN, downloads
from mock_hub import REPO

DRAFT_FILE = "mtp.safetensors"


@pytest.fixture
def published(user, hub):
    user.ok("quantize", ROOT / "tests/fixtures/qwen3_5_mtp", "copy")
    files = {file.name: file.read_bytes() for file in (user.home / "copy").iterdir()}
    hub.publish(files)
    return files


def draft_layer(user, model, **variables):
    return json.loads(user.ok("inspect", model, "--json", **variables))["draft_layer"]


def test_it_is_inspected_on_the_hub_and_fetched_with_the_weights(user, hub, published):
    local = draft_layer(user, "./copy")
    assert local.startswith("attention")
    assert draft_layer(user, REPO) == local and not downloads(hub)
    user.ok("run", REPO, *RUN)
    assert user.files()[DRAFT_FILE] == published[DRAFT_FILE]
    assert draft_layer(user, REPO, HF_HUB_OFFLINE="1") == local


def test_a_cached_copy_runs_without_it_until_a_pull(user, published):
    user.ok("pull", REPO)
    (user.snapshot() / DRAFT_FILE).resolve().unlink()
    (user.snapshot() / DRAFT_FILE).unlink()
    user.ok("run", REPO, *RUN, HF_HUB_OFFLINE="1")
    user.ok("pull", REPO)
    assert user.files()[DRAFT_FILE] == published[DRAFT_FILE]


def test_one_that_cannot_be_read_does_not_stop_the_model(user, hub, published):
    hub.publish(published | {DRAFT_FILE: b"no tensors"})
    assert draft_layer(user, REPO).startswith("not used")
    user.ok("run", REPO, *RUN)
