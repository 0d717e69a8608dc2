"""What `ingot pull`, `list` and model ids keep in the cache, which they share with huggingface_hub."""

import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from hub_user import FIRST, INDEX, MODEL, RUN, SECOND, UNNEEDED, ranges
from mock_hub import REPO, etag


def test_only_needed_files_are_fetched_and_huggingface_hub_can_use_them(user):
    user.ok("pull", REPO)
    assert user.files() == MODEL
    for name, data in MODEL.items():
        assert os.readlink(user.snapshot() / name) == f"../../blobs/{etag(name, data)}"
        assert user.python_download(name, local_files_only=True).read_bytes() == data
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert scan.warnings == []
    assert [(repo.repo_id, list(repo.refs)) for repo in scan.repos] == [(REPO, ["main"])]
    assert REPO in user.ok("list")


def test_the_layout_of_the_cache_is_that_of_the_first_release(user, hub):
    commit = "0123456789abcdef0123456789abcdef01234567"
    config = "9e26dfeeb6e641a33dae4961196235bdb965b21b"
    weights = "9a129038d9a00aed0cf6a7ea059ca50a813449061ab87848cf1a13eafdf33b2c"
    absent = """generation_config.json tokenizer.json tokenizer_config.json chat_template.jinja
        chat_template.json special_tokens_map.json preprocessor_config.json processor_config.json"""
    links = {
        f"snapshots/{commit}/config.json": f"../../blobs/{config}",
        f"snapshots/{commit}/model.safetensors": f"../../blobs/{weights}",
    }
    files = {f"blobs/{config}": "{}", f"blobs/{weights}": "weights", "refs/main": commit}
    files |= {f".no_exist/{commit}/{name}": "" for name in absent.split()}

    hub.refs["main"], hub.commits[commit] = commit, {"config.json": b"{}", "model.safetensors": b"weights"}
    user.ok("pull", REPO)
    written = {str(f.relative_to(user.repo)): f for f in user.repo.rglob("*") if f.is_file()}
    assert {
        n: os.readlink(f) if f.is_symlink() else f.read_text() for n, f in written.items()
    } == links | files

    shutil.rmtree(user.cache)
    for name, contents in (links | files).items():
        (user.repo / name).parent.mkdir(parents=True, exist_ok=True)
        (Path.symlink_to if name in links else Path.write_text)(user.repo / name, contents)
    assert user.ok("pull", REPO, HF_HUB_OFFLINE="1") == f"{user.snapshot()}\n"
    assert REPO in user.ok("list")


def test_an_id_is_downloaded_once_and_then_needs_no_network(user, hub):
    user.ok("run", REPO, *RUN)
    hub.site.seen.clear()
    user.ok("run", REPO, *RUN)
    user.ok("inspect", REPO)
    user.ok("pull", REPO, HF_HUB_OFFLINE="true")
    assert hub.site.seen == []


def test_a_partial_snapshot_of_huggingface_hub_is_completed(user, hub):
    for name in ("config.json", INDEX, FIRST):
        user.python_download(name)
    assert REPO not in user.ok("list")
    assert "HF_HUB_OFFLINE" in user.fails("inspect", REPO, HF_HUB_OFFLINE="1")
    hub.store.seen.clear()
    user.ok("run", REPO, *RUN)
    assert user.files() == MODEL
    assert ranges(hub) == []


def test_cached_weights_get_their_small_files_from_the_same_commit(user, hub):
    for name in MODEL.keys() - {"generation_config.json"}:
        user.python_download(name)
    hub.publish(MODEL | {"generation_config.json": b"{}"})
    user.ok("inspect", REPO, HF_HUB_OFFLINE="1")
    user.ok("inspect", REPO)
    assert user.files() == MODEL


def test_an_update_fetches_only_what_changed(user, hub):
    user.ok("pull", REPO)
    newer = MODEL | {"chat_template.jinja": b"", "additional_chat_templates/tool use.jinja": b"x"}
    hub.publish(newer)
    user.ok("pull", REPO)
    assert user.files() == newer
    assert len(hub.store.seen) == 2


def test_revisions(user, hub):
    other = MODEL | {"chat_template.jinja": b"other"}
    hub.publish(other, "refs/pr/1")
    user.ok("pull", f"{REPO}@{hub.refs['main']}")
    user.ok("pull", f"{REPO}@refs/pr/1")
    assert user.files("refs/pr/1") == other
    listing = user.ok("list")
    assert f"{REPO}@refs/pr/1" in listing and f"{REPO}@{hub.refs['main']}" in listing
    assert "no revision v9" in user.fails("pull", f"{REPO}@v9")


def test_pull_mends_cut_or_lost_weights_but_keeps_an_edited_config(user):
    user.ok("pull", REPO)
    (user.snapshot() / FIRST).write_bytes(b"cut")
    (user.snapshot() / SECOND).resolve().unlink()
    (user.snapshot() / "config.json").write_bytes(b"{}")
    user.ok("pull", REPO)
    assert user.files() == MODEL | {"config.json": b"{}"}


def test_a_single_file_wins_over_a_stale_index(user, hub):
    files = {"config.json": b"{}", INDEX: MODEL[INDEX], "model.safetensors": b"weights"}
    hub.publish(files)
    user.ok("pull", REPO)
    assert user.files() == files
    assert REPO in user.ok("list")


def test_a_whole_series_of_shards_wins_over_the_index_of_another_checkpoint(user, hub):
    files = MODEL | {INDEX: MODEL[INDEX].replace(b"-of-00002", b"-of-00007")}
    hub.publish(files | UNNEEDED)
    user.ok("run", REPO, *RUN)
    assert user.files() == files
    assert REPO in user.ok("list")
    (user.snapshot() / SECOND).unlink()
    assert REPO not in user.ok("list")


def with_shard_for_a_tower(files):
    index = json.loads(files[INDEX])
    index["weight_map"]["vision_tower.x"] = "tower/vision.safetensors"
    return files | {INDEX: json.dumps(index).encode()}


def test_an_index_may_name_a_shard_that_a_conversion_has_dropped(user, hub):
    hub.publish(with_shard_for_a_tower(MODEL))
    user.ok("run", REPO, *RUN)
    user.ok("run", REPO, *RUN, HF_HUB_OFFLINE="1")
    assert REPO in user.ok("list")


def test_a_shard_that_has_yet_to_arrive_is_not_taken_for_one_that_was_dropped(user, hub):
    files = with_shard_for_a_tower(MODEL)
    hub.publish(files | {"tower/vision.safetensors": b"\2\0\0\0\0\0\0\0{}"})
    for name in files:
        user.python_download(name)
    assert REPO not in user.ok("list")
    user.ok("run", REPO, *RUN)
    assert "tower/vision.safetensors" in user.files()


def test_tekken_is_fetched_only_in_the_place_of_a_tokenizer(user, hub):
    hub.publish(MODEL | {"tekken.json": b"{}"})
    user.ok("pull", REPO)
    assert user.files() == MODEL
    files = {name: data for name, data in MODEL.items() if name != "tokenizer.json"} | {"tekken.json": b"{}"}
    hub.publish(files)
    user.ok("pull", REPO)
    assert user.files() == files


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h", "HF_HUB_CACHE": ""}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "relative"}, "relative"),
    ],
)
def test_where_the_cache_lies(user, variables, cache):
    user.ok("pull", REPO, **variables)
    assert list(user.home.rglob("refs")) == [user.home / cache / user.repo.name / "refs"]
