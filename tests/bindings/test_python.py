"""The Python package, as ./dev lays it out in build/python."""

import json
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import ingot
import pytest
from assistant import ADAPTER, CITY, OTHER_PHOTO, PHOTO, make_assistant
from ingot import _environment
from ingot_command import MODEL, TIMEOUT, output

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_assistant(tmp_path_factory.mktemp("python") / "my model", context=1 << 18)


@pytest.fixture(scope="module")
def model(folder):
    """It runs one request at a time, so one that was left running holds up the next for minutes."""
    return ingot.load(folder, device="cpu", threads=1, max_running=1)


def python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(ingot.__file__).parents[1])}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, timeout=TIMEOUT)


@contextmanager
def interrupted():
    """The signal comes from a Python thread, which runs only if the GIL is released."""
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        yield


def test_the_command():
    assert python("-m", "ingot", "--version").stdout.decode().split()[1] == ingot.__version__
    assert python("-m", "ingot", "run", "/nowhere", "Hi").returncode == 1


def test_replies_are_the_commands(folder, model):
    options = {"max_tokens": 20, "temperature": 0.8, "seed": 5}
    flags = ["--device", "cpu", "--max-tokens", 20, "--temperature", 0.8, "--seed", 5]
    reply = model.chat("Hé", **options)
    assert reply.text + "\n" == output("run", folder, "Hé", *flags)
    assert (reply.finish_reason, reply.usage.generated_tokens) == ("length", 20)
    assert model.complete(model.encode_chat("Hé"), **options).tokens == reply.tokens
    assert model.complete("Hé", **options).text + "\n" == output("run", folder, "Hé", "--raw", *flags)


def test_a_stream_adds_up_to_the_reply(model):
    stream = model.stream([{"role": "user", "content": "Hi"}], max_tokens=30, logprobs=2)
    chunks = list(stream)
    reply = stream.collect()
    assert len(chunks) > 1 and "".join(chunk.text for chunk in chunks) == reply.text
    assert [token for chunk in chunks for token in chunk.tokens] == reply.tokens
    assert all(next(iter(token.top.items())) == (token.token, token.logprob) for token in reply.tokens)
    assert list(stream) == []


def test_a_token_can_be_banned(model):
    [best] = model.complete("Hi", max_tokens=1, logprobs=2).tokens
    [second] = model.complete("Hi", max_tokens=1, logit_bias={best.token: -math.inf}).tokens
    assert [best.token, second.token] == list(best.top)


def test_a_reply_that_loops_says_so(model):
    stuck = {model.encode("~", add_special=False)[0]: 100}
    reply = model.complete("Hi", logit_bias=stuck)
    assert (reply.finish_reason, reply.looped) == ("length", True)
    assert not model.complete("Hi", logit_bias=stuck, max_tokens=1100).looped


def test_scopes_share_no_prefix(model):
    prompt = list(range(100, 200))
    model.session(cache_scope="a").prefill(prompt)
    cached = [model.complete(prompt, max_tokens=1, cache_scope=scope).usage.cached_tokens for scope in "ba"]
    assert cached[0] == 0 and cached[1] > 0


def test_a_request_and_a_session_pick_an_adapter(folder):
    model = ingot.load(folder, device="cpu", threads=1, context_tokens=512, adapters={"sql": ADAPTER})
    prompt = json.loads((ADAPTER / "expected.json").read_text())["prompts"][0]
    token, logprob = prompt["steps"][0]["top"][0]
    [tuned] = model.complete(prompt["ids"], adapter="sql", max_tokens=1, temperature=0, logprobs=0).tokens
    assert (tuned.token, tuned.logprob) == (token, pytest.approx(logprob, abs=0.02))
    assert model.session(adapter="sql").prefill(prompt["ids"], temperature=0).logprob == tuned.logprob
    assert model.session().prefill(prompt["ids"], temperature=0).logprob != tuned.logprob
    with pytest.raises(ingot.Error, match="no adapter other"):
        model.complete("Hi", adapter="other")
    with pytest.raises(ingot.Error, match="adapters must be"):
        ingot.load(folder, adapters=[ADAPTER])


