"""`ingot pull`, `list` and model ids against a mock hub, sharing the cache with huggingface_hub."""

import fcntl
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import huggingface_hub
import pytest
from mock_hub import REPO, Hub, Server, etag

ROOT = Path(__file__).parents[2]
INGOT = Path(os.environ.get("INGOT", ROOT / "build/bin/ingot")).resolve()
MODEL = {
    f.name: f.read_bytes() for f in (ROOT / "tests/fixtures/llama").iterdir() if f.name != "expected.json"
}
INDEX = "model.safetensors.index.json"
FIRST, SECOND = sorted(name for name in MODEL if name.endswith(".safetensors"))
UNNEEDED = dict.fromkeys(
    ["README.md", "pytorch_model.bin", "consolidated.safetensors", "original/config.json", "onnx/model.onnx"],
    b"no",
)
SMALL_FILES_ONLY = ["/bin/sh", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "sh"]  # as on a full disk


@pytest.fixture
def hub():
    with Server(None) as site, Server(None) as store:
        yield Hub(MODEL | UNNEEDED, site, store)


class User:
    """Runs ingot in a home of its own, with none of this process's settings."""

    def __init__(self, home, hub):
        self.home, self.hub = home, hub
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--acme--tiny"
        self.partial = self.repo / "blobs" / f"{etag(FIRST, MODEL[FIRST])}.incomplete"
        home.mkdir()

    def start(self, *arguments, wrapper=(), **variables):
        environment = {"HOME": str(self.home), "HF_ENDPOINT": self.hub.site.url} | variables
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*wrapper, INGOT, *arguments], env=environment, cwd=self.home, text=True, **pipes
        )

    def ok(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def finish(self, process):
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return output

    def fails(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        errors = process.communicate(timeout=60)[1]
        assert process.returncode > 0, errors
        return errors

    def snapshot(self, ref="main"):
        return self.repo / "snapshots" / (self.repo / "refs" / ref).read_text()

    def files(self, ref="main"):
        folder = self.snapshot(ref)
        return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}

    def has_no_model(self):
        return REPO not in self.ok("list") and not (self.repo / "refs/main").exists()

    def python_download(self, name, **options):
        options |= {"cache_dir": self.cache, "endpoint": self.hub.site.url, "token": False}
        return Path(huggingface_hub.hf_hub_download(REPO, name, **options))


@pytest.fixture
def user(tmp_path, hub, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return User(tmp_path / "a home", hub)


def cut(count):
    return lambda request, data: request.send_file(data, cut_at=count)


def ranges(hub):
    return [seen.headers.get("range") for seen in hub.store.seen if seen.target.endswith(FIRST)]


class Pause:
    """A fault that sends some bytes, then waits for `release` before it sends the rest."""

    def __init__(self):
        self.reached, self.release = threading.Event(), threading.Event()

    def __call__(self, request, data):
        request.send_file(data, cut_at=1000)
        self.reached.set()
        self.release.wait(60)
        request.wfile.write(data[1000:])


# The cache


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
    user.ok("inspect", REPO)
    hub.site.seen.clear()
    user.ok("inspect", REPO)
    user.ok("pull", REPO, HF_HUB_OFFLINE="true")
    assert hub.site.seen == []


def test_a_partial_snapshot_of_huggingface_hub_is_completed(user, hub):
    for name in ("config.json", INDEX, FIRST):
        user.python_download(name)
    assert REPO not in user.ok("list")
    assert "HF_HUB_OFFLINE" in user.fails("inspect", REPO, HF_HUB_OFFLINE="1")
    hub.store.seen.clear()
    user.ok("inspect", REPO)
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
    user.ok("inspect", REPO)
    assert user.files() == files
    assert REPO in user.ok("list")
    (user.snapshot() / SECOND).unlink()
    assert REPO not in user.ok("list")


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


# Interruptions


def test_a_dropped_connection_resumes_for_as_long_as_it_gains_ground(user, hub):
    hub.faults = [cut(1000)] * 5
    user.ok("pull", REPO)
    assert user.files() == MODEL
    assert ranges(hub) == [None, *(f"bytes={n}000-" for n in range(1, 6))]


def test_a_server_may_ignore_the_range(user, hub):
    hub.faults = [cut(1000), lambda request, data: request.reply(200, data)]
    user.ok("pull", REPO)
    assert user.files() == MODEL


def test_server_errors_are_retried_but_not_for_ever(user, hub):
    hub.faults = [lambda request, _: request.reply(503, b"busy")] * 5
    assert "503" in user.fails("pull", REPO)
    assert user.has_no_model()
    user.ok("pull", REPO)
    assert user.files() == MODEL


def test_a_stalled_download_is_resumed(user, hub):
    hub.faults = [pause := Pause()]
    user.ok("pull", REPO, HF_HUB_DOWNLOAD_TIMEOUT="2")
    pause.release.set()
    assert ranges(hub) == [None, "bytes=1000-"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_pull_leaves_nothing_that_looks_whole(user, hub, stop):
    hub.faults = [pause := Pause()]
    process = user.start("pull", REPO)
    assert pause.reached.wait(60)
    process.send_signal(stop)
    process.communicate(timeout=20)
    pause.release.set()
    assert process.returncode != 0
    assert user.has_no_model() and user.partial.exists()
    user.ok("pull", REPO)
    assert user.files() == MODEL


@pytest.mark.parametrize(
    ("left", "asked"),
    [
        (MODEL[FIRST][:7], ["bytes=7-"]),
        (b"garbage", ["bytes=7-", None]),
        (MODEL[FIRST], []),
        (MODEL[FIRST] * 2, [None]),
    ],
    ids=["sound", "damaged", "whole", "too long"],
)
def test_what_an_earlier_run_left_is_checked(user, hub, left, asked):
    user.partial.parent.mkdir(parents=True)
    user.partial.write_bytes(left)
    user.ok("pull", REPO)
    assert user.files() == MODEL
    assert ranges(hub) == asked


def test_two_pulls_at_once_fetch_each_file_once(user, hub):
    hub.faults = [pause := Pause()]
    pulls = [user.start("pull", REPO) for _ in range(2)]
    assert pause.reached.wait(60)
    # This is how huggingface_hub takes the lock.
    lock = user.cache / ".locks" / user.repo.name / user.partial.with_suffix(".lock").name
    with lock.open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    pause.release.set()
    for process in pulls:
        user.finish(process)
    assert user.files() == MODEL
    assert len(hub.store.seen) == 2


def test_a_model_too_large_for_the_disk_is_refused_before_it_is_fetched(user, hub):
    hub.claims = {"X-Linked-Size": 2**44}
    if shutil.disk_usage(user.home).free > 2**45:
        pytest.skip("this disk is too large")
    assert "32768.00 GiB of disk space" in user.fails("pull", REPO)
    assert hub.store.seen == []


def test_a_failed_write_names_the_file_and_is_resumed_later(user, hub):
    assert f"cannot write {user.partial}" in user.fails("pull", REPO, wrapper=SMALL_FILES_ONLY)
    assert user.has_no_model()
    kept = user.partial.stat().st_size
    user.ok("pull", REPO)
    assert ranges(hub) == [None, f"bytes={kept}-"]


def test_a_failed_update_leaves_the_old_commit_in_use(user, hub):
    user.ok("pull", REPO)
    hub.publish(newer := MODEL | {FIRST: MODEL[FIRST][:-2] + b"\0\0"})
    assert "cannot write" in user.fails("pull", REPO, wrapper=SMALL_FILES_ONLY)
    assert user.files() == MODEL
    user.ok("inspect", REPO, HF_HUB_OFFLINE="1")
    user.ok("pull", REPO)
    assert user.files() == newer and not list(user.repo.rglob("*.incomplete"))


def test_a_waiting_pull_takes_over_from_one_that_is_killed(user, hub):
    hub.faults = [pause := Pause()]
    first = user.start("pull", REPO)
    assert pause.reached.wait(60)
    second = user.start("pull", REPO)
    first.kill()
    first.communicate(timeout=20)
    user.finish(second)
    pause.release.set()
    assert user.files() == MODEL and not list(user.repo.rglob("*.incomplete"))


def test_a_failed_write_of_a_quantized_copy_leaves_nothing(user):
    user.ok("pull", REPO)
    errors = user.fails("quantize", REPO, "copies/out", wrapper=SMALL_FILES_ONLY)
    assert "cannot write" in errors and "model.safetensors" in errors
    assert list((user.home / "copies").iterdir()) == []
    user.ok("quantize", REPO, "copies/out")
    user.ok("inspect", "copies/out")


# Bad answers and bad input


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
@pytest.mark.parametrize("name", sorted(MODEL))
def test_a_pipe_or_a_folder_in_the_place_of_a_file_is_named(user, name, make):
    shutil.copytree(ROOT / "tests/fixtures/llama", user.home / "model")
    (user.home / "model" / name).unlink()
    make(user.home / "model" / name)
    assert f"{name}: not a regular file" in user.fails("run", "model", "Hi", "--threads", "1")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda request, data: request.reply(200, data[::-1]), "arrived damaged"),
        (lambda request, data: request.reply(200, data + b"!"), "sent more than"),
        (lambda request, data: request.reply(206, data[5:], {"Content-Range": "bytes 5-"}), "wrong part"),
        (
            lambda request, _: request.reply(302, headers={"Location": Path(__file__).as_uri()}),
            "unsafe address",
        ),
        (lambda request, _: request.reply(403), "access was refused"),
    ],
)
def test_a_bad_download_never_enters_the_cache(user, hub, fault, message):
    hub.faults = [fault]
    assert message in user.fails("pull", REPO)
    assert user.has_no_model() and not user.partial.with_suffix("").exists()


