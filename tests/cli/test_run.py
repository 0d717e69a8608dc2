import json
import signal

import pytest
from ingot_command import (
    FIXTURES,
    MODEL,
    ROOT,
    TIMEOUT,
    Terminal,
    always,
    error,
    ingot,
    output,
    start,
    tokenize,
)

PROMPT = r"(^|\n|\x1b\[K)> "


def scores(*arguments, **options):
    text = output("run", MODEL, "--max-tokens", 4, "--logprobs", 2, *arguments, **options)
    return [json.loads(line) for line in text.split("\n")[:-1]]


def test_a_reply_goes_to_standard_output_alone():
    result = ingot("run", MODEL, "Hi", "--max-tokens", 5, *always("x"))
    assert (result.returncode, result.stdout, result.stderr) == (0, b"xxxxx\n", b"")


def test_a_chat_prompt_is_the_rendered_template():
    request = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]}
    rendered = output("prompt", MODEL, "--request", "-", stdin=json.dumps(request).encode())
    assert scores("Hi", "--system", "Be brief.") == scores("--raw", stdin=rendered.encode())
    assert scores("Hi", "--system", "Be brief.") != scores("Hi")


def test_piped_text_stands_alone_or_follows_the_prompt():
    assert scores(stdin=b"\xef\xbb\xbfsome text\r\n") == scores("some text")
    assert scores("Sum up:", stdin=b"some text\n") == scores("Sum up:\n\nsome text")


def test_greedy_takes_the_best_candidate():
    lines = scores("Hi", "--temperature", 0)
    assert len(lines) == 4
    for line in lines:
        assert line["id"] == line["top"][0]["id"]
        assert line["top"][1]["logprob"] <= line["logprob"] < 0


