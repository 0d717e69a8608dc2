"""Anthropic's Messages API."""

import json

import jsonschema
import pytest
from anthropic.types import ErrorResponse, Message, MessageTokensCount, ModelInfo, RawMessageStreamEvent
from client_types import check, named_events
from scripted import (
    ANSWER,
    CALLS,
    CHAT_TOOLS,
    INSIDE_THE_CALL,
    MESSAGES_TOOLS,
    REASONING,
    SCHEMAS,
    TEXT,
    prompt_in,
)
from serving import FIXTURES, HELLO, Server, copy_fixture, poison_embedding

MESSAGES = "/v1/messages"
REQUEST = {"model": "any", "max_tokens": 999, "messages": HELLO, "temperature": 0}
THINKING = {"type": "enabled", "budget_tokens": 1024}
MIRROR = {"role": "user", "content": "MIRROR"}
MEMBERS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


def replay(events):
    """The message that a stream adds up to, and the JSON text of each call."""
    start, *middle, ending, stop = (check(RawMessageStreamEvent, e) for e in events if e["type"] != "ping")
    assert [e["type"] for e in (start, ending, stop)] == ["message_start", "message_delta", "message_stop"]
    message, block, arguments = start["message"], None, []
    for event in middle:
        if event["type"] == "content_block_start":
            assert block is None
            message["content"].append(block := event["content_block"])
            if block["type"] == "tool_use":
                assert block["input"] == {}
                arguments.append("")
        elif event["type"] == "content_block_stop":
            assert block
            block = None
        elif event["delta"]["type"] == "input_json_delta":
            arguments[-1] += event["delta"]["partial_json"]
        else:
            member = MEMBERS[event["delta"]["type"]]
            block[member] += event["delta"][member]
        assert event["index"] == len(message["content"]) - 1
    assert block is None
    assert message["usage"]["input_tokens"] == input_tokens(ending)
    return message | ending["delta"] | {"usage": ending["usage"]}, arguments


def input_tokens(message):
    return message["usage"]["input_tokens"] + message["usage"]["cache_read_input_tokens"]


def ask(server, **options):
    """Asks streamed and not, checks that both say the same, and returns what they said."""
    body = REQUEST | options
    whole = check(Message, server.json(MESSAGES, body))
    streamed, arguments = replay(named_events(server.request(MESSAGES, body | {"stream": True})))
    for block, other in zip(streamed["content"], whole["content"], strict=True):
        assert block == (other | {"id": block["id"], "input": {}} if "input" in block else other)
    if whole["stop_reason"] == "tool_use":
        assert [json.loads(text) for text in arguments] == [inputs for _, inputs in calls_of(whole)]
    assert all(streamed[name] == whole[name] for name in ("stop_reason", "stop_sequence"))
    counted = check(MessageTokensCount, server.json(f"{MESSAGES}/count_tokens", body))
    assert input_tokens(streamed) == input_tokens(whole) == counted["input_tokens"]
    return whole | {"arguments": arguments}


def calls_of(message):
    return [(block["name"], block["input"]) for block in message["content"] if block["type"] == "tool_use"]


def refusal(server, body, status=400, path=MESSAGES, headers=None):
    return check(ErrorResponse, server.json(path, body, status, headers))["error"]


def test_thinking_text_and_calls_are_blocks(scripted):
    message = ask(scripted, tools=MESSAGES_TOOLS, thinking=THINKING)
    thinking, text, *_ = message["content"]
    assert (thinking["thinking"], text["text"], calls_of(message)) == (REASONING, TEXT, CALLS)
    assert thinking["signature"] and message["stop_reason"] == "tool_use"
    assert message["usage"]["output_tokens_details"]["thinking_tokens"] >= 3


def test_thinking_is_off_unless_asked_and_keeps_its_budget(scripted):
    for off in ({}, {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}):
        assert ask(scripted, tools=MESSAGES_TOOLS, **off)["content"][0] == {"type": "text", "text": TEXT}
    thinking, text, *_ = ask(scripted, tools=MESSAGES_TOOLS, thinking=THINKING | {"budget_tokens": 2})[
        "content"
    ]
    assert thinking["thinking"] in ("They ask", "They ask about the") and text["text"] == TEXT


