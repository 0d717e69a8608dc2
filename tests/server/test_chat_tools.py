"""Reasoning, tool calls and structured output in chat completions."""

import json

import jsonschema
import pytest
from client_types import check
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from scripted import ANSWER, CALLS, CHAT_TOOLS, INSIDE_THE_CALL, REASONING, SCHEMAS, TEXT, prompt_in
from serving import HELLO

CHAT = "/v1/chat/completions"
ALSO = ["reasoning_content"]
JSON_ANSWER = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": ANSWER}}


def ask(server, **options):
    """Asks streamed and not, checks that both say the same, and returns what they said."""
    body = {"messages": HELLO, "temperature": 0, "ignore_eos": False} | options
    whole = check(ChatCompletion, server.json(CHAT, body), ALSO)
    [choice] = whole["choices"]
    message = choice["message"]
    *chunks, last = server.stream(CHAT, stream_options={"include_usage": True}, **body)
    deltas = [check(ChatCompletionChunk, chunk, ALSO)["choices"][0]["delta"] for chunk in chunks]
    for name in ("content", "reasoning_content"):
        assert "".join(delta.get(name, "") for delta in deltas) == (message.get(name) or "")

    streamed = []
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", [])):
        if piece["index"] == len(streamed):
            assert piece["id"] and piece["type"] == "function"
            streamed.append(dict(piece["function"]))
        else:
            assert set(piece) == {"index", "function"} and set(piece["function"]) == {"arguments"}
            streamed[piece["index"]]["arguments"] += piece["function"]["arguments"]
    calls = message.get("tool_calls", [])
    assert streamed == [call["function"] for call in calls]
    assert len({call["id"] for call in calls}) == len(calls)
    assert chunks[-1]["choices"][0]["finish_reason"] == choice["finish_reason"]
    assert last["usage"]["completion_tokens_details"] == whole["usage"]["completion_tokens_details"]
    return message | {"finish": choice["finish_reason"], "usage": whole["usage"], "deltas": deltas}


def calls_of(reply):
    functions = [call["function"] for call in reply.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_a_reply_is_split_into_reasoning_content_and_calls(scripted):
    reply = ask(scripted, tools=CHAT_TOOLS)
    assert (reply["reasoning_content"], reply["content"], calls_of(reply)) == (REASONING, TEXT, CALLS)
    assert reply["finish"] == "tool_calls"
    assert 3 <= reply["usage"]["completion_tokens_details"]["reasoning_tokens"] <= 5
    pieces = [delta["tool_calls"][0] for delta in reply["deltas"] if "tool_calls" in delta]
    assert sum(piece["index"] == 0 for piece in pieces) >= 3  # The arguments come as they are made.
    assert all(delta.get("content") != "" for delta in reply["deltas"][1:])


def test_a_call_that_is_cut_short_is_not_patched_up(scripted):
    reply = ask(scripted, tools=CHAT_TOOLS, max_tokens=INSIDE_THE_CALL)
    assert reply["finish"] == "length"
    assert [call["function"]["arguments"] for call in reply["tool_calls"]] == ['{"city": "Par']


@pytest.mark.parametrize("seed", range(5))
def test_tool_choice_holds_for_random_weights(server, seed):
    strict = [tool | {"function": tool["function"] | {"strict": True}} for tool in CHAT_TOOLS]
    options = {
        "tools": strict,
        "temperature": 1,
        "seed": seed,
        "parallel_tool_calls": False,
        "max_tokens": 999,
    }
    clock = {"type": "function", "function": {"name": "clock"}}
    only_clock = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [clock]}}
    for choice, names in [("required", set(SCHEMAS)), (clock, {"clock"}), (only_clock, {"clock"})]:
        reply = ask(server, tool_choice=choice, **options)
        [(name, arguments)] = calls_of(reply)
        assert name in names and (reply["finish"], reply["content"]) == ("tool_calls", None)
        jsonschema.validate(arguments, SCHEMAS[name])


def test_calls_can_be_forbidden_or_kept_to_one(scripted):
    reply = ask(scripted, tools=CHAT_TOOLS, tool_choice="none", max_tokens=30)
    assert calls_of(reply) == [] and reply["finish"] != "tool_calls"
    assert calls_of(ask(scripted, tools=CHAT_TOOLS, parallel_tool_calls=False, max_tokens=999)) == CALLS[:1]


