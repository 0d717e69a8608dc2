"""Unknown fields, near misses, hints, and fields that would change the result."""

import json

import anthropic.types.beta.message_create_params as anthropic_messages
import openai.types.chat.completion_create_params as openai_chat
import openai.types.completion_create_params as openai_text
import openai.types.responses.response_create_params as openai_responses
import pytest
from scripted import CHAT_TOOLS, MESSAGES_TOOLS, RESPONSES_TOOLS, TEMPLATE, prompt_in, write_scripted_model
from serving import FIXTURES, HELLO, Server, wait_until

CHAT, TEXT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
BODIES = {
    CHAT: {"messages": HELLO, "max_tokens": 1},
    TEXT: {"prompt": "a", "max_tokens": 1},
    MESSAGES: {"messages": HELLO, "max_tokens": 1},
    RESPONSES: {"input": "a", "max_output_tokens": 1},
}
OTHER_BODIES = {
    f"{CHAT}/render": {"messages": HELLO},
    f"{MESSAGES}/count_tokens": {"messages": HELLO},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [1]},
}
HEADER = "X-Ignored-Fields"


def ignored(server, path, **fields):
    response = server.request(path, (BODIES | OTHER_BODIES)[path] | fields)
    body = response.read()
    assert response.status == 200, body
    return set(response.headers[HEADER].split(", ")) if HEADER in response.headers else set()


def refusal(server, path, fields):
    return server.json(path, BODIES[path] | fields, 400)["error"]["message"]


def test_an_unknown_field_is_named_in_every_response_and_once_in_the_log():
    with Server(FIXTURES / "llama") as server:
        for path in BODIES | OTHER_BODIES:
            assert ignored(server, path) == set()
            assert ignored(server, path, novelty={"a": 1}, absent=None) == {"novelty"}, path
        for path in BODIES:
            assert ignored(server, path, novelty=1, stream=True) == {"novelty"}
        slow = {"response_format": {"type": "json_object"}}
        assert ignored(server, CHAT, novelty=1, last=1, **slow) == {"novelty", "last"}
        wait_until(lambda: "'last'" in server.log())
        assert server.log().count("novelty") == 1 and "absent" not in server.log()


def test_nested_fields_are_named_without_their_index(server):
    new = {"novelty": 1}
    parts = [{"type": "text", "text": "a"} | new] * 2
    turns = [{"role": "user", "content": parts} | new]
    tool = CHAT_TOOLS[0] | {"function": CHAT_TOOLS[0]["function"] | new}
    for path, fields, places in [
        (
            CHAT,
            {"messages": turns, "tools": [tool]},
            ["messages[]", "messages[].content[]", "tools[].function"],
        ),
        (CHAT, {"stream_options": new, "reasoning": new}, ["stream_options", "reasoning"]),
        (
            MESSAGES,
            {"messages": turns, "output_config": new},
            ["messages[]", "messages[].content[]", "output_config"],
        ),
        (MESSAGES, {"tools": [MESSAGES_TOOLS[0] | new], "system": parts}, ["tools[]", "system[]"]),
        (RESPONSES, {"input": turns, "text": new}, ["input[]", "input[].content[]", "text"]),
        (RESPONSES, {"tools": [RESPONSES_TOOLS[0] | new], "reasoning": new}, ["tools[]", "reasoning"]),
        # The client chooses these names.
        (CHAT, {"metadata": {"userid": "a"}, "chat_template_kwargs": new, "logit_bias": {"1": 1}}, []),
    ]:
        assert ignored(server, path, **fields) == {f"{place}.novelty" for place in places}