def test_a_seed_repeats_a_reply():
    first, again, other = (scores("Hi", "--temperature", 2, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("option", [("--top-k", 1), ("--top-p", 1e-6), ("--min-p", 1)])
def test_the_narrowest_filter_is_greedy(option):
    assert scores("Hi", "--temperature", 5, *option) == scores("Hi", "--temperature", 0)


@pytest.mark.parametrize(
    "option", [("--presence-penalty", -2), ("--frequency-penalty", -2), ("--repetition-penalty", 0.01)]
)
def test_penalties_change_the_reply(option):
    greedy = ("Hi", "--temperature", 0, "--max-tokens", 40)
    assert scores(*greedy, *option) != scores(*greedy)


def test_any_stop_string_ends_the_reply():
    assert output("run", MODEL, "--stop", "xxx", "--stop", "y", "Hi", *always("x")) == "\n"
    assert output("run", MODEL, "Hi", "--stop", "xy", "--max-tokens", 3, *always("x")) == "xxx\n"


def test_a_full_context_is_reported():
    result = ingot("run", MODEL, "--raw", "1", "--context", 8, *always("x"))
    assert (result.returncode, result.stdout) == (0, b"xxxxxxx\n")
    assert b"context of 8 tokens is full" in result.stderr


def test_a_prompt_past_the_context_is_refused_with_both_sizes():
    line = error("run", MODEL, "--raw", "1" * 100, "--context", 64)
    assert "100 tokens" in line and "64" in line


@pytest.fixture
def endless(model_copy):
    """A model and options whose reply goes on until it is stopped."""
    config = json.loads((model_copy / "config.json").read_text())
    (model_copy / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 200_000}))
    return [model_copy, *always("x")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_one_reply(endless, number):
    with start("run", *endless, "Hi") as process:
        assert process.stdout.read(3) == b"xxx"
        process.send_signal(number)
        _, messages = process.communicate(timeout=TIMEOUT)
    assert (process.returncode, messages) == (128 + number, b"ingot: interrupted\n")


def test_ctrl_c_stops_the_reply_and_keeps_the_chat(endless):
    with Terminal("run", *endless) as terminal:
        for _ in range(2):
            terminal.expect(PROMPT)
            terminal.type("Hi\r")
            terminal.expect("xxx")
            terminal.type("\x03")
        terminal.expect(PROMPT)
        terminal.type("never sent")
        terminal.expect("sent")
        terminal.type("\x03")
        terminal.expect(PROMPT)
        terminal.type("\x04")
        terminal.expect("\n")
        assert terminal.process.wait(TIMEOUT) == 0


def ask(terminal, keys):
    terminal.type(keys + "\r")
    seen = terminal.expect(r"\r\n\r\n> ")
    return [json.loads(line[line.index('{"id"') :]) for line in seen.split("\r\n") if '{"id"' in line]


def test_a_chat_edits_remembers_and_clears():
    options = ("--temperature", 0, *always("x"))
    with Terminal("run", MODEL, "--max-tokens", 4, "--logprobs", 2, *options) as terminal:
        terminal.expect(PROMPT)
        first = ask(terminal, "aféz\x7f\x01c")  # Backspace, then back to the start of the line.
        assert first == scores("café", *options)
        assert ask(terminal, "\x1b[A") != first  # The same message again, from the history.
        ask(terminal, "/clear")
        terminal.type("one\\\r")
        terminal.expect(r"\n\. ")
        [lines, *_] = ask(terminal, "two")
        assert lines["logprob"] == pytest.approx(scores("one\ntwo", *options)[0]["logprob"], abs=0.01)
        terminal.type("/exit\r")
        terminal.expect("\n")
        assert terminal.process.wait(TIMEOUT) == 0


def test_a_chat_survives_a_message_that_is_too_long():
    with Terminal("run", MODEL, "--context", 64, "--max-tokens", 3, *always("x")) as terminal:
        terminal.expect(PROMPT)
        terminal.type("1" * 70 + "\r")
        terminal.expect("error: .*64.*/clear")
        terminal.expect(PROMPT)
        terminal.type("Hi\r")
        terminal.expect("xxx")


def test_a_reply_cannot_command_the_terminal():
    [escape] = tokenize("\x1b")
    with Terminal("run", MODEL, "Hi", "--max-tokens", 2, "--logit-bias", f"{escape}=100") as terminal:
        assert terminal.expect("\n").endswith("\\x1b\\x1b\r\n")


@pytest.fixture
def thinker(model_copy):
    """A model whose prompt opens the reasoning, and that says nothing but x."""
    (model_copy / "chat_template.jinja").write_text("{{ messages[-1].content }}<think>\n")
    return [model_copy, "Hi", *always("x")]


def test_reasoning_is_shown_apart_from_the_answer(thinker):
    result = ingot("run", *thinker, "--reasoning-budget", 3, "--max-tokens", 30)
    assert result.stderr == b"xxx\n\n"
    assert set(result.stdout) == set(b"x\n")
    result = ingot("run", *thinker, "--max-tokens", 4)
    assert result.stdout == b"\n"
    assert result.stderr.startswith(b"xxxx\n") and b"--reasoning-budget" in result.stderr


def test_thinking_is_turned_off_or_refused(thinker):
    result = ingot("run", *thinker, "--reasoning-effort", "none", "--max-tokens", 4)
    assert (result.stdout, result.stderr) == (b"xxxx\n", b"")
    assert "does not reason" in error("run", MODEL, "Hi", "--reasoning-effort", "high")
    assert "--raw" in error("run", MODEL, "Hi", "--raw", "--reasoning-budget", 1)


def test_a_schema_file_binds_the_answer(thinker, tmp_path):
    schema = tmp_path / "my schema.json"
    schema.write_bytes(b'\xef\xbb\xbf{"enum":\r\n[[1], [2]]}')
    assert json.loads(output("run", *thinker, "--json-schema", schema, "--reasoning-budget", 2)) in ([1], [2])
    assert "absent.json" in error("run", MODEL, "Hi", "--json-schema", tmp_path / "absent.json")


def test_a_schema_may_be_inline():
    assert json.loads(output("run", MODEL, "Hi", "--json-schema", ' {"const": "a/b"}')) == "a/b"
    assert "--json-schema: invalid JSON at line 1" in error("run", MODEL, "Hi", "--json-schema", "{const: 1}")


@pytest.mark.parametrize("option", ["--system", "--stop", "--json-schema"])
def test_an_argument_that_is_not_utf8_is_named(option):
    line = error("run", MODEL, "Hi", option, '{"caf\udce9": 1}')
    assert option in line and "UTF-8" in line


SEER = FIXTURES / "qwen3_vl"
PHOTO = ROOT / "tests/image/cases/baseline.jpg"
DRAWING = ROOT / "tests/image/cases/alpha.png"
BRIEF = ("--max-tokens", 2, "--logprobs", 0, "--temperature", 0)


def test_images_are_read_in_order():
    def look(*images):
        return output(
            "run", SEER, "What?", *BRIEF, *(word for image in images for word in ("--image", image))
        )

    assert len({look(), look(PHOTO), look(PHOTO, DRAWING), look(DRAWING, PHOTO)}) == 4


def test_an_image_is_refused_with_the_cause():
    assert "cannot take images" in error("run", MODEL, "What?", "--image", PHOTO)
    assert "config.json" in error("run", SEER, "What?", "--image", SEER / "config.json")
    assert "--raw" in error("run", SEER, "What?", "--raw", "--image", PHOTO)


def test_a_chat_takes_images(tmp_path):
    dropped = tmp_path / "my drawing.png"
    dropped.write_bytes(DRAWING.read_bytes())
    expected = output("run", SEER, "What?", *BRIEF, "--image", PHOTO, "--image", DRAWING)
    with Terminal("run", SEER, *BRIEF, "--image", PHOTO) as terminal:
        terminal.expect(PROMPT)
        terminal.type("/image absent.png\r")
        terminal.expect("error: .*absent.png")
        terminal.expect(PROMPT)
        terminal.type(f"/image '{dropped}' \r")
        terminal.expect(PROMPT)
        assert ask(terminal, "What?") == [json.loads(line) for line in expected.splitlines()]