@pytest.mark.parametrize("prompt_thinks", [False, True])
def test_a_schema_binds_only_the_answer(scripted, prompt_thinks):
    variables = {"prompt_thinks": prompt_thinks}
    reply = ask(scripted, response_format=JSON_ANSWER, chat_template_kwargs=variables, max_tokens=999)
    assert (reply["reasoning_content"], reply["finish"]) == (REASONING, "stop")
    answer = json.loads(reply["content"])
    jsonschema.validate(answer, ANSWER)
    assert list(answer) == list(ANSWER["properties"])


def test_json_mode_and_schemas_for_plain_completions(server):
    closing = {"logit_bias": dict.fromkeys(server.json("/tokenize", {"prompt": "}"})["tokens"], 100)}
    assert json.loads(ask(server, response_format={"type": "json_object"}, **closing)["content"]) == {}
    text = server.choice("a", response_format=JSON_ANSWER, ignore_eos=False, max_tokens=999)["text"]
    jsonschema.validate(json.loads(text), ANSWER)


@pytest.mark.parametrize(
    "options",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"},
        {"enable_thinking": False},
        {"think": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
        {"reasoning": {"effort": "none"}},
    ],
    ids=str,
)
def test_thinking_can_be_turned_off(scripted, options):
    reply = ask(scripted, tools=CHAT_TOOLS, **options)
    assert "reasoning_content" not in reply and reply["content"] == TEXT
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"reasoning_budget": 2},
        {"thinking_token_budget": 2, "reasoning_effort": "high"},
        {"thinking": {"type": "enabled", "budget_tokens": 2}},
        {"reasoning": {"max_tokens": 2}},
    ],
    ids=str,
)
def test_an_answer_follows_when_the_budget_is_spent(scripted, options):
    reply = ask(scripted, tools=CHAT_TOOLS, max_tokens=99, **options)
    assert reply["reasoning_content"] in ("They ask", "They ask about the")
    assert (reply["content"], calls_of(reply)) == (TEXT, CALLS)


@pytest.mark.parametrize("options", [{"include_reasoning": False}, {"reasoning": {"exclude": True}}], ids=str)
def test_reasoning_can_be_left_out_of_the_reply(scripted, options):
    reply = ask(scripted, tools=CHAT_TOOLS, **options)
    assert (
        "reasoning_content" not in reply and reply["usage"]["completion_tokens_details"]["reasoning_tokens"]
    )


def test_no_instruction_is_lost_to_a_strict_template(scripted):
    roles = ["developer", "system", "user", "assistant", "system", "developer", "user"]
    messages = [{"role": role, "content": f"line {i}"} for i, role in enumerate(roles)]
    assert ask(scripted, messages=messages, tools=CHAT_TOOLS)["content"] == TEXT
    prompt = prompt_in(scripted, CHAT, {"messages": [*messages, {"role": "user", "content": "MIRROR"}]})
    assert all(f"line {i}" in prompt for i in range(len(roles)))
    error = scripted.error(CHAT, {"messages": [*HELLO, {"role": "narrator", "content": "Meanwhile"}]})
    assert "The role narrator cannot stand here." in error["message"]


def test_the_last_message_can_be_continued(scripted):
    messages = [*HELLO, {"role": "assistant", "content": "I will"}]
    options = {"continue_final_message": True, "add_generation_prompt": False, "max_tokens": 1}
    assert ask(scripted, messages=messages, **options)["content"] == " look."


def test_a_history_as_coding_agents_send_it(scripted):
    call = {"id": "call_1", "type": "function", "function": {"name": "clock", "arguments": '{"zone":"CET"}'}}
    cached = {"cache_control": {"type": "ephemeral"}}
    body = {
        "model": "any",
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be brief.", **cached}]},
            {"role": "user", "content": [{"type": "text", "text": "The time?"}]},
            {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "MIRROR"},
        ],
        "tools": [tool | {"function": tool["function"] | {"strict": False}} for tool in CHAT_TOOLS],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning_effort": "medium",
        "max_tokens": 32000,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    prompt = prompt_in(scripted, CHAT, body)
    assert '<think>Hm.</think><tool_call>\n{"name": "clock", "arguments": {"zone": "CET"}}' in prompt