def test_notices_become_warnings():
    with pytest.warns(RuntimeWarning, match="budget") as caught:
        ingot.load(MODEL, device="cpu", memory_bytes=1 << 50)
    assert caught[0].filename == __file__


def test_images(model):
    def ask(*arguments, **options):
        return model.chat(*arguments, max_tokens=1, logprobs=0, **options).tokens

    reply = ask("What?", images=[PHOTO])
    assert reply == ask([ingot.message("user", "What?", [PHOTO.read_bytes()])])
    assert reply != ask("What?", images=[str(OTHER_PHOTO)])
    with pytest.raises(ingot.Error, match="ingot.message"):
        ask([ingot.message("user", "What?")], images=[PHOTO])
    with pytest.raises(ingot.Error, match="JPEG"):
        ask("What?", images=[b"%PDF-1.7"])


def test_a_tool_is_called_and_answered(model):
    messages = [ingot.message("user", "Rain?")]
    stream = model.stream(messages, tools=TOOLS, tool_choice="required", parallel_tool_calls=False)
    pieces = [chunk.tool_call for chunk in stream if chunk.tool_call]
    reply = stream.collect()
    [call] = reply.tool_calls
    assert reply.finish_reason == "tool_calls" and json.loads(call.arguments)["day"] == 1
    assert {(piece.id, piece.name) for piece in pieces} == {(call.id, "weather")}
    assert "".join(piece.arguments for piece in pieces) == call.arguments
    prompt = model.decode(model.encode_chat([*messages, reply.message, call.result("Sleet")], tools=TOOLS))
    assert '"day": 1}}\n</tool_call><|im_end|>\n<|im_start|>tool\nSleet' in prompt


def test_a_schema_and_reasoning(model):
    stream = model.stream("Where?", json_schema=CITY, reasoning_effort="high", reasoning_budget=8)
    reasoning = "".join(chunk.reasoning for chunk in stream)
    reply = stream.collect()
    assert reasoning and reasoning == reply.reasoning == reply.message["reasoning_content"]
    assert list(json.loads(reply.text)) == ["place", "day"]


def test_a_choice_and_a_regex(model):
    assert model.chat("Where?", choice=["Oslo", "Lima"], reasoning_budget=0).text in ("Oslo", "Lima")
    assert model.chat("When?", regex="19[0-9]{2}", reasoning_budget=0).text in map(str, range(1900, 2000))


def test_a_session_steps_as_generation_does(model):
    prompt = model.encode("Once upon")
    expected = model.complete(prompt, max_tokens=2, logprobs=0).tokens
    session = model.session()
    first = session.prefill(prompt, logits=True)
    branch = session.fork()
    second = branch.decode(first.token)
    assert [(step.token, step.logprob) for step in (first, second)] == [
        (t.token, t.logprob) for t in expected
    ]
    assert first.logits.index(max(first.logits)) == first.token and not second.logits
    assert (session.tokens, branch.tokens) == (prompt, [*prompt, first.token])


def test_threads_share_a_model():
    model = ingot.load(MODEL, device="cpu", threads=1)

    def ask(number):
        return model.chat(str(number), max_tokens=50).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(16))) == list(map(ask, range(16)))


def test_a_stream_stops_when_it_is_cancelled_left_or_dropped(model):
    with model.stream("Hi", ignore_eos=True) as left:
        next(left)
    assert left.collect().finish_reason == "cancelled"
    cancelled = model.stream("Hi", ignore_eos=True)
    threading.Timer(0.1, cancelled.cancel).start()
    assert cancelled.collect().finish_reason == "cancelled"
    next(model.stream("Hi", ignore_eos=True))
    assert model.chat("Hi", max_tokens=1).usage.generated_tokens == 1


