"""A hub that asks for a wait gets it."""

import signal
import time
from email.utils import formatdate

import pytest
from hub_user import MODEL, cut, ranges
from mock_hub import REPO


def refuse(hub, status, headers, times=1, when=lambda request, path: True):
    """Refuses some requests to the site. Returns when each of them came, and the one that followed."""
    arrivals = []

    def answer(request, path):
        if len(arrivals) > times or not when(request, path):
            return hub.answer_site(request, path)
        arrivals.append(time.monotonic())
        if len(arrivals) > times:
            return hub.answer_site(request, path)
        request.send_response_only(status)  # With no Date but the test's own.
        for name, value in (headers | {"Content-Length": 0}).items():
            request.send_header(name, str(value))
        return request.end_headers()

    hub.site.answer = answer
    return arrivals


def dated(now, wait):
    return {"Date": formatdate(now, usegmt=True), "Retry-After": formatdate(now + wait, usegmt=True)}


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": 2}, 2),
        (503, {"Retry-After": 0}, 1),
        (429, dated(10**9, 2), 2),
        (429, {"Retry-After": formatdate(0, usegmt=True)}, 1),
        (429, {"RateLimit": '"pages";r=7;t=250, "api"; r=0; t=1'}, 2),
        (429, {"Retry-After": 1, "RateLimit": '"api";r=0;t=250'}, 1),
    ],
    ids=["seconds", "none", "date by another clock", "past date", "quota", "both"],
)
def test_the_wait_is_as_long_as_asked_and_is_announced(user, hub, status, headers, seconds):
    arrivals = refuse(hub, status, headers)
    assert f"answered {status}; waiting {seconds} s" in user.notices("pull", REPO)
    assert arrivals[1] - arrivals[0] >= seconds
    assert user.files() == MODEL


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_requests_for_files_wait_too(user, hub, method):
    refuse(hub, 429, {"Retry-After": 1}, when=lambda r, path: r.command == method and "resolve" in path)
    assert "index.json; waiting 1 s" in user.notices("pull", REPO)


def test_waits_do_not_use_up_the_attempts_and_a_download_resumes(user, hub):
    hub.faults = [cut(1000)] + [lambda request, _: request.reply(429, headers={"Retry-After": 1})] * 4
    user.ok("pull", REPO)
    assert user.files() == MODEL
    assert ranges(hub) == [None] + ["bytes=1000-"] * 5


@pytest.mark.parametrize("wait", [601, 10**30, formatdate(2**32, usegmt=True)])
def test_a_wait_past_the_limit_is_an_error_at_once(user, hub, wait):
    arrivals = refuse(hub, 429, {"Retry-After": wait})
    assert "the limit is 600 s" in user.fails("pull", REPO)
    assert len(arrivals) == 1


def test_a_hub_that_never_relents_is_given_up(user, hub):
    arrivals = refuse(hub, 429, {"Retry-After": 1}, times=100)
    assert "even after 10 waits" in user.fails("pull", REPO)
    assert len(arrivals) == 11


@pytest.mark.parametrize("wait", ["soon", "-5", ""])
def test_a_wait_that_makes_no_sense_gets_the_usual_pause(user, hub, wait):
    refuse(hub, 429, {"Retry-After": wait, "RateLimit": "r=0;t=x"})
    assert "waiting" not in user.notices("pull", REPO)


def test_a_wait_can_be_interrupted(user, hub):
    refuse(hub, 429, {"Retry-After": 500})
    process = user.start("pull", REPO)
    assert "waiting 500 s" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
