"""The chat's commands, its saved form, and what happens when the context fills."""

import json
import re
import resource
import stat
import sys

import pytest
from assistant import PHOTO, make_assistant
from chat_terminal import PROMPT, UP, Chat, brief, pasted, scripted
from ingot_command import MODEL, ROOT, error, output

STORED = ROOT / "tests/stored/chat_v1.json"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my chat.json"


def said(chat, file):
    return [message["content"] for message in chat.saved(file)["messages"]]


def test_help_and_the_manual_have_the_same_commands():
    with Chat(*brief()) as chat:
        listed = re.findall(r"^(/[a-z]+) ", chat.enter("/help"), re.MULTILINE)
    manual = re.findall(r"^\| `(/[a-z]+)", (ROOT / "docs/chat.md").read_text("utf-8"), re.MULTILINE)
    assert listed == manual and {"/retry", "/undo", "/system", "/set", "/save", "/load"} < set(listed)


def test_no_command_reaches_the_model(file):
    with Chat(*brief()) as chat:
        for text in ["/hlep", "/", "/usr/bin is what?", pasted("/sytem one\ntwo")]:
            assert "unknown command" in chat.enter(text)
        for text in ["/undo", "/retry", "/undo 2", "/load", "/save", "/image"]:
            assert "error: " in chat.enter(text)
        assert said(chat, file) == []
        code = ["// a\nb", "//a()\nb", "/* a */\nb", "/usr/bin/a: b\nc", "// a"]
        for text in ["//help me", *map(pasted, code)]:
            chat.enter(text)
        assert said(chat, file)[::2] == ["/help me", *code]


def test_retry_undo_system_and_clear(file):
    with Chat(*brief(), "--system", "Old.") as chat:
        chat.enter("one")
        chat.enter("two")
        chat.enter("/set max_tokens 2")
        chat.enter("/retry")
        assert said(chat, file) == ["Old.", "one", "xxx", "two", "xx"]
        assert '"two"' in chat.enter("/undo")
        chat.enter("/system " + pasted("New,\nand long."))
        assert "New,\nand long." in chat.enter("/system")
        assert said(chat, file) == ["New,\nand long.", "one", "xxx"]
        chat.enter("/clear")
        assert said(chat, file) == ["New,\nand long."]
        chat.enter("/system none")
        assert said(chat, file) == []


def test_a_setting_does_what_its_option_does(file):
    options = ["--temperature", 1.5, "--top-p", 0.7, "--seed", 3, "--max-tokens", 9, "--stop", "no end"]
    expected = output("run", MODEL, "Hi", *options)
    with Chat(MODEL, "--top-k", 1) as chat:
        for text in ["temperature 1.5", "top-p=.7", "seed 3", "max_tokens 9", "stop no end", "top_k default"]:
            assert "error" not in chat.enter("/set " + text)
        for text, cause in [
            ("temperature -1", "temperature"),
            ("temperature hot", "must be a number"),
            ("heat 1", "not a setting"),
            ("reasoning_effort high", "does not reason"),
            ('response_format {"type": "json_schema", "schema": {"type": "metal"}}', "JSON type"),
        ]:
            assert re.search(f"error: .*{cause}", chat.enter("/set " + text))
        assert re.search(r"temperature +1.5\n.*\ntop_k +default", chat.enter("/set"))
        chat.enter("Hi")
        saved = chat.saved(file)
    assert saved["messages"][1]["content"].rstrip("\n") == expected.rstrip("\n")
    assert saved["settings"] == {
        "temperature": 1.5,
        "top_p": 0.7,
        "seed": 3,
        "max_tokens": 9,
        "stop": "no end",
    }


def test_speed_and_context_follow_each_reply():
    request = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    prompt = output("prompt", MODEL, "--request", "-", stdin=request)
    used = len(json.loads(output("tokenize", MODEL, "--no-special", stdin=prompt.encode()))) + 3
    with Chat(*brief(), "--context", 1000) as chat:
        chat.enter("Hi")
        line = rf"cut short · 3 tokens · [\d.]+ tokens/s · context {used} of 1000 \({used // 10}%\)"
        assert re.search(rf"\x1b\[2m{line}\x1b\[22m", chat.received.decode())
        chat.enter("Again")
        report = chat.enter("/stats")
    assert re.search(r"2 turns\n.* of 1000 .*\n.* [1-9]\d+ cached(.*\n)+all replies +6 tokens", report)


