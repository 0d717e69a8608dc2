"""Typing, pasting and the history."""

import json
import shutil
import signal
import stat
import termios

import pytest
from chat_terminal import DOWN, END, HOME, LEFT, PROMPT, UP, Chat, brief, pasted, scripted
from ingot_command import ROOT, TIMEOUT, Terminal


@pytest.fixture
def sent(tmp_path):
    return lambda chat: [
        message["content"] for message in chat.saved(tmp_path / "chat.json")["messages"][::2]
    ]


@pytest.fixture
def history(tmp_path):
    return tmp_path / "state/ingot/history.jsonl"


def entries(history):
    return [json.loads(line)["text"] for line in history.read_text("utf-8").splitlines()]


def test_a_paste_is_one_message_and_can_be_edited(sent):
    with Chat(*brief()) as chat:
        chat.type(pasted("one\r\n\t鉄 two\r/exit\nfour") + UP + UP + END + LEFT)
        chat.wait_for_cursor(".     鉄 tw", "o")
        chat.enter("!" + HOME + "\x1b[3~" + DOWN + "x\x01zero\x1b\r")
        rows = chat.rows()
        assert rows[1:8] == ["> zero", ". one", ". 鉄 tw!o", ". x/exit", ". four", "", "xxx"]
        chat.enter(pasted("a\x03\x1b[2J\x1a b\\"))
        assert sent(chat) == ["zero\none\n鉄 tw!o\nx/exit\nfour", "a\x03\x1b[2J\x1a b\\"]
    assert b"\x1b[2J" not in chat.received


def test_a_paste_taller_than_the_screen_follows_the_cursor(sent):
    lines = [f"line {number}" for number in range(200)]
    with Chat(*brief(), size=(10, 80)) as chat:
        chat.type(pasted("\n".join(lines)))
        chat.wait_for_cursor(". line 199", "")
        chat.type(UP * 190 + "!")
        chat.wait_for_cursor(". line 9!", "")
        chat.enter(UP * 10 + DOWN)  # To the history, which is empty, and not back.
        lines[9] += "!"
        assert [row[2:] for row in chat.rows()[1:201]] == lines
        assert sent(chat) == ["\n".join(lines)]


def test_a_long_line_wraps_between_words_and_follows_a_resize():
    with Chat(*brief(), size=(24, 20)) as chat:
        chat.type("one two three fourteen" + LEFT * 3)
        chat.wait_for_cursor("  fourt", "een")
        chat.screen.resize(24, 40)
        chat.resize(24, 40)
        chat.wait_for_cursor("> one two three fourt", "een")


def test_a_long_draft_survives_a_look_at_the_history(sent):
    long = "word " * 300 + "end"
    with Chat(*brief()) as chat:
        chat.enter("one")
        chat.enter(pasted(long) + UP + DOWN)
        chat.type("discarded\x03")
        chat.expect(PROMPT)
        chat.enter(UP)
        chat.enter("on\x12")
        assert sent(chat) == ["one", long, "discarded", "one"]


def test_a_paste_past_the_limit_is_refused(sent):
    with Chat(*brief()) as chat:
        chat.type("kept" + pasted("1234567\n" * 600_000))
        chat.expect("error: the paste has more than 4.0 MiB")
        chat.enter("")
        assert sent(chat) == ["kept"]


def test_a_paste_during_a_reply_waits_unseen(tmp_path, sent):
    with Chat(*scripted(tmp_path / "model", "word ", 1500)) as chat:
        chat.type("Hi\r")
        chat.expect("word")
        chat.type(pasted("one\r\ntwo"))
        assert "one" not in chat.expect(PROMPT)
        chat.wait_for_cursor(". two", "")
        chat.type("\x03")
        chat.expect(PROMPT)
        assert sent(chat) == ["Hi"]


def test_tab_completes_commands_and_files(tmp_path):
    (tmp_path / "my chat.json").write_text("[]")
    with Chat(*brief()) as chat:
        assert "Loaded 0 turns" in chat.enter(f"/l\t{tmp_path}/my\t")


def test_editrc_may_choose_vi(tmp_path, sent):
    (tmp_path / "editrc").write_text("bind -v\n")
    with Chat(*brief()) as chat:
        chat.enter(pasted("one\ntwo") + LEFT + "!\x1b0xj")
        chat.enter(UP + "?")
        assert sent(chat) == ["ne\ntw!o", "ne\ntw!o?"]


def test_a_dumb_terminal_gets_no_escape_sequence():
    with Terminal("run", *brief(), env={"TERM": "dumb"}) as terminal:
        seen = terminal.expect("\n> ")
        terminal.type("one\\\ntwo\n")
        seen += terminal.expect(r"xxx\r\n.*3 tokens.*\r\n\r\n> ")
    assert "\x1b" not in seen


@pytest.mark.parametrize("number", [None, signal.SIGTERM, signal.SIGHUP])
def test_the_terminal_is_left_as_it_was_found(number):
    with Chat(*brief()) as chat:
        chat.enter("Hi")
        assert not termios.tcgetattr(chat.keyboard)[3] & termios.ECHO
        if number:
            chat.process.send_signal(number)
        assert chat.leave("" if number else "\x04") == (128 + number if number else 0)
        modes = termios.tcgetattr(chat.keyboard)
    wanted = termios.ECHO | termios.ICANON | termios.ISIG
    assert modes[3] & wanted == wanted and modes[0] & termios.ICRNL


def test_history_lasts_in_a_private_file(history, sent):
    with Chat(*brief()) as first, Chat(*brief()) as second:
        first.enter("one")
        second.enter("/stats")
        first.enter(pasted("two\nlines"))
    assert entries(history) == ["one", "/stats", "two\nlines"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (history, history.parent)] == [0o600, 0o700]
    with Chat(*brief()) as chat:
        chat.enter(UP)
        assert sent(chat) == ["two\nlines"]


def test_the_stored_history_opens_even_with_a_torn_line(history, sent):
    history.parent.mkdir(parents=True)
    shutil.copy(ROOT / "tests/stored/history_v1.jsonl", history)
    with history.open("a") as file:
        file.write('{"version":1,"te')
    with Chat(*brief()) as chat:
        chat.enter(UP)
        chat.enter("metal\x12")
        assert sent(chat) == ["two lines,\n\ten français", "Name a metal."]
    assert json.loads(history.read_text("utf-8").splitlines()[4])["text"].startswith("two")
    assert stat.S_IMODE(history.stat().st_mode) == 0o600


def test_history_is_cut_to_its_newest_entries(history):
    history.parent.mkdir(parents=True)
    history.write_text("".join(json.dumps({"version": 1, "text": str(n)}) + "\n" for n in range(1200)))
    with Chat(*brief()):
        assert entries(history) == [str(n) for n in range(200, 1200)]


@pytest.mark.parametrize(("options", "env"), [(["--no-history"], {}), ([], {"INGOT_NO_HISTORY": "1"})])
def test_history_can_be_turned_off(options, env, history, sent):
    with Chat(*brief(), *options, env=env) as chat:
        chat.enter("secret")
        chat.enter(UP)
        assert sent(chat) == ["secret", "secret"]
    assert not history.parent.parent.exists()


def test_a_history_that_cannot_be_written_is_told_once(tmp_path):
    (tmp_path / "state").write_text("a file")
    with Chat(*brief()) as chat:
        assert "history is not kept" in chat.enter("one")
        assert "history" not in chat.enter("two")
        chat.type("/exit\r")
        chat.expect(r"2004l")
        assert chat.process.wait(TIMEOUT) == 0