def test_a_small_file_is_checked_too(user, hub):
    def swap(request, path):
        if request.command == "GET" and path.endswith("/config.json"):
            return request.reply(200, MODEL["config.json"].swapcase())
        return hub.answer_site(request, path)

    hub.site.answer = swap
    assert "config.json arrived damaged" in user.fails("pull", REPO)


@pytest.mark.parametrize(
    ("status", "body", "headers", "message"),
    [
        (401, b"", {}, "no such model; if it is private, set HF_TOKEN"),
        (404, b"", {}, "no such model"),
        (403, b"", {"X-Error-Message": "not \x1b today"}, "answered 403: not \\x1b today"),
        (401, b"", {"X-Error-Code": "GatedRepo"}, "gated: accept its terms"),
        (200, b"<html>Log in", {}, "<html>Log in"),
        (200, b'{"sha": "../..", "siblings": []}', {}, "did not answer with a commit"),
        (302, b"", {"Location": "/again"}, "redirected more than"),
        pytest.param(200, b"[" * 10**6, {}, "did not answer with a commit", id="deep"),
        pytest.param(200, b" " * (2**26 + 1), {}, "file list of over 64.0 MiB", id="long"),
        pytest.param(500, b" " * (2**24 + 1), {}, "500 went on for over 16.0 MiB", id="long error"),
    ],
)
def test_refusals_name_the_model_and_the_cause(user, hub, status, body, headers, message):
    hub.site.answer = lambda request, _: request.reply(status, body, headers)
    errors = user.fails("pull", REPO)
    assert REPO in errors and message in errors
    assert not user.cache.exists()