def test_the_stored_chat_opens_whole(tmp_path, file):
    model = make_assistant(tmp_path / "assistant")
    stored = json.loads(STORED.read_text("utf-8"))
    with Chat(model, "--resume", STORED) as chat:
        assert "2 turns" in chat.greeting and "鉄" in chat.greeting and stored["model"] in chat.greeting
        assert chat.saved(file) == {**stored, "model": str(model)}
        chat.enter("/set max_tokens 40")
        chat.enter("And its symbol?")
        reply = chat.saved(file)["messages"][-1]
    assert json.loads(reply["content"]) in ("Fe", "Cu") and reply["reasoning_content"]


def test_a_saved_chat_goes_on_as_it_would_have(tmp_path, file):
    model = make_assistant(tmp_path / "assistant")
    options = ["--temperature", 0.9, "--seed", 5, "--max-tokens", 8, "--reasoning-effort", "none"]
    with Chat(model, *options, "--image", PHOTO, "--system", "Look.") as chat:
        chat.enter("What?")
        saved = chat.saved(file)
        chat.enter("Why?")
        whole = chat.saved(tmp_path / "whole.json")
    assert saved["messages"][1]["content"][0]["image_url"]["url"].startswith("data:image/png;base64,")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert output("run", model, "--resume", file, "Why?").strip() == whole["messages"][-1]["content"].strip()
    assert (
        len(output("run", model, "--resume", file, "?", "--max-tokens", 2, "--logprobs", 0).splitlines()) == 2
    )
    with Chat(model) as chat:
        chat.enter(f"/load '{file}'")
        chat.enter("Why?")
        chat.enter("/save")
    assert json.loads(file.read_text("utf-8")) == whole


def test_a_bare_array_loads_and_keeps_what_other_programs_wrote(file):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hi\x1b[2J"}], "name": "Ada"}]
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(messages, indent=1).replace("\n", "\r\n").encode())
    with Chat(*brief(), "--resume", file) as chat:
        assert "Hi\\x1b[2J" in chat.greeting
        chat.enter("/retry")
        assert chat.saved(file)["messages"] == [*messages, {"role": "assistant", "content": "xxx"}]


def test_a_bad_file_is_refused_by_its_cause_and_costs_nothing(tmp_path, file):
    good = {"version": 1, "messages": []}
    remote = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}
    with Chat(*brief()) as chat:
        chat.enter("one")
        for content, cause in [
            ({"version": 2, "messages": "of another kind"}, "version 2"),
            ({**good, "temperature": 1}, "temperature"),
            ({"version": 1}, "messages"),
            ({**good, "version": "1"}, "'version' must be a number"),
            ([{"role": "User", "content": "Hi"}], 'the role "User"'),
            ([{"role": "user"}], r"messages\[0\]"),
            ([{"role": "user", "content": [remote]}], "data:"),
            ({**good, "settings": {"mirostat": 2}}, "mirostat"),
            ({**good, "settings": {"top_p": 7}}, "top_p"),
            (json.loads(STORED.read_text("utf-8")), "does not reason"),
        ]:
            file.write_text(json.dumps(content))
            assert re.search(f"error: .*my chat.json.*{cause}", chat.enter(f"/load {file}"))
            assert re.search(cause, error("run", MODEL, "Hi", "--resume", file))
        file.write_text(STORED.read_text("utf-8")[:200])
        assert "invalid JSON" in chat.enter(f"/load {file}")
        assert "absent" in chat.enter(f"/load {tmp_path}/absent")
        assert said(chat, file) == ["one", "xxx"]


def test_loading_asks_before_it_replaces_unsaved_turns(file):
    with Chat(*brief()) as chat:
        chat.enter("one")
        chat.enter(f"/save {file}")
        assert "Loaded 1 turn" in chat.enter(f"/load {file}")
        chat.enter("two")
        assert "not saved" in chat.enter(f"/load {file}")
        assert "is not sent" in chat.enter("three")
        assert "2 turns" in chat.enter("/stats")
        chat.enter(f"/load {file}")
        assert "Loaded 1 turn" in chat.enter("y")


