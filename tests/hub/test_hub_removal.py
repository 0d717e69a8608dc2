"""`ingot rm` and `ingot list`, on caches that huggingface_hub has written or reads."""

import fcntl
import json
import shutil
import subprocess

import huggingface_hub
import pytest
from hub_user import FIRST, MODEL, ROOT, RUN, SECOND, Pause, fixture_files
from huggingface_hub.utils import _shared_blobs
from mock_hub import REPO, etag

NEWER = MODEL | {FIRST: MODEL[FIRST][:-2] + b"\0\0"}
TWIN = "other/twin"


def share(user, repo):
    """Moves a model's weights into the shared store, as huggingface_hub does after a download through Xet."""
    blobs = {link.resolve() for link in repo.glob("snapshots/*/*.safetensors")}
    for blob in blobs:
        assert _shared_blobs.publish_blob_to_shared_store(
            blob_path=str(blob),
            xet_hash=blob.name[::-1],
            cache_dir=user.cache,
            expected_size=blob.stat().st_size,
        )


def shared(user):
    return _shared_blobs.shared_store_blob_paths(user.cache)


def add_twin(user, name="models--other--twin"):
    return shutil.copytree(user.repo, user.cache / name, symlinks=True)


def contents(cache):
    """All but the locks, and the lists of links, which are only hints."""
    files = [f for f in cache.rglob("*") if f.is_symlink() or f.is_file()]
    return {f.relative_to(cache) for f in files if f.suffix not in (".lock", ".refs")}


def listing(user):
    return json.loads(user.ok("list", "--json"))


@pytest.mark.parametrize("shares", [False, True], ids=["own blobs", "shared blobs"])
@pytest.mark.parametrize("revisions", [["main"], ["v2"], ["main", "v2"]], ids="+".join)
@pytest.mark.parametrize("has_twin", [False, True], ids=["alone", "beside a twin"])
def test_what_is_left_is_what_huggingface_hub_leaves(user, hub, tmp_path, shares, revisions, has_twin):
    user.ok("pull", REPO)
    repos = [user.repo]
    if has_twin:
        twin = add_twin(user)
        (twin / "snapshots" / hub.refs["main"]).rename(twin / "snapshots" / ("0" * 40))
        (twin / "refs/main").write_text("0" * 40)
        repos.append(twin)
    hub.publish(NEWER, "v2")
    user.ok("pull", f"{REPO}@v2")
    for repo in repos if shares else []:
        share(user, repo)
    theirs = shutil.copytree(user.cache, tmp_path / "theirs", symlinks=True)
    huggingface_hub.scan_cache_dir(theirs).delete_revisions(*(hub.refs[r] for r in revisions)).execute()

    user.ok("rm", REPO if len(revisions) == 2 else f"{REPO}@{revisions[0]}")
    marks = {f for f in contents(theirs) if ".no_exist" in f.parts}  # which it leaves of a removed revision
    assert contents(theirs) - marks <= contents(user.cache) <= contents(theirs)
    assert huggingface_hub.scan_cache_dir(user.cache).warnings == []
    for model in listing(user)["models"]:
        user.ok("run", model["id"], *RUN, HF_HUB_OFFLINE="1")


def test_shared_blobs_go_with_the_last_model_that_uses_them(user):
    user.ok("pull", REPO)
    twin = add_twin(user, "datasets--other--twin")
    share(user, user.repo)
    share(user, twin)
    assert "KiB" in user.ok("rm", "tiny") and len(shared(user)) == 2
    shutil.rmtree(twin)
    user.ok("pull", REPO)
    share(user, user.repo)
    assert user.ok("rm", REPO) == f"removed {REPO}, which freed 1.2 MiB\n"
    assert shared(user) == set() and not list(user.cache.rglob("*.refs")) and not user.repo.exists()


def test_a_shared_blob_stays_if_a_link_to_it_is_not_listed(user):
    user.ok("pull", REPO)
    share(user, user.repo)
    add_twin(user)
    user.ok("rm", REPO)
    user.ok("run", TWIN, *RUN, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("doubt", ["no list", "another layout"])
def test_a_shared_blob_stays_if_the_store_leaves_a_doubt(user, doubt):
    user.ok("pull", REPO)
    share(user, user.repo)
    blobs = shared(user)
    if doubt == "no list":
        for file in user.cache.rglob("*.refs"):
            file.unlink()
    else:
        (user.cache / "blobs/.huggingface-shared-blobs").write_text("2\n")
    assert "is kept" in user.notices("rm", REPO)
    assert all(blob.exists() for blob in blobs) and not user.repo.exists()


def test_a_model_that_is_linked_meanwhile_keeps_its_shared_blob(user):
    user.ok("pull", REPO)
    share(user, user.repo)
    blob = min(shared(user))
    link = user.cache / "models--other--twin/blobs/etag"
    link.parent.mkdir(parents=True)
    with _shared_blobs._shared_blob_lock(blob):
        process = user.start("rm", REPO)
        while user.repo.exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.02)
        with open(f"{blob}.refs", "a") as links:
            print(link.relative_to(user.cache), file=links)
        link.symlink_to(blob)
    user.finish(process)
    assert shared(user) == {blob}


