"""The C API, through a foreign function interface."""

import ctypes
import json
import sys
import threading
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace

import pytest
from assistant import CITY, OTHER_PHOTO, PHOTO, make_assistant
from ingot_command import INGOT, output

INVALID_ARGUMENT, CONTEXT_LENGTH_EXCEEDED, NOT_FOUND = 2, 3, 4
UNSUPPORTED, OUT_OF_MEMORY, CANCELLED = 6, 7, 11
TEXT, REASONING, TOOL_CALL, FINISH = 1, 2, 3, 4
FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED, FINISH_TOOL_CALLS = 1, 2, 3, 4

library = ctypes.CDLL(INGOT.parents[1] / ("libingot.dylib" if sys.platform == "darwin" else "libingot.so"))
library.ingot_error_message.restype = library.ingot_version.restype = c_char_p
Progress = ctypes.CFUNCTYPE(c_int, c_int64, c_int64, c_void_p)


class Event(ctypes.Structure):
    """The layout of the first release, which later ones must keep."""

    _fields_ = [
        ("kind", c_int),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("call_index", c_int),
        ("call_id", c_char_p),
        ("call_name", c_char_p),
        ("finish_reason", c_int),
        *((f"{name}_tokens", c_int) for name in ["prompt", "cached", "generated", "reasoning"]),
    ]


class Image(ctypes.Structure):
    _fields_ = [("bytes", c_char_p), ("size", c_size_t)]


class Failure(Exception):
    pass


def call(name, *arguments):
    function = getattr(library, f"ingot_{name}")
    function.restype = c_void_p
    arguments = [json.dumps(value) if isinstance(value, dict) else value for value in arguments]
    error = c_void_p(function(*(value.encode() if isinstance(value, str) else value for value in arguments)))
    if error:
        failure = Failure(library.ingot_error_code(error), library.ingot_error_message(error).decode())
        library.ingot_error_free(error)
        raise failure


def make(name, *arguments):
    handle = c_void_p(1)
    try:
        call(name, *arguments, byref(handle))
    except Failure:
        assert not handle
        raise
    return handle


def refusal(action, *arguments):
    with pytest.raises(Failure) as caught:
        action(*arguments)
    return caught.value.args


def events(generation):
    event = POINTER(Event)()
    while call("generation_next", generation, byref(event)) or event:
        fields = {name: getattr(event[0], name) for name, _ in Event._fields_}
        yield SimpleNamespace(
            **fields | {"text": ctypes.string_at(fields["text"], fields["text_size"]).decode()}
        )


def joined(events, kind=TEXT):
    return "".join(event.text for event in events if event.kind == kind)


def ask(text, *files):
    chat = make("chat_new", None)
    images = [Image(file.read_bytes(), file.stat().st_size) for file in files]
    call("chat_add", chat, "user", text, (Image * len(images))(*images), c_size_t(len(images)))
    return chat


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(make_assistant(tmp_path_factory.mktemp("c") / "my model", context=1 << 18))


@pytest.fixture(scope="module")
def model(folder):
    model = make("model_load", folder, {"device": "cpu", "threads": 1, "max_running": 2}, None, None)
    yield model
    library.ingot_model_free(model)


def test_the_version():
    assert output("--version").split()[1] == library.ingot_version().decode()


def test_replies_are_the_commands(folder, model):
    options = {"max_tokens": 20, "temperature": 0.8, "seed": 2**64 - 1, "stop": None}
    flags = ["--device", "cpu", "--max-tokens", 20, "--temperature", 0.8, "--seed", 2**64 - 1]
    *pieces, finish = events(make("generate", model, ask("Hi"), options))
    assert joined(pieces) + "\n" == output("run", folder, "Hi", *flags)
    assert (finish.kind, finish.finish_reason, finish.generated_tokens) == (FINISH, FINISH_LENGTH, 20)
    request = make("chat_new", {"messages": [{"role": "user", "content": "Hi"}]})
    *again, second = events(make("generate", model, request, options))
    assert joined(again) == joined(pieces) and second.cached_tokens == finish.prompt_tokens - 1
    raw = joined(events(make("complete", model, "Hi", options)))
    assert raw + "\n" == output("run", folder, "Hi", "--raw", *flags)


def test_a_generation_outlives_its_model_and_is_cancelled_from_another_thread(folder):
    model, chat = make("model_load", folder, None, None, None), ask("Hi")
    generation = make("generate", model, chat, {"ignore_eos": True})
    library.ingot_chat_free(chat)
    library.ingot_model_free(model)
    threading.Timer(0.1, library.ingot_generation_cancel, [generation]).start()
    assert list(events(generation))[-1].finish_reason == FINISH_CANCELLED
    assert list(events(generation)) == []
    library.ingot_generation_free(generation)


def test_progress_is_reported_and_can_cancel(folder):
    seen = []
    watch = Progress(lambda done, total, data: seen.append((done, total, data)) or 0)
    library.ingot_model_free(make("model_load", folder, None, watch, c_void_p(42)))
    assert seen[-1][0] == seen[-1][1] > 0 and seen[-1][2] == 42
    assert refusal(make, "model_load", folder, None, Progress(lambda *_: 1), None)[0] == CANCELLED


def test_a_load_keeps_its_notices(folder):
    library.ingot_model_notices.restype = c_char_p
    model = make("model_load", folder, {"device": "cpu", "memory_bytes": 1 << 50}, None, None)
    assert b"budget" in library.ingot_model_notices(model)
    assert library.ingot_model_notices(None) == b""
    library.ingot_model_free(model)