def test_an_unreachable_hub(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"request to {endpoint} failed" in user.fails("pull", REPO, HF_ENDPOINT=endpoint)


def test_a_model_without_safetensors_is_refused_before_it_is_fetched(user, hub):
    hub.publish({"config.json": b"{}"} | UNNEEDED)
    assert "no model.safetensors" in user.fails("pull", REPO)
    assert not user.cache.exists()


@pytest.mark.parametrize("shard", ["../../../out.safetensors", "{home}/out.safetensors"])
def test_an_index_cannot_name_a_path_outside_the_snapshot(user, hub, shard):
    shard = shard.format(home=user.home)
    hub.publish(MODEL | {INDEX: json.dumps({"weight_map": {"w": shard}}).encode(), shard: b"x"})
    assert "inside the folder" in user.fails("pull", REPO)
    assert list(user.home.rglob("out.*")) == []


def test_a_listing_or_an_etag_cannot_name_a_path_either(user, hub):
    hub.publish(MODEL | {"additional_chat_templates/../../out.jinja": b"x"})
    hub.claims = {"X-Linked-Etag": '"../out.blob"'}
    assert "no usable checksum" in user.fails("pull", REPO)
    hub.claims = {}
    user.ok("pull", REPO)
    assert list(user.home.rglob("out.*")) == []


@pytest.mark.parametrize("model", ["./tiny", "../tiny", "tiny", "models/typo", "a/b/c", "a/b@../c", "a/b?c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(user, hub, model):
    (user.home / "models").mkdir()
    assert model in user.fails("inspect", model)
    assert hub.site.seen == []


# Tokens, proxies and certificates


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_endpoint_alone(user, hub, source):
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_file\r\n")
    user.ok("pull", REPO, HF_TOKEN="hf_variable" if source == "variable" else "")
    assert {seen.headers.get("authorization") for seen in hub.site.seen} == {f"Bearer hf_{source}"}
    assert {seen.headers.get("authorization") for seen in hub.store.seen} == {None}


def test_a_token_cannot_add_a_header_and_is_never_shown(user, hub):
    errors = user.fails("pull", REPO, HF_TOKEN="hf_secret\r\nX-Other: 1")
    assert "line break" in errors and "hf_secret" not in errors
    assert hub.site.seen == []


def test_proxies(user, hub):
    def relay(request, path):
        (hub.answer_site if request.path.startswith(f"{hub.site.url}/") else hub.answer_store)(request, path)

    with Server(relay) as proxy:
        user.ok("pull", REPO, HTTP_PROXY=proxy.url)
        assert user.files() == MODEL
        assert hub.site.seen == hub.store.seen == []
        proxy.seen.clear()
        user.ok("pull", REPO, http_proxy=proxy.url, no_proxy="127.0.0.1")
        user.ok("pull", REPO, https_proxy=proxy.url)
        assert proxy.seen == []


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate_needs_its_authority(user, hub, variable):
    key, certificate = user.home / "key.pem", user.home / "ca.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Server(hub.answer_site, tls) as site, Server(hub.answer_store, tls) as store:
        assert "certificate" in user.fails("pull", REPO, HF_ENDPOINT=site.url)
        trusting = {"HF_ENDPOINT": f"{site.url}/", variable: str(certificate)}
        assert f"unsafe address: {hub.store.url}" in user.fails("pull", REPO, **trusting)
        hub.store_url = store.url
        user.ok("pull", REPO, **trusting)
    assert user.files() == MODEL