def test_saving_asks_before_it_replaces_another_file(tmp_path, file):
    file.write_text("notes")
    file.chmod(0o640)
    (link := tmp_path / "link").symlink_to(file)
    with Chat(*brief()) as chat:
        assert "\nReplace " in chat.enter(f"/save {link}")
        chat.enter("")
        assert file.read_text() == "notes"
        chat.enter(f"/save {link}")
        chat.enter("y")
        assert "not a regular file" in chat.enter(f"/save {tmp_path}")
        assert "No such file" in chat.enter(f"/save {tmp_path}/absent/chat.json")
    assert json.loads(file.read_text())["version"] == 1
    assert link.is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o640


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_save_that_fails_leaves_the_old_file(tmp_path, file):
    with Chat(*brief(), "--no-history") as chat:
        before = chat.saved(file)
        chat.enter("long " * 100)
        resource.prlimit(chat.process.pid, resource.RLIMIT_FSIZE, (300, 300))
        assert "error: cannot write" in chat.enter("/save")
    assert json.loads(file.read_text()) == before and list(tmp_path.iterdir()) == [file]


def test_a_full_context_drops_turns_only_when_told(file):
    with Chat(*brief(), "--context", 200, "--system", "Stay.") as chat:
        for digit in "1234":
            assert "full" not in chat.enter(digit * 15)
        before = said(chat, file)
        long = "5" * 80
        assert re.search(r"Drop the oldest \d of 4 turns\? \[y/N\]", chat.enter(long))
        chat.enter("n")
        assert said(chat, file) == before
        count = int(re.search(r"oldest (\d)", chat.enter("/retry"))[1])
        chat.enter("y")
        assert said(chat, file) == ["Stay.", *before[1 + 2 * count :], long, "xxx"]


def test_a_reply_that_fills_the_context_can_be_asked_again(file):
    with Chat(*brief(), "--context", 120) as chat:
        chat.enter("1" * 60)
        chat.enter("/set max_tokens 50")
        assert "and answer again?" in chat.enter("2")
        chat.enter("y")
        assert said(chat, file) == ["2", "x" * 50]


def test_an_error_costs_neither_the_message_nor_its_image(tmp_path, file):
    model = make_assistant(tmp_path / "assistant")
    template = model / "chat_template.jinja"
    refusal = (
        "{% if messages[0].content == 'Refuse.' and messages[1:] %}{{ raise_exception('no!') }}{% endif %}"
    )
    template.write_text(refusal + template.read_text())
    with Chat(model, "--max-tokens", 2, "--system", "Refuse.", "--image", PHOTO) as chat:
        assert "no!" in chat.enter(pasted("one\ntwo"))
        assert "no!" in chat.enter(UP + "!")
        chat.enter("/system none")
        chat.enter("/retry")
        [[image, text], _] = said(chat, file)
    assert image["type"] == "image_url" and text["text"] == "one\ntwo!"


def test_ctrl_c_keeps_the_part_that_was_said(tmp_path, file):
    with Chat(*scripted(tmp_path / "model", "word ", 150_000)) as chat:
        chat.type("Hi\r")
        chat.expect("word word")
        chat.fall_behind()
        chat.type("\x03")
        assert "stopped" in chat.expect(PROMPT)
        [_, reply] = said(chat, file)
        assert chat.leave() == 0
    assert reply.split() == " ".join(chat.rows()).partition("> Hi")[2].partition("stopped")[0].split()


def test_what_is_typed_during_a_reply_outlasts_ctrl_c_but_not_ctrl_z(tmp_path):
    with Chat(*scripted(tmp_path / "model", "word ", 150_000)) as chat:
        chat.type("Hi\r")
        chat.expect("word word")
        chat.type("not for the shell\x1a")
        chat.expect(PROMPT)  # With no shell to stop for, the chat takes the terminal back at once.
        chat.type("next\x03")
        chat.expect("stopped")
        chat.wait_for_cursor("> next", "")
