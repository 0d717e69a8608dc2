"""Cached files that a crash or a full disk has damaged are fetched again, and edited ones are not."""

import pytest
from hub_user import FIRST, INDEX, MODEL
from mock_hub import REPO

TEMPLATE = "chat_template.jinja"
FILES = MODEL | {TEMPLATE: b"{% for m in messages %}{{ m.content }}{% endfor %}\n"}
DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[:10].ljust(len(data), b"\0"),
}


@pytest.fixture(autouse=True)
def pulled(user, hub):
    hub.publish(FILES)
    user.ok("pull", REPO)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["tokenizer.json", "config.json", INDEX, TEMPLATE, FIRST])
def test_pull_mends_a_file_and_says_so(user, name, damage):
    (user.snapshot() / name).write_bytes(DAMAGE[damage](FILES[name]))
    assert f"{name} is damaged" in user.notices("pull", REPO)
    assert user.files() == FILES


def test_pull_mends_a_file_that_is_no_link(user):
    (user.snapshot() / "tokenizer.json").unlink()
    (user.snapshot() / "tokenizer.json").write_bytes(b"<html>")
    user.ok("pull", REPO)
    assert user.files() == FILES


@pytest.mark.parametrize(
    ("name", "damage"), [("tokenizer.json", "cut"), (TEMPLATE, "emptied"), (FIRST, "cut")]
)
def test_using_an_id_mends_it_too_and_offline_the_file_is_named(user, name, damage):
    (user.snapshot() / name).write_bytes(DAMAGE[damage](FILES[name]))
    assert f"{name} is damaged" in user.fails("pull", REPO, HF_HUB_OFFLINE="1")
    user.ok("inspect", REPO)
    assert user.files() == FILES


@pytest.mark.parametrize("edit", [b"{{ messages }}", FILES[TEMPLATE].replace(b"m", b"n")])
def test_an_edit_is_kept_and_named_until_the_file_is_deleted(user, edit):
    (user.snapshot() / TEMPLATE).write_bytes(edit)
    assert f"{TEMPLATE} differs from the hub's" in user.notices("pull", REPO)
    assert user.files() == FILES | {TEMPLATE: edit}
    (user.snapshot() / TEMPLATE).unlink()
    user.ok("pull", REPO)
    assert user.files() == FILES


def test_sound_small_files_cost_no_request_even_if_they_are_empty(user, hub):
    hub.publish(FILES | {TEMPLATE: b""})
    user.ok("pull", REPO)
    hub.site.seen.clear()
    user.ok("inspect", REPO)
    assert hub.site.seen == []
    assert user.notices("pull", REPO) == ""
    assert not [seen for seen in hub.site.seen if seen.target.endswith((".json", ".jinja"))]