def test_a_model_whose_files_another_links_to_is_refused(user):
    user.ok("pull", REPO)
    blob = add_twin(user) / "blobs" / etag(FIRST, MODEL[FIRST])
    blob.unlink()
    blob.symlink_to(user.repo / "blobs" / blob.name)
    (user.cache / "models--old--name").symlink_to(user.repo.name)
    for other in ["old/name", TWIN]:
        assert other.replace("/", "--") in user.fails("rm", REPO) and user.files() == MODEL
        user.ok("rm", other)
    user.ok("rm", REPO)


@pytest.mark.parametrize("moved", ["", "blobs", "snapshots", f"blobs/{etag(FIRST, MODEL[FIRST])}"])
def test_no_link_is_followed_out_of_the_cache(user, moved):
    user.ok("pull", REPO)
    outside = user.home / "elsewhere"
    outside.mkdir()
    (user.repo / moved).rename(outside / "moved")
    (user.repo / moved).symlink_to(outside / "moved")
    before = contents(outside)
    assert "only the link to it is gone" in user.notices("rm", REPO)
    assert contents(outside) == before and not user.repo.exists()


def test_a_revision_that_another_name_means_too_keeps_its_files(user, hub):
    hub.refs["v1"] = hub.refs["main"]
    for revision in ["main", "v1"]:
        user.ok("pull", f"{REPO}@{revision}")
    assert "revision main" in user.notices("rm", f"{REPO}@v1")
    assert user.files() == MODEL and not (user.repo / "refs/v1").exists()
    user.ok("rm", f"{REPO}@{hub.refs['main']}")
    assert not user.repo.exists()


@pytest.mark.parametrize(
    "name", ["acme/other", f"{REPO}@v9", f"{REPO}@{'0' * 40}", "acme", "..", "", "folder"]
)
def test_what_is_not_a_cached_model_is_refused(user, name):
    user.ok("pull", REPO)
    (user.home / "folder").mkdir()
    assert name in user.fails("rm", name)
    assert user.files() == MODEL and (user.home / "folder").exists()


def test_a_model_is_not_removed_while_it_is_downloaded_but_its_remains_are(user, hub):
    hub.faults = [pause := Pause()]
    pull = user.start("pull", REPO)
    assert pause.reached.wait(60)
    assert "another program is downloading" in user.fails("rm", REPO)
    pull.kill()
    pull.communicate(timeout=20)
    pause.release.set()
    with open(user.cache / ".locks" / user.repo.name / "any.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as huggingface_hub does
        assert "another program is downloading" in user.fails("rm", REPO)
    assert [model["id"] for model in listing(user)["partial"]] == [REPO]
    assert f"{REPO} takes" in user.notices("list") and user.ok("list") == ""
    user.ok("rm", REPO)
    assert listing(user) == {"cache": str(user.cache), "bytes": 0, "models": [], "partial": []}


def test_list_gives_formats_and_says_what_cannot_run(user, hub):
    config = json.dumps(json.loads(MODEL["config.json"]) | {"model_type": "gpt2"}).encode()
    revisions = {
        "mlx": fixture_files("mlx_qwen3_4bit"),
        "gpt2": MODEL | {"config.json": config},
        "mute": {name: data for name, data in MODEL.items() if name != "tokenizer.json"},
        "gguf": {"a.gguf": b"GGUF", "b.gguf": (ROOT / "tests/gguf/qwen3_moe/model.gguf").read_bytes()},
        "torch": {"config.json": b"{}", "pytorch_model.bin": b"PK"},
        "half": {name: data for name, data in MODEL.items() if name != SECOND},
    }
    user.ok("pull", REPO)
    for revision, files in revisions.items():
        hub.publish(files, revision)
        for name in files:
            user.python_download(name, revision=revision)
    expected = {
        REPO: ("bf16", None),
        f"{REPO}:a.gguf@gguf": ("gguf", "a.gguf"),
        f"{REPO}:b.gguf@gguf": ("gguf", None),
        f"{REPO}@gpt2": ("safetensors", 'config.json: model_type is "gpt2"'),
        f"{REPO}@mlx": ("affine 4-bit, groups of 64", None),
        f"{REPO}@mute": ("bf16", "cannot read tokenizer.json"),
        f"{REPO}@torch": ("pytorch", "it has no model.safetensors"),
    }
    models, lines = listing(user)["models"], user.ok("list").splitlines()
    assert [model["id"] for model in models] == [line.split()[0] for line in lines] == list(expected)
    for model, line, (kind, obstacle) in zip(models, lines, expected.values(), strict=True):
        assert model["format"] == kind and kind in line
        if obstacle:
            assert model["obstacle"].startswith(obstacle) and f"cannot run: {obstacle}" in line
        else:
            assert model["obstacle"] is None and "cannot run" not in line
    assert user.ok("list", "--ids").split() == list(expected)[:-1]


def test_the_total_counts_a_shared_file_once(user, hub):
    user.ok("pull", REPO)
    twin = add_twin(user)
    share(user, user.repo)
    share(user, twin)
    cache, size = listing(user), sum(map(len, MODEL.values()))
    weights, refs = len(MODEL[FIRST] + MODEL[SECOND]), 2 * len(hub.refs["main"])
    assert [model["bytes"] for model in cache["models"]] == [size, size]
    assert cache["bytes"] == 2 * size - weights + refs
    assert "1.2 MiB in total" in user.notices("list")
