"""Chats in the browser's storage, and in files."""

import json
import random

from chat_page import ENDLESS, assistant, user
from playwright.sync_api import expect
from serving import ROOT, wait_until

RECORD = json.loads((ROOT / "tests/stored/browser_chat_v1.json").read_text("utf-8"))
MESSAGES = [
    {"role": "system", "content": RECORD["system"]},
    *(entry["message"] for entry in RECORD["entries"]),
]
FILE = {"version": 1, "model": RECORD["model"], "messages": MESSAGES, "settings": RECORD["settings"]}


def test_a_record_of_version_1_opens_whole(tab):
    tab.store("put", RECORD)
    tab.reload()
    tab.titles.get_by_text(RECORD["title"]).click()
    expect(tab.replies).to_have_count(2)
    expect(tab.questions).to_have_text(["What colour is this?", "Et en français ?"])
    assert (
        tab.page.locator("article img").evaluate("(image) => image.decode().then(() => image.naturalWidth)")
        == 2
    )
    expect(tab.replies.first.locator(".figures > *")).to_have_text(
        ["41.5 tokens/s", "first in 0.25 s", "16 cached", "96 of 32,768 in context"]
    )
    expect(tab.figures.locator("strong")).to_have_text(["Stopped", "Ignored: novelty"])
    expect(
        tab.page.get_by_text(f"This chat was with {RECORD['model']}. It goes on with talker.")
    ).to_be_visible()
    assert tab.export() == FILE

    body = tab.say("More")
    assert body["messages"] == [*MESSAGES, user("More")] and body.items() >= RECORD["settings"].items()


def test_a_record_is_written_as_version_1_was(tab):
    tab.say("Hello")
    [record] = wait_until(lambda: [r for r in tab.store("getAll") if "finish" in r["entries"][1]["outcome"]])
    assert (record["version"], record.keys()) == (1, RECORD.keys())
    speed = {"tokens_per_second"}  # It has none if all tokens come at once.
    assert record["entries"][1]["outcome"].keys() - speed == RECORD["entries"][1]["outcome"].keys() - speed
    tab.reload()
    expect(tab.answer).to_have_text("Good day to you.")


def test_a_newer_record_is_refused_and_left_alone(tab):
    newer = RECORD | {"version": 2}
    tab.store("put", newer)
    tab.reload()
    tab.titles.click()
    expect(tab.notices).to_contain_text("it has version 2, and this ingot reads up to version 1")
    tab.say("Hello")
    assert tab.store("get", RECORD["id"]) == newer


def test_files_come_back_as_they_went_in(tab):
    call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": "Noon"}
    file = FILE | {
        "messages": [*MESSAGES, assistant(None, tool_calls=[call]), result, user("😀") | {"name": "a"}]
    }
    text = json.dumps(file, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        tab.load(text.encode(encoding))
        assert tab.export() == file, encoding
    tab.load(MESSAGES)
    assert tab.export() == {"version": 1, "model": "", "messages": MESSAGES, "settings": {}}
    expect(tab.titles).to_have_count(4)


def test_a_bad_file_is_refused_with_its_cause(tab):
    for content, cause in [
        ({"version": 2, "turns": []}, "it has version 2, and this ingot reads up to version 1"),
        (FILE | {"version": "1"}, 'its version is "1"'),
        (b"", "it is not JSON"),
        ('["é"]'.encode("cp1252"), "it is not text in UTF-8"),
        (7, "neither a chat nor an array"),
        ({"version": 1}, "no array 'messages'"),
        (FILE | {"temperature": 0}, "'temperature' is no part of a chat"),
        ([user("a"), None], "messages[1] must be an object"),
        ([{"role": "User", "content": "a"}], 'messages[0] has the role "User"'),
        (FILE | {"settings": {"temperature": "0.5"}}, "'temperature' must be a number"),
        ([user(5)], "messages[0].content must be"),
        ([user([{"type": "input_audio"}])], "messages[0].content[0] is neither"),
        (FILE | {"settings": {"seed": 2**63}}, "the seed is past 2^53"),
    ]:
        tab.offer(content, "bad.json")
        expect(tab.notices).to_contain_text(cause)
    assert tab.store("getAll") == []
    tab.load(FILE)
    expect(tab.notices).to_be_empty()


def test_a_reload_in_mid_reply_keeps_the_message(tab):
    tab.configure(ENDLESS)
    tab.begin("Hello")
    wait_until(lambda: tab.store("getAll"))
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.reload()
    expect(tab.questions).to_have_text(["Hello"])
    expect(tab.figures).to_contain_text("Unfinished")
    expect(tab.box).to_have_value("")


def test_two_tabs_follow_each_other(visit):
    one = visit()
    one.say("First")
    other = visit(beside=one)
    expect(other.figures).to_contain_text("cached")
    one.box.fill("typed here")
    other.say("Second")
    expect(one.questions).to_have_text(["First", "Second"])
    expect(one.box).to_have_value("typed here")
    other.button("Delete First").click()
    expect(one.replies).to_have_count(0)
    other.button("Undo").click()
    expect(one.questions).to_have_text(["First", "Second"])
    assert len(one.store("getAll")) == 1


def test_two_tabs_that_change_one_chat_at_once_keep_both(visit):
    one = visit()
    one.load([user("Start"), assistant("Yes")])
    wait_until(lambda: one.store("getAll"))
    other = visit(beside=one)
    held = []
    one.page.route("**/completions", lambda route: held.append(route))
    one.begin("From one")
    other.say("From the other")
    wait_until(lambda: len(other.store("getAll")[0]["entries"]) == 4)
    held[0].continue_()
    expect(one.notices).to_contain_text("Both versions are kept")
    expect(other.titles).to_have_count(2)
    assert one.page.url != other.page.url
    asked = {record["entries"][2]["message"]["content"] for record in one.store("getAll")}
    assert asked == {"From one", "From the other"}


def test_a_full_storage_is_told_and_the_chat_stays_at_hand(visit, web_server):
    tab = visit()
    origin = f"http://127.0.0.1:{web_server.port}"
    devtools = tab.page.context.new_cdp_session(tab.page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 1})
    messages = [user("Large"), assistant("Yes", padding=random.Random(0).randbytes(1 << 20).hex())]
    tab.load(messages)
    expect(tab.problem).to_contain_text("This chat is not saved: the browser's storage is full")
    tab.button("New chat").click()
    tab.titles.get_by_text("Large").click()
    expect(tab.problem).to_contain_text("not saved")
    assert tab.export()["messages"] == messages
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    tab.button("Save again").click()
    expect(tab.problem).to_be_empty()
    assert len(tab.store("getAll")) == 1


def test_the_page_works_where_storage_is_switched_off(visit):
    tab = visit(
        script="""for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
          Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
        }"""
    )
    tab.say("Hello")
    expect(tab.answer).to_have_text("Good day to you.")
    expect(tab.problem).to_contain_text("This chat is not saved: the browser refused to store it")
