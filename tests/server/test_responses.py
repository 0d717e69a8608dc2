"""OpenAI's Responses API."""

import json
import re

import jsonschema
import pytest
from client_types import check, named_events
from openai.types.responses import Response, ResponseStreamEvent
from scripted import (
    ANSWER,
    CALLS,
    CHAT_TOOLS,
    INSIDE_THE_CALL,
    REASONING,
    RESPONSES_TOOLS,
    SCHEMAS,
    TEXT,
    prompt_in,
)
from serving import HELLO, Server, copy_fixture, poison_embedding

RESPONSES = "/v1/responses"
REQUEST = {"model": "any", "input": "Hello there", "max_output_tokens": 999, "temperature": 0}
ALSO = ["store", "name", "status"]  # The API sends these where the client's types lack them.
MIRROR = {"role": "user", "content": "MIRROR"}
SEQUENCE = re.compile(
    r"created (in_progress )+(output_item\.added "
    r"((\w+_part)\.added (\w+_text)\.delta (\5\.delta )*\5\.done \4\.done |(\w+\.delta )*\w+\.done )"
    r"output_item\.done )*(completed|incomplete|failed)"
)


def text_of(item):
    parts = item.get("content") or item.get("summary")
    return parts[0]["text"] if parts else item.get("arguments", item.get("input"))


def replay(events):
    """Checks a stream, and returns its last response."""
    assert [check(ResponseStreamEvent, e, ALSO)["sequence_number"] for e in events] == list(
        range(len(events))
    )
    assert SEQUENCE.fullmatch(" ".join(event["type"].removeprefix("response.") for event in events))
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    assert events[0]["response"]["id"] == response["id"] and events[0]["response"]["output"] == []
    assert len({item["id"] for item in response["output"]}) == len(response["output"])
    for index, item in enumerate(response["output"]):
        added, *inner, done = (event for event in events if event.get("output_index") == index)
        assert (added["item"]["id"], added["item"]["status"], done["item"]) == (
            item["id"],
            "in_progress",
            item,
        )
        assert not text_of(added["item"]) and all(event["item_id"] == item["id"] for event in inner)
        assert "".join(event.get("delta", "") for event in inner) == text_of(item)
        wholes = [event[name] for event in inner for name in ("text", "arguments", "input") if name in event]
        assert wholes == [text_of(item)]
    return response


def ask(server, **options):
    """Asks streamed and not, checks that both say the same, and returns what they said."""
    body = REQUEST | options
    whole = check(Response, server.json(RESPONSES, body), ALSO)
    streamed = replay(named_events(server.request(RESPONSES, body | {"stream": True})))
    nameless = {"id": None, "call_id": None}
    assert [item | nameless for item in streamed["output"]] == [item | nameless for item in whole["output"]]
    assert streamed["status"] == whole["status"]
    assert streamed["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    return whole


def calls_of(response):
    calls = [item for item in response["output"] if item["type"] == "function_call"]
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def test_reasoning_text_and_calls_are_items(scripted):
    response = ask(scripted, tools=RESPONSES_TOOLS, instructions="Be brief.", metadata={"a": "b"})
    reasoning, message, *_ = response["output"]
    assert (text_of(reasoning), text_of(message), calls_of(response)) == (REASONING, TEXT, CALLS)
    assert (response["status"], response["tools"], response["store"]) == ("completed", RESPONSES_TOOLS, True)
    assert (response["instructions"], response["metadata"]) == ("Be brief.", {"a": "b"})
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] >= 3


def test_thinking_can_be_turned_off_or_given_a_budget(scripted):
    assert ask(scripted, reasoning={"effort": "none"})["output"][0]["type"] == "message"
    reasoning, message, *_ = ask(scripted, tools=RESPONSES_TOOLS, reasoning_budget=2)["output"]
    assert text_of(reasoning) in ("They ask", "They ask about the") and text_of(message) == TEXT


def test_reasoning_comes_back_in_any_of_its_forms(scripted):
    plain, message = ask(scripted)["output"]
    rich, _ = ask(scripted, reasoning={"summary": "auto"}, include=["reasoning.encrypted_content"])["output"]
    assert rich["summary"] == [{"type": "summary_text", "text": REASONING}]
    for item in (plain, rich | {"summary": []}, rich | {"encrypted_content": "from another server"}):
        body = {"input": [*HELLO, item, message, MIRROR]}
        assert f"<think>{REASONING}</think>{TEXT}" in prompt_in(scripted, RESPONSES, body)
    assert REASONING not in prompt_in(scripted, RESPONSES, body | {"reasoning": {"context": "current_turn"}})


def test_a_response_that_is_cut_short_is_incomplete(scripted):
    response = ask(scripted, tools=RESPONSES_TOOLS, max_output_tokens=INSIDE_THE_CALL)
    assert (response["status"], response["incomplete_details"]) == (
        "incomplete",
        {"reason": "max_output_tokens"},
    )
    assert [item["status"] for item in response["output"]] == ["completed", "completed", "incomplete"]
    assert response["output"][-1]["arguments"] == '{"city": "Par'


