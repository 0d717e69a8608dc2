"""Cut and corrupt downloads, rival and killed pulls, and files that cannot be written or read."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest
from hub_user import (
    FIRST,
    MODEL,
    ROOT,
    SMALL_FILES_ONLY,
    Pause,
    cut,
    ranges,
)
from mock_hub import REPO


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