def test_omitted_thinking_comes_back_through_its_signature(scripted):
    thinking, text, *_ = ask(scripted, thinking={"type": "adaptive", "display": "omitted"})["content"]
    assert thinking["thinking"] == ""
    history = [*HELLO, {"role": "assistant", "content": [thinking, text]}, MIRROR]
    assert f"<think>{REASONING}</think>" in prompt_in(scripted, MESSAGES, REQUEST | {"messages": history})


def test_each_way_to_stop(scripted):
    cut = ask(scripted, tools=MESSAGES_TOOLS, thinking=THINKING, max_tokens=INSIDE_THE_CALL)
    assert (cut["stop_reason"], calls_of(cut)) == ("max_tokens", [("weather", {})])
    assert cut["arguments"] == ['{"city": "Par']
    stopped = ask(scripted, stop_sequences=["never", "l lo"])
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "l lo")
    assert stopped["content"] == [{"type": "text", "text": "I wil"}]
    assert ask(scripted)["stop_reason"] == "end_turn"
    with Server(FIXTURES / "llama", "--context", "48") as small:
        assert ask(small, logit_bias={"42": 100})["stop_reason"] == "model_context_window_exceeded"
        error = refusal(small, REQUEST | {"system": "word " * 99})
        assert error["message"].startswith("prompt is too long")


@pytest.mark.parametrize("seed", range(3))
def test_tool_choice_and_formats_hold_for_random_weights(server, seed):
    options = {"tools": [tool | {"strict": True} for tool in MESSAGES_TOOLS], "temperature": 1, "seed": seed}
    for choice, names in [({"type": "any"}, set(SCHEMAS)), ({"type": "tool", "name": "clock"}, {"clock"})]:
        [(name, inputs)] = calls_of(
            ask(server, tool_choice=choice | {"disable_parallel_tool_use": True}, **options)
        )
        assert name in names
        jsonschema.validate(inputs, SCHEMAS[name])
    config = {"format": {"type": "json_schema", "schema": ANSWER}}
    [block] = ask(server, output_config=config, temperature=1, seed=seed)["content"]
    jsonschema.validate(json.loads(block["text"]), ANSWER)


def test_calls_can_be_forbidden(scripted):
    assert calls_of(ask(scripted, tools=MESSAGES_TOOLS, tool_choice={"type": "none"}, max_tokens=30)) == []


def test_a_prefill_is_continued(scripted):
    messages = [*HELLO, {"role": "assistant", "content": "I will"}]
    assert ask(scripted, messages=messages, max_tokens=1)["content"] == [{"type": "text", "text": " look."}]
    assert "thinking" in refusal(scripted, REQUEST | {"messages": messages, "thinking": THINKING})["message"]


def claude_code_request(last_words):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral", "ttl": "1h"}}

    uses = [{"type": "tool_use", "id": f"id{i}", "name": n, "input": v} for i, (n, v) in enumerate(CALLS)]
    notes = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Rain."}}
    return {
        "model": "claude-sonnet-4-5",
        "system": [
            text("x-anthropic-billing-header: cc_version=2.1; cch=1a2b3;"),
            text("One."),
            text("Two."),
        ],
        "messages": [
            {"role": "user", "content": [text("A reminder."), text("The sky?")]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]},
            {
                "role": "assistant",
                "content": [{"type": "redacted_thinking", "data": "x"}, text("So."), *uses],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "id0", "content": [notes]},
                    {"type": "tool_result", "tool_use_id": "id1", "content": "No clock.", "is_error": True},
                    text(last_words),
                ],
            },
        ],
        "tools": [tool | {"eager_input_streaming": True} for tool in MESSAGES_TOOLS],
        "metadata": {"user_id": "someone"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "max"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }


def test_a_request_of_claude_code_is_the_same_chat(scripted, server):
    calls = [
        {"id": f"id{i}", "type": "function", "function": {"name": name, "arguments": json.dumps(inputs)}}
        for i, (name, inputs) in enumerate(CALLS)
    ]
    chat = [
        {"role": "system", "content": "One.\n\nTwo."},
        {"role": "user", "content": "A reminder.\n\nThe sky?"},
        {"role": "assistant", "reasoning_content": "Hm.", "content": "So.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "id0", "content": "Notes\n\nRain."},
        {"role": "tool", "tool_call_id": "id1", "content": "The call failed.\n\nNo clock."},
        MIRROR,
    ]
    expected = prompt_in(scripted, "/v1/chat/completions", {"messages": chat, "tools": CHAT_TOOLS})
    assert prompt_in(scripted, f"{MESSAGES}?beta=true", claude_code_request("MIRROR")) == expected
    assert calls_of(ask(scripted, **claude_code_request("Go on."))) == CALLS
    # A model that cannot think takes it too.
    assert ask(server, **claude_code_request("Go on.") | {"max_tokens": 2})["stop_reason"] == "max_tokens"


def test_earlier_thinking_can_be_cleared(scripted):
    def turn(thought):
        return [*HELLO, {"role": "assistant", "content": [{"type": "thinking", "thinking": thought}]}]

    edit = {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 2}}
    body = {"messages": [*turn("1"), *turn("2"), *turn("3"), MIRROR], "context_management": {"edits": [edit]}}
    prompt = prompt_in(scripted, MESSAGES, REQUEST | body)
    assert [f"<think>{thought}" in prompt for thought in "123"] == [False, True, True]


def test_system_messages_change_the_tools_and_the_effort_and_may_be_cleared(scripted):
    def prompt(*system, **options):
        messages = [*HELLO, *({"role": "system"} | message for message in system), MIRROR]
        return prompt_in(scripted, MESSAGES, {"messages": messages, **options})

    def change(kind, **tool):
        return {"content": [{"type": f"tool_{kind}", "tool": tool}]}

    weather, clock = MESSAGES_TOOLS
    removal, addition = (
        change(kind, type="tool_reference", name="clock") for kind in ("removal", "addition")
    )
    assert prompt(removal, tools=MESSAGES_TOOLS) == prompt(tools=[weather])
    assert prompt(removal, addition, tools=MESSAGES_TOOLS) == prompt(tools=MESSAGES_TOOLS)
    definition = change("addition", type="tool_definition", definition=clock)
    assert prompt(definition, tools=[weather]) == prompt(tools=MESSAGES_TOOLS)
    assert prompt({"output_config": {"effort": "low"}}) == prompt(output_config={"effort": "low"}) != prompt()
    assert (
        prompt({"content": "Hush.", "clear_at": "next_user_message"})
        == prompt()
        != prompt({"content": "Hush."})
    )
    last = {"role": "system", "content": "Hush.", "clear_at": "next_user_message"}
    assert "Hush." in prompt_in(scripted, MESSAGES, {"messages": [MIRROR, last]})


def user_says(block):
    return {"messages": [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"max_tokens": "9"}, "max_tokens"),
        ({"container": "c"}, "container"),
        ({"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"tools": MESSAGES_TOOLS, "tool_choice": {"type": "tool", "name": "absent"}}, "absent"),
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "clear_tool_uses"),
        ({"output_config": {"task_budget": {"total": 9}}}, "task_budget"),
        (user_says({"type": "document", "source": {"type": "base64", "data": ""}}), "source.type"),
        (user_says({"type": "image", "source": {"type": "file", "file_id": "f"}}), "source.type"),
        (user_says({"type": "search_result", "citations": {"enabled": True}}), "citations"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_honoured_is_refused_by_name(server, options, word):
    error = refusal(server, REQUEST | options)
    assert error["type"] == "invalid_request_error" and word in error["message"]


def test_keys_models_and_failures_are_in_anthropics_shape(tmp_path):
    model = copy_fixture("mistral", tmp_path)
    poison_embedding(model, 511)
    key = {"x-api-key": "secret", "anthropic-version": "2023-06-01"}
    failing = REQUEST | {"logit_bias": {"511": 100}}
    with Server(model, "--api-key", "secret") as server:
        assert refusal(server, REQUEST, 401, headers={"x-api-key": "secre"})["type"] == "authentication_error"
        assert refusal(server, {}, 404, f"{MESSAGES}/batches", key)["type"] == "not_found_error"
        assert "JSON" in refusal(server, b"{", headers=key)["message"]
        assert refusal(server, failing, 500, headers=key)["type"] == "api_error"
        last = named_events(server.request(MESSAGES, failing | {"stream": True}, headers=key))[-1]
        assert "not finite" in check(ErrorResponse, last)["error"]["message"]
        # The API's reference names this type, and the client's types lack it.
        assert server.json(MESSAGES, b" " * (33 << 20), 413, key)["error"]["type"] == "request_too_large"
        [listed] = server.json("/v1/models", headers=key)["data"]
        assert check(ModelInfo, listed)["id"] == str(model)