@pytest.mark.parametrize("seed", range(3))
def test_tool_choice_and_formats_hold_for_random_weights(server, seed):
    sampled = {"temperature": 1, "seed": seed}
    options = {"tools": [tool | {"strict": True} for tool in RESPONSES_TOOLS], "parallel_tool_calls": False}
    clock = {"type": "function", "name": "clock"}
    only_clock = {"type": "allowed_tools", "mode": "required", "tools": [clock]}
    for choice, names in [("required", set(SCHEMAS)), (clock, {"clock"}), (only_clock, {"clock"})]:
        [(name, arguments)] = calls_of(ask(server, tool_choice=choice, **options, **sampled))
        assert name in names
        jsonschema.validate(arguments, SCHEMAS[name])
    text = {"format": {"type": "json_schema", "name": "answer", "strict": True, "schema": ANSWER}}
    [message] = ask(server, text=text, **sampled)["output"]
    jsonschema.validate(json.loads(text_of(message)), ANSWER)


def test_custom_tools_and_namespaces(server):
    quote, letter = (server.json("/tokenize", {"prompt": text})["tokens"][0] for text in '"q')
    # The penalty lets the letter come once, and then the quote that ends the text.
    short = {"logit_bias": {letter: 100, quote: 60}, "presence_penalty": 2, "frequency_penalty": 2}
    group = {
        "type": "namespace",
        "name": "files",
        "description": "",
        "tools": [{"type": "custom", "name": "patch"}],
    }
    options = {"tools": [group], "tool_choice": "required", "parallel_tool_calls": False}
    [call] = ask(server, **options, **short)["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("custom_tool_call", "files", "patch")
    assert set(call["input"]) == {"q"}


def codex_request(last_words):
    def message(role, text, kind="input_text"):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    thought = [{"type": "reasoning_text", "text": "Hm."}]
    return {
        "model": "any",
        "instructions": "One.",
        "input": [
            message("developer", "Two."),
            message("user", "The folder."),
            message("user", "The sky?"),
            {"type": "reasoning", "summary": [], "content": thought, "encrypted_content": None},
            message("assistant", "So.", "output_text") | {"phase": "commentary"},
            {"type": "function_call", "call_id": "id0", "name": "clock", "arguments": '{"zone":"UTC"}'},
            {
                "type": "custom_tool_call",
                "call_id": "id1",
                "namespace": "files",
                "name": "patch",
                "input": "+a",
            },
            {
                "type": "local_shell_call",
                "call_id": "id2",
                "status": "completed",
                "action": {"command": ["ls"]},
            },
            {
                "type": "function_call_output",
                "call_id": "id0",
                "output": [{"type": "input_text", "text": "Noon."}],
            },
            {"type": "custom_tool_call_output", "call_id": "id1", "output": "Done."},
            {"type": "local_shell_call_output", "id": "id2", "output": last_words},
        ],
        "tools": [tool | {"strict": False} for tool in RESPONSES_TOOLS],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "client_metadata": {"x-codex-installation-id": "1"},
    }


def test_a_request_of_codex_is_the_same_chat(scripted, server):
    functions = [
        ("clock", {"zone": "UTC"}),
        ("files__patch", {"input": "+a"}),
        ("local_shell", {"command": ["ls"]}),
    ]
    calls = [
        {"id": f"id{i}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for i, (name, arguments) in enumerate(functions)
    ]
    chat = [
        {"role": "system", "content": "One."},
        {"role": "developer", "content": "Two."},
        {"role": "user", "content": "The folder.\n\nThe sky?"},
        {"role": "assistant", "reasoning_content": "Hm.", "content": "So.", "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": f"id{i}", "content": s}
            for i, s in enumerate(["Noon.", "Done.", "MIRROR"])
        ),
    ]
    expected = prompt_in(scripted, "/v1/chat/completions", {"messages": chat, "tools": CHAT_TOOLS})
    assert prompt_in(scripted, RESPONSES, codex_request("MIRROR")) == expected
    assert calls_of(ask(scripted, **codex_request("a.txt"))) == CALLS
    # A model that cannot think takes it too.
    assert ask(server, **codex_request("a.txt"), max_output_tokens=2)["status"] == "incomplete"


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"text": {"verbosity": 1}}, "verbosity"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tools": [{"type": "custom", "name": "a", "format": {"type": "grammar"}}]}, "grammar"),
        ({"tools": RESPONSES_TOOLS * 2}, "tools[2].name"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"id": "msg_1"}]}, "item_reference"),
        ({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "web_search_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "input_file"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "file_id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_honoured_is_refused_by_name(server, options, word):
    assert word in server.error(RESPONSES, REQUEST | options)["message"]


def test_a_failure_ends_the_stream(tmp_path):
    model = copy_fixture("mistral", tmp_path)
    poison_embedding(model, 511)
    failing = REQUEST | {"logit_bias": {"511": 100}}
    with Server(model) as server:
        assert "not finite" in server.error(RESPONSES, failing, 500)["message"]
        response = replay(named_events(server.request(RESPONSES, failing | {"stream": True})))
        assert response["status"] == "failed" and "not finite" in response["error"]["message"]