def test_a_reply_that_loops_says_so(model):
    class LaterEvent(ctypes.Structure):
        _fields_ = [*Event._fields_, ("looped", c_int)]

    generation = make("complete", model, "Hi", {"logit_bias": {"70": 100}})
    event = POINTER(LaterEvent)()
    while not event or event[0].kind != FINISH:
        call("generation_next", generation, byref(event))
    assert (event[0].finish_reason, event[0].looped) == (FINISH_LENGTH, 1)
    library.ingot_generation_free(generation)


def test_an_image_changes_the_reply(model):
    chats = [ask("What?", PHOTO), ask("What?", PHOTO), ask("What?", OTHER_PHOTO)]
    same, again, other = (joined(events(make("generate", model, chat, {"max_tokens": 30}))) for chat in chats)
    assert same == again != other
    assert refusal(ask, "What?", PHOTO.with_name("config.json"))[0] in (INVALID_ARGUMENT, UNSUPPORTED)


def test_a_schema_keeps_its_order_and_leaves_the_reasoning_free(model):
    chat = ask("Where?")
    call("chat_set_reasoning_effort", chat, "high")
    reply = list(events(make("generate", model, chat, {"reasoning_budget": 8, "json_schema": CITY})))
    assert joined(reply, REASONING) and reply[-1].reasoning_tokens > 0
    assert list(json.loads(joined(reply))) == ["place", "day"] and reply[-1].finish_reason == FINISH_STOP


@pytest.mark.parametrize("options", [{"choice": ["Oslo", "Lima"]}, {"regex": "Oslo|Lima"}])
def test_a_choice_and_a_regex(model, options):
    reply = events(make("generate", model, ask("Where?"), options | {"reasoning_budget": 0}))
    assert joined(reply) in ("Oslo", "Lima")


def test_a_tool_is_called_and_answered(model):
    chat = ask("Rain?")
    call("chat_add_tool", chat, "weather", "The weather", CITY, 1)
    generation = make("generate", model, chat, {"tool_choice": "required", "parallel_tool_calls": False})
    *pieces, finish = events(generation)
    [(index, call_id, name)] = {(piece.call_index, piece.call_id, piece.call_name) for piece in pieces}
    assert (index, name, finish.finish_reason) == (0, b"weather", FINISH_TOOL_CALLS)
    assert json.loads(joined(pieces, TOOL_CALL))["place"] in ("Oslo", "Lima")
    call("chat_add_reply", chat, generation)
    call("chat_add_tool_result", chat, call_id, "Rain")
    *_, second = events(make("generate", model, chat, {"max_tokens": 1}))
    assert second.prompt_tokens > finish.prompt_tokens + 20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temprature": 1}, 'no option "temprature"'),
        ({"temperature": "hot"}, 'temperature must be a number, but is "hot"'),
        ({"temperature": -1}, "temperature must be from 0"),
        ({"max_tokens": 1.5}, "max_tokens must be an integer"),
        ({"max_tokens": 2**32}, "max_tokens must be from"),
        ({"stop": ["a", ["b"]]}, "stop must be a string, but is an array"),
        ({"logit_bias": {"1x": 1}}, "logit_bias must be keyed by token ids"),
        ({"tool_choice": "any"}, 'tool_choice must be one of "auto", "none", "required"'),
        pytest.param('{"json_schema": ' + "[" * 100_000 + "]" * 100_000 + "}", "nests deeper", id="deep"),
        ("[]", "a JSON object"),
        (b'{"stop": "\xff"}', "not JSON"),
    ],
)
def test_wrong_options_are_refused_by_name(model, options, words):
    code, message = refusal(make, "complete", model, "Hi", options)
    assert code == INVALID_ARGUMENT and words in message


def test_options_may_be_written_in_any_way_that_json_allows(folder, model):
    [letter] = json.loads(output("tokenize", folder, stdin=b"x"))
    bias = f'"logit_bias" :\t{{ "{letter}" : 1e2 }}'
    options = f'\ufeff {{\r\n"stop": ["]}},:\\"", "\\\\"], {bias}, "max_tokens": 9, "max_token\\u0073":3 }} '
    assert joined(events(make("complete", model, "Hi", options))) == "xxx"
    assert joined(events(make("complete", model, "Hi", f'{{{bias},"stop":[ ],"max_tokens":1}}'))) == "x"
    assert joined(events(make("complete", model, "Hi", f'{{{bias},"stop":["{{","xx"]}}'))) == ""


def test_errors_have_their_codes(folder, model):
    assert refusal(make, "model_load", "nowhere", None, None, None)[0] == NOT_FOUND
    assert refusal(make, "model_load", folder, {"memory_bytes": 1000}, None, None)[0] == OUT_OF_MEMORY
    assert refusal(make, "complete", model, "1" * 300_000, None)[0] == CONTEXT_LENGTH_EXCEEDED
    assert refusal(make, "complete", model, "Hi", {"logprobs": 0})[0] == UNSUPPORTED
    assert refusal(make, "complete", model, b"\xff", None)[0] == INVALID_ARGUMENT
    assert refusal(make, "chat_new", "{")[0] == INVALID_ARGUMENT


def test_null_is_an_error_and_no_crash(model):
    assert refusal(make, "generate", model, None, None) == (INVALID_ARGUMENT, "chat is NULL")
    assert refusal(make, "complete", None, "Hi", None) == (INVALID_ARGUMENT, "model is NULL")
    assert refusal(make, "model_load", None, None, None, None) == (INVALID_ARGUMENT, "folder is NULL")
    assert refusal(call, "chat_new", None, None)[0] == INVALID_ARGUMENT
    assert (library.ingot_error_code(None), library.ingot_error_message(None)) == (0, b"")
    for name in ["error_free", "model_free", "chat_free", "generation_free", "generation_cancel"]:
        getattr(library, f"ingot_{name}")(None)