@pytest.mark.fills
def test_the_header_and_the_log_are_bounded_and_plain():
    with Server(FIXTURES / "llama") as server:
        odd = {"a\r\nSet-Cookie: b": 1, "\u009b2J\u2028,": 1, "": 1}
        assert ignored(server, TEXT, **odd) == {"a%0D%0ASet-Cookie%3A%20b", "%C2%9B2J%E2%80%A8%2C", '""'}
        assert len(ignored(server, TEXT, **{"é" * 100_000: 1}).pop()) < 200
        for turn in range(20):
            names = ignored(server, "/tokenize", **{f"{turn}-{i}": 1 for i in range(10_000)})
            assert "..." in names and len(", ".join(names)) < 1100
        wait_until(lambda: "further fields" in server.log())
        assert server.log().count("ignoring the field") == 1000


@pytest.mark.parametrize("path", BODIES)
def test_a_near_miss_is_refused(server, path):
    for typo, meant in [
        ("temprature", "temperature"),
        ("tempratur", "temperature"),
        ("Temperature", "temperature"),
        ("topP", "top_p"),
        ("top-k", "top_k"),
        ("sead", "seed"),
        ("straem", "stream"),
        ("frequence_penalty", "frequency_penalty"),
        ("cache_slat", "cache_salt"),
        ("usr", "user"),
        ("maxTokens", "max_tokens"),
        ("guided_jsn", "guided_json"),
    ]:
        message = refusal(server, path, {"temperature": 0, typo: 1})
        assert f"'{typo}'" in message and f"'{meant}'" in message


def test_a_nested_near_miss_is_refused_unless_it_is_a_note_beside_the_field(server):
    tool = {"type": "function", "function": {"name": "a", "paramters": {}}}
    assert "'parameters'" in refusal(server, CHAT, {"tools": [tool]})
    assert "'include_usage'" in refusal(server, CHAT, {"stream_options": {"include_useage": True}})
    assert "'effort'" in refusal(server, RESPONSES, {"reasoning": {"efort": "low"}})
    assert "'budget_tokens'" in refusal(
        server, MESSAGES, {"thinking": {"type": "enabled", "budget_token": 1}}
    )
    assert "'tool_calls'" in refusal(server, CHAT, {"messages": [HELLO[0] | {"tool_call": []}]})
    assert ignored(server, CHAT, messages=[HELLO[0] | {"context": "a"}]) == {"messages[].context"}


@pytest.mark.parametrize("path", BODIES)
def test_what_would_change_the_result_is_refused_unless_it_asks_for_nothing(server, path):
    for name in [
        *(
            "audio",
            "moderation",
            "web_search_options",
            "conversation",
            "compaction",
            "container",
            "guided_grammar",
        ),
        *(
            "structural_tag",
            "allowed_token_ids",
            "truncate_prompt_tokens",
            "prompt_logprobs",
            "json_schema",
        ),
        *("grammar", "mirostat", "top_n_sigma", "n_predict", "samplers", "lora", "max_new_tokens", "options"),
    ]:
        assert f"'{name}' is not supported" in refusal(server, path, {name: 2})
    assert ignored(server, path, mirostat=0, typical_p=1.0, n=1, bad_words=[], mirostat_tau=5) == set()


def test_a_field_of_another_api_is_refused(server):
    for path, names in [
        (CHAT, ["system", "instructions", "max_output_tokens", "stop_sequences", "previous_response_id"]),
        (TEXT, ["messages", "tools", "reasoning_effort"]),
        (MESSAGES, ["stop", "response_format", "n", "max_completion_tokens", "logprobs"]),
        (RESPONSES, ["max_tokens", "messages", "stop", "response_format", "reasoning_effort"]),
    ]:
        for name in names:
            assert f"'{name}' is not supported" in refusal(server, path, {name: 2})


