"""What a reply looks like on a terminal. tests/terminal has the layout of each kind of block."""

import re

from chat_terminal import Chat, scripted
from ingot_command import Terminal, output

HOSTILE = """# Title

Some **bold** text, <b onclick="alert(1)">HTML</b>, a [link](javascript:alert(2)) and
![a pixel](https://example.invalid/pixel.png).

<script>alert(3)</script>

\x1b]0;title\x07 \x1b]52;c;aGk=\x07 \x1b[2J \u009b6n &#27;[31m back\x08\x08\rspace

| Metal | Z |
|---|--:|
| Iron | 26 |

- `one`

```py
print("\x1b[?1049h")
```
"""
SHOWN = [
    "Title",
    "",
    'Some bold text, <b onclick="alert(1)">HTML</b>, a link (javascript:alert(2)) and',
    "[image: a pixel] (https://example.invalid/pixel.png).",
    "",
    "<script>alert(3)</script>",
    "",
    r"\x1b]0;title\x07 \x1b]52;c;aGk=\x07 \x1b[2J \u009b6n \x1b[31m back\x08\x08\x0dspace",
    "",
    "Metal │  Z",
    "──────┼───",
    "Iron  │ 26",
    "",
    "• one",
    "",
    "── py " + "─" * 34,
    r'print("\x1b[?1049h")',
    "─" * 40,
]
OUR_SEQUENCES = r"\x1b\[([0-9;]*m|\d+[ABC]|[JK]|\?2004h)"
CONTROLS = r"[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def test_a_hostile_reply_is_readable_and_stays_text(tmp_path):
    with Chat(*scripted(tmp_path / "model", HOSTILE), size=(40, 100)) as chat:
        chat.enter("Hi")
    assert chat.rows()[3:-3] == SHOWN
    assert [cell.bold for cell in (chat.screen.buffer[5][column] for column in (0, 5, 10))] == [
        False,
        True,
        False,
    ]
    assert not re.search(CONTROLS, re.sub(OUR_SEQUENCES, "", chat.received.decode()))


def test_no_color_leaves_marks_in_place_of_styles(tmp_path):
    with Chat(*scripted(tmp_path / "model", HOSTILE), env={"NO_COLOR": "1"}) as chat:
        text = chat.enter("Hi")
    assert "# Title\n\nSome **bold** text" in text and "Iron  │ 26" in text
    assert not re.search(rb"\x1b\[[0-9;]*m", chat.received)


def test_a_pipe_gets_the_reply_as_it_is(tmp_path):
    model = scripted(tmp_path / "model", HOSTILE)
    assert output("run", *model, "Hi") == HOSTILE
    with (tmp_path / "out").open("wb") as file, Chat(*model, stdout=file) as chat:
        chat.enter("Hi")
    assert (tmp_path / "out").read_bytes().decode() == HOSTILE


def test_json_raw_text_and_no_markdown_are_not_rendered(tmp_path):
    folder, *script = scripted(tmp_path / "model", "**a** \x1b\n")
    for options, shown in [
        (script, "\x1b[0;1ma\x1b[0m \\x1b"),
        ([*script, "--no-markdown"], "**a** \\x1b"),
        ([*script, "--raw"], "**a** \\x1b"),
        (["--json-schema", r'{"const": "**a** \\*"}'], r'"**a** \\*"'),
    ]:
        with Terminal("run", folder, "Hi", *options) as terminal:
            assert terminal.expect("\r\n").strip() == shown


def test_redrawing_leaves_each_row_once(tmp_path):
    piece = "2|\n\n1. **some words that wrap around**\n\n```\n" + "code " * 6 + "\n```\n|a|b|\n|-|-|\n|1|2"
    model = scripted(tmp_path / "model", piece, 40)
    with Chat(*model, size=(6, 24)) as streamed:
        streamed.enter("Hi")
        streamed.saved(tmp_path / "chat.json")
    with Chat(*model, "--resume", tmp_path / "chat.json", size=(1000, 24)) as whole:
        expected = "\n".join(whole.rows()).partition("Hi\n\n")[2].removesuffix("\n>")
    assert expected.count("1 │ 22") == 39 and f"> Hi\n\n{expected}cut short" in "\n".join(streamed.rows())


def test_a_long_reply_is_not_drawn_again_and_again(tmp_path):
    count = 20_000
    with Terminal("run", *scripted(tmp_path / "model", "*some* words ", count)) as terminal:
        terminal.type("Hi\r")
        received = terminal.expect(f"{count} tokens")
    assert received.count("words") >= count
    assert len(received) < 2 * count * len("\x1b[0;3msome\x1b[0m words ")