def test_ctrl_c_stops_a_reply_and_a_prefill(model):
    with interrupted():
        model.chat("Hi", ignore_eos=True)
    stream = model.stream_completion([1] * 250_000)
    with interrupted():
        next(stream)
    assert stream.collect().finish_reason == "cancelled"
    session = model.session()
    with interrupted():
        session.prefill([2] * 250_000)
    assert session.tokens == [] and session.prefill([2]).logprob < 0


def test_ctrl_c_stops_a_download_that_has_stalled(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "600")
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with interrupted():
            ingot.load("acme/tiny")


def test_progress_comes_on_the_calling_thread_and_may_raise():
    seen = []
    ingot.load(MODEL, progress=lambda *report: seen.append((*report, threading.current_thread())))
    stage, done, total, thread = seen[-1]
    assert (stage, done, thread) == ("load", total, threading.current_thread())
    with pytest.raises(ZeroDivisionError):
        ingot.load(MODEL, progress=lambda *_: 1 / 0)


def test_python_exits_quietly_while_daemon_threads_generate(folder):
    program = """if True:
        import ingot, sys, threading, time
        model = ingot.load(sys.argv[1], threads=1)
        threading.Thread(target=lambda: model.chat("Hi", ignore_eos=True), daemon=True).start()
        threading.Thread(target=lambda: model.session().prefill([1] * 250_000), daemon=True).start()
        time.sleep(0.3)"""
    result = python("-c", program, folder)
    assert (result.returncode, result.stderr) == (0, b"")


def test_errors_name_their_cause(model):
    cases = [
        (lambda: ingot.load(b"/nowhere\xff"), "not_found", "nowhere"),
        (lambda: ingot.load(MODEL, quantise="int4"), "invalid_argument", "quantise"),
        (lambda: model.chat("Hi", temperature=math.nan), "invalid_argument", "temperature"),
        (lambda: model.chat("Hi", seed=object()), "invalid_argument", "seed"),
        (lambda: model.complete("Hi", tools=TOOLS), "invalid_argument", "tools"),
        (lambda: model.complete([1] * 300_000), "context_length_exceeded", "300000"),
        (lambda: model.session().decode(10**6), "invalid_argument", "1000000"),
    ]
    for action, code, word in cases:
        with pytest.raises(ingot.Error, match=word) as caught:
            action()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (copy.code, str(copy)) == (code, str(caught.value))


def test_the_library_knows_every_typed_option(model):
    def unset(options):
        return dict.fromkeys(typing.get_type_hints(options))

    assert ingot.load(MODEL, **unset(ingot.LoadOptions)).context_tokens == 4096
    assert model.chat("Hi", **unset(ingot.ChatOptions) | {"max_tokens": 1}).tokens
    assert model.session().prefill([1], **unset(ingot.StepOptions)).logprob < 0


def test_the_systems_certificates_are_found_unless_the_user_names_some(tmp_path, monkeypatch):
    (tmp_path / "bundle").touch()
    monkeypatch.setattr(
        _environment, "CERTIFICATE_FILES", [str(tmp_path / "absent"), str(tmp_path / "bundle")]
    )
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert _environment.environment()["SSL_CERT_FILE"] == bytes(tmp_path / "bundle")
    monkeypatch.setenv("SSL_CERT_FILE", "mine")
    assert _environment.environment()["SSL_CERT_FILE"] == b"mine"


def test_a_prompt_is_read_from_the_cache_on_disk(folder, tmp_path):
    def complete():
        loaded = ingot.load(folder, device="cpu", cache_dir=tmp_path, cache_dir_bytes=1 << 24)
        return loaded.complete(list(range(10, 210)), max_tokens=4, temperature=0)

    cold, warm = complete(), complete()
    assert cold.usage.cached_tokens == 0 and warm.usage.cached_tokens >= 192
    assert warm.tokens == cold.tokens
    with pytest.raises(ingot.Error, match="no folder"):
        ingot.load(folder, device="cpu", cache_dir_bytes=1 << 24)