@pytest.mark.parametrize(
    ("path", "parameters"),
    [
        (CHAT, openai_chat.CompletionCreateParamsStreaming),
        (TEXT, openai_text.CompletionCreateParamsStreaming),
        (RESPONSES, openai_responses.ResponseCreateParamsStreaming),
        (MESSAGES, anthropic_messages.MessageCreateParamsStreaming),
    ],
)
def test_every_parameter_of_the_official_clients_has_been_decided_on(server, path, parameters):
    """A new one would be ignored. This shows it when the clients are upgraded."""
    assert len(parameters.__annotations__) > 15
    for name in parameters.__annotations__:
        response = server.request(path, BODIES[path] | {name: 1})
        assert HEADER not in response.headers and b"did you mean" not in response.read(), name


def test_verbosity_reaches_a_template_that_reads_it(tmp_path, server):
    template = TEMPLATE.replace("{%- if tools -%}", "{{- verbosity -}}{%- if tools -%}")
    with Server(write_scripted_model(tmp_path, template=template)) as reading:
        chat = {"messages": [{"role": "user", "content": "MIRROR"}], "verbosity": "low"}
        assert prompt_in(reading, CHAT, chat).startswith("low")
        assert prompt_in(reading, CHAT, chat | {"chat_template_kwargs": {"verbosity": "own"}}).startswith(
            "own"
        )
        assert prompt_in(reading, RESPONSES, {"input": "MIRROR", "text": {"verbosity": "high"}}).startswith(
            "high"
        )
    assert (
        ignored(server, RESPONSES, text={"verbosity": "low"})
        == ignored(server, CHAT, verbosity="high")
        == set()
    )


def test_an_unknown_value_of_a_hint_is_named(server):
    assert ignored(server, CHAT, verbosity="terse") == {"verbosity"}
    assert ignored(server, RESPONSES, text={"verbosity": "terse"}) == {"text.verbosity"}


@pytest.mark.parametrize("path", BODIES)
def test_a_near_miss_of_a_field_that_changes_nothing_is_only_named(server, path):
    assert ignored(server, path, mode="chat", serviceTier="auto") == {"mode", "serviceTier"}


def test_a_near_miss_in_the_metadata_of_messages_is_refused(server):
    for typo in ("userId", "userid", "user_ID"):
        assert "did you mean 'user_id'" in refusal(server, MESSAGES, {"metadata": {typo: "ann"}})
    assert ignored(server, MESSAGES, metadata={"user_id": "ann", "run": 1}) == {"metadata.run"}


def test_a_thread_may_start_and_its_client_is_told_to_send_it_again(server):
    assert ignored(server, MESSAGES, thread={"type": "create"}) == {"thread"}
    body = BODIES[MESSAGES] | {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    assert server.json(MESSAGES, body, 404)["error"]["details"] == {"error_code": "thread_not_found"}


def test_the_search_that_codex_offers_by_default_is_left_out(server):
    search = {"type": "web_search", "external_web_access": False}
    assert ignored(server, RESPONSES, tools=[search]) == {"tools[type=web_search]"}
    assert "web_search" in refusal(server, RESPONSES, {"tools": [search | {"external_web_access": True}]})
    assert "web_search" in refusal(
        server, RESPONSES, {"tools": [search], "tool_choice": {"type": "web_search"}}
    )


def test_what_the_server_wrote_comes_back_without_a_note(scripted):
    def reply(path, **fields):
        return json.loads(scripted.request(path, fields).read())

    message = reply(CHAT, messages=HELLO, tools=CHAT_TOOLS)["choices"][0]["message"]
    assert ignored(scripted, CHAT, messages=[*HELLO, message, *HELLO]) == set()
    blocks = reply(MESSAGES, messages=HELLO, tools=MESSAGES_TOOLS, thinking={"type": "adaptive"})["content"]
    assert (
        ignored(scripted, MESSAGES, messages=[*HELLO, {"role": "assistant", "content": blocks}, *HELLO])
        == set()
    )
    items = reply(RESPONSES, input="a", tools=RESPONSES_TOOLS, include=["reasoning.encrypted_content"])[
        "output"
    ]
    assert ignored(scripted, RESPONSES, input=[*HELLO, *items, *HELLO]) == set()
