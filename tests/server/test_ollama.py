"""Ollama's API, through the `ollama` package at its defaults. What it cannot send goes as plain HTTP."""

import json
from datetime import UTC, datetime

import ollama
import pydantic
import pytest
from assistant import OTHER_PHOTO, PHOTO, make_assistant
from scripted import (
    CALLS,
    CHAT_TOOLS,
    INSIDE_THE_CALL,
    REASONING,
    TEXT,
    prompt_in,
    write_scripted_model,
)
from serving import FIXTURES, HELLO, REAL_MODEL, Server, copy_fixture, poison_embedding, wait_until

CHAT, GENERATE = "/api/chat", "/api/generate"
BRIEF = {"temperature": 0, "num_predict": 8}
MIRROR = {"role": "user", "content": "MIRROR"}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    with Server(make_assistant(tmp_path_factory.mktemp("seeing") / "model"), "--name", "eye:2b") as running:
        yield running


def client(server):
    return ollama.Client(f"http://127.0.0.1:{server.port}")


def chat(server, messages, stream=False, **fields):
    """The last response, with the whole message."""
    response = client(server).chat("any", messages, stream=stream, **fields)
    if not stream:
        return response
    *parts, last = response
    assert last.done and not any(part.done for part in parts)
    assert last.message == ollama.Message(role="assistant", content="")
    last.message.content = "".join(part.message.content for part in parts)
    last.message.thinking = "".join(part.message.thinking or "" for part in parts) or None
    last.message.tool_calls = [call for part in parts for call in part.message.tool_calls or []] or None
    last.logprobs = [row for part in parts for row in part.logprobs or []] or None
    return last


def refusal(call, *arguments, status=400, **fields):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*arguments, **fields)
    assert caught.value.status_code == status
    return caught.value.error


def prompt_of(server, messages, **fields):
    return refusal(chat, server, messages, **fields).partition("PROMPT:")[2]


def call_of(name, **arguments):
    return {"function": {"name": name, "arguments": arguments}}


def calls_in(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or []]


def test_a_stream_of_json_lines_is_the_default(scripted):
    response = scripted.request(CHAT, {"messages": HELLO, "tools": CHAT_TOOLS})
    assert response.headers["Content-Type"] == "application/x-ndjson"
    *parts, calls, last = map(json.loads, response)
    assert parts[0]["message"] == {"role": "assistant", "content": "", "thinking": "They ask"}
    assert [call["function"]["index"] for call in calls["message"]["tool_calls"]] == [0, 1]
    assert len({call["id"] for call in calls["message"]["tool_calls"]}) == 2
    assert (last["done"], last["done_reason"]) == (True, "stop")
    assert datetime.fromisoformat(last["created_at"]).tzinfo == UTC
    assert last["total_duration"] == last["prompt_eval_duration"] + last["eval_duration"]
    assert min(last["prompt_eval_duration"], last["eval_duration"]) > 0


@both_ways
def test_thinking_text_and_calls(scripted, stream):
    reply = chat(scripted, HELLO, stream, tools=CHAT_TOOLS)
    assert (reply.message.thinking, reply.message.content) == (REASONING, TEXT)
    assert calls_in(reply.message) == CALLS and reply.done_reason == "stop"


@both_ways
def test_a_call_that_is_cut_short_is_left_out(scripted, stream):
    reply = chat(scripted, HELLO, stream, tools=CHAT_TOOLS, options={"num_predict": INSIDE_THE_CALL})
    assert (reply.message.content, calls_in(reply.message), reply.done_reason) == (TEXT, [], "length")
    reply = chat(scripted, HELLO, stream, tools=CHAT_TOOLS, options={"num_predict": INSIDE_THE_CALL + 1})
    assert (calls_in(reply.message), reply.done_reason) == (CALLS[:1], "length")


def test_a_tool_loop_gives_the_prompt_of_a_chat_completion(scripted):
    said = chat(scripted, HELLO, tools=CHAT_TOOLS).message
    system = {"role": "system", "content": "MIRROR"}
    # The results have no ids, and are not in the order of their calls.
    results = [{"role": "tool", "tool_name": name, "content": f"of {name}"} for name in ["clock", "weather"]]
    ours = prompt_of(scripted, [system, *HELLO, said, *results], tools=CHAT_TOOLS)

    calls = [
        {"id": name, "function": {"name": name, "arguments": json.dumps(given)}} for name, given in CALLS
    ]
    turn = {"role": "assistant", "content": TEXT, "reasoning_content": REASONING, "tool_calls": calls}
    answers = [{"role": "tool", "tool_call_id": name, "content": f"of {name}"} for name, _ in CALLS]
    body = {"messages": [system, *HELLO, turn, *answers], "tools": CHAT_TOOLS}
    theirs = prompt_in(scripted, "/v1/chat/completions", body)
    # The package sorts the members of a schema, and drops some.
    assert ours.partition("<|im_end|>")[2] == theirs.partition("<|im_end|>")[2]
    assert '"enum": ["Paris", "Oslo"]' in ours and "The clock." in ours


@pytest.mark.parametrize(
    ("results", "order"),
    [
        ([{}, {}, {}], "012"),
        ([{"tool_name": "b"}, {"tool_name": "a"}, {"tool_name": "a"}], "102"),
        ([{"tool_call_id": "z", "tool_name": "a"}, {"tool_name": "a"}, {}], "120"),
        ([{"tool_call_id": "unknown", "tool_name": "b"}, {}, {}], "102"),
    ],
)
def test_results_find_their_calls(scripted, results, order):
    turn = {"role": "assistant", "tool_calls": [call_of("a"), call_of("b"), call_of("a") | {"id": "z"}]}
    results = [{"role": "tool", "content": str(i)} | result for i, result in enumerate(results)]
    # The calls of an earlier turn get none of them.
    body = {"messages": [MIRROR, turn, MIRROR, turn, *results]}
    shown = scripted.json(CHAT, body, 400)["error"].split("<|im_start|>tool\n")[1:]
    assert "".join(result[0] for result in shown) == order


def test_think(scripted, server, seeing):
    assert prompt_of(scripted, [MIRROR], think=False).endswith("assistant\n<think></think>")
    for think in [None, True, "high"]:
        assert prompt_of(scripted, [MIRROR], think=think).endswith("assistant\n")
    # This template thinks only if asked to. Ollama asks.
    assert chat(seeing, HELLO, options=BRIEF).message.thinking
    assert not chat(seeing, HELLO, options=BRIEF, think=False).message.thinking
    assert chat(server, HELLO, options=BRIEF, think=False).message.content
    for think in [True, "low"]:
        assert "'think' asks for thinking" in refusal(chat, server, HELLO, think=think)
        assert "'think' asks for thinking" in refusal(client(server).generate, "any", "a", think=think)
    assert (
        "'think' must be true, false or a level"
        in scripted.json(CHAT, {"messages": HELLO, "think": 3}, 400)["error"]
    )
    assert "'think'" in refusal(chat, scripted, HELLO, think="hard")


def test_a_last_message_of_the_assistants_is_continued_unless_it_is_empty(seeing):
    messages = [*HELLO, {"role": "assistant", "content": "Well,"}]
    expected = seeing.chat(messages, continue_final_message=True, max_tokens=8)
    reply = chat(seeing, messages, options=BRIEF)
    assert reply.message.content == expected["choices"][0]["message"]["content"]
    assert reply.prompt_eval_count == expected["usage"]["prompt_tokens"]
    placeholder = chat(seeing, [*HELLO, {"role": "assistant", "content": ""}], options=BRIEF)
    assert placeholder.message == chat(seeing, HELLO, options=BRIEF).message


@both_ways
def test_format_binds_the_answer_and_not_the_thinking(scripted, stream):
    class Weather(pydantic.BaseModel):
        warm: bool

    schema = Weather.model_json_schema() | {"additionalProperties": False}
    message = chat(scripted, HELLO, stream, format=schema).message
    Weather.model_validate_json(message.content)
    assert message.thinking == REASONING


def test_format_json(server):
    bound = server.chat(response_format={"type": "json_object"}, max_tokens=8, ignore_eos=False)
    text = chat(server, HELLO, format="json", options=BRIEF).message.content
    assert text == bound["choices"][0]["message"]["content"] and text.lstrip().startswith("{")
    assert chat(server, HELLO, format="", options=BRIEF).message == chat(server, HELLO, options=BRIEF).message
    raw = client(server).generate("any", "a", raw=True, format={"enum": [17]}, options=BRIEF)
    assert json.loads(raw.response) == 17


@both_ways
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"seed": 5, "temperature": 1.5, "top_k": 9, "top_p": 0.8, "min_p": 0.1},
        {"seed": 0, "repeat_penalty": 1.9, "presence_penalty": 1, "frequency_penalty": 1},
        {"temperature": 0, "stop": ["e", "t"]},
    ],
)
def test_options_and_logprobs_are_those_of_a_chat_completion(server, options, stream):
    body = {"messages": HELLO, "max_tokens": 24, "logprobs": True, "top_logprobs": 2, **options}
    expected = server.json("/v1/chat/completions", body)
    [choice], usage = expected["choices"], expected["usage"]
    reply = chat(server, HELLO, stream, options=options | {"num_predict": 24}, logprobs=True, top_logprobs=2)
    assert (reply.message.content, reply.done_reason) == (
        choice["message"]["content"],
        choice["finish_reason"],
    )
    assert (reply.prompt_eval_count, reply.eval_count) == (usage["prompt_tokens"], usage["completion_tokens"])
    assert [(row.logprob, [top.logprob for top in row.top_logprobs]) for row in reply.logprobs] == [
        (row["logprob"], [top["logprob"] for top in row["top_logprobs"]])
        for row in choice["logprobs"]["content"]
    ]


def test_every_option_of_the_package_is_honoured_refused_or_only_tunes_the_runner(server):
    def ignored(**options):
        response = server.request(CHAT, {"messages": HELLO, "stream": False, "options": BRIEF | options})
        assert response.status == 200, response.read()
        return response.headers["X-Ignored-Fields"]

    honoured = {"seed", "num_predict", "top_k", "top_p", "temperature", "stop", "num_ctx"}
    honoured |= {"repeat_penalty", "presence_penalty", "frequency_penalty"}
    neutral = {"typical_p": 1, "tfs_z": 1, "mirostat": 0, "penalize_newline": True, "repeat_last_n": -1}
    asking = {"typical_p": 0.7, "tfs_z": 2, "mirostat": 2, "penalize_newline": False, "repeat_last_n": 33}
    tuning = dict.fromkeys(set(ollama.Options.model_fields) - honoured - set(neutral), 1)
    assert ignored(**neutral, **tuning) is None
    for name, value in asking.items():
        assert f"'options.{name}' is not supported" in refusal(chat, server, HELLO, options={name: value})
    assert ignored(repeat_last_n=64, novelty=1) == "options.repeat_last_n, options.novelty"
    assert "did you mean 'temperature'" in refusal(chat, server, HELLO, options={"temprature": 0})


def test_other_apis_words_among_the_options_are_honoured_or_refused(server):
    limited = chat(server, HELLO, options={"temperature": 0, "max_tokens": 3})
    assert (limited.eval_count, limited.done_reason) == (3, "length")
    assert chat(server, HELLO, options=BRIEF | {"max_tokens": 8}).eval_count == 8
    for name, value in {"max_tokens": 3, "max_new_tokens": 3, "think": False, "repeat_penalty": 0}.items():
        assert f"'options.{name}'" in refusal(chat, server, HELLO, options=BRIEF | {name: value})


@both_ways
def test_a_prompt_that_ollama_would_cut_to_num_ctx_is_refused(server, stream):
    free = chat(server, HELLO, options=BRIEF)
    tokens = free.prompt_eval_count
    for enough in [-1, 0, tokens, 10**9]:
        assert chat(server, HELLO, stream, options=BRIEF | {"num_ctx": enough}).message == free.message
    error = refusal(chat, server, HELLO, stream, options={"num_ctx": tokens - 1})
    assert f"{tokens} tokens, but 'options.num_ctx' is {tokens - 1}" in error
    assert "'options.num_ctx' must be" in refusal(chat, server, HELLO, options={"num_ctx": "large"})


def test_the_field_of_the_other_route_is_named(server):
    assert server.json(CHAT, {"prompt": "a"}, 400)["error"].endswith("this route takes 'messages'")
    assert server.json(GENERATE, {"messages": HELLO}, 400)["error"].endswith("this route takes 'prompt'")


def test_a_window_of_zero_turns_penalties_off_and_a_limit_of_zero_is_none(server, scripted):
    def text(**options):
        return chat(server, HELLO, options={"temperature": 0, "num_predict": 60} | options).message.content

    assert text() == text(repeat_penalty=9, repeat_last_n=0) != text(repeat_penalty=9)
    for limit in [0, -1, -2]:
        assert (
            calls_in(chat(scripted, HELLO, tools=CHAT_TOOLS, options={"num_predict": limit}).message) == CALLS
        )


def test_characters_that_python_takes_for_line_ends_do_not_break_a_stream(tmp_path):
    script = ["a\u2028b", "c\x85d", "\u2029"]
    with Server(write_scripted_model(tmp_path, [script])) as server:
        assert chat(server, HELLO, stream=True).message.content == "".join(script)


def test_images(seeing):
    def scores(photo):
        reply = chat(seeing, [HELLO[0] | {"images": [photo]}], options=BRIEF, think=False, logprobs=True)
        return [row.logprob for row in reply.logprobs]

    url = "data:image/png;base64," + ollama.Image(value=PHOTO).model_dump()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hello there"}]
    expected = seeing.chat([{"role": "user", "content": parts}], max_tokens=8, logprobs=True)
    assert scores(PHOTO) == [row["logprob"] for row in expected["choices"][0]["logprobs"]["content"]]
    assert scores(PHOTO) != scores(OTHER_PHOTO)
    fields = {"options": BRIEF, "think": False, "logprobs": True}
    generated = client(seeing).generate("any", "Hello there", images=[PHOTO.read_bytes()], **fields)
    assert [row.logprob for row in generated.logprobs] == scores(PHOTO)
    for name in [str(PHOTO), f"http://127.0.0.1:{seeing.port}/web/icon.svg"]:
        error = seeing.json(CHAT, {"messages": [HELLO[0] | {"images": [name]}]}, 400)["error"]
        assert "the image in messages[0]" in error


@both_ways
def test_generate(scripted, stream):
    response = client(scripted).generate("any", "Hi", options={"num_predict": 7}, stream=stream)
    parts = list(response) if stream else [response]
    assert "".join(part.thinking or "" for part in parts) == REASONING
    assert "".join(part.response for part in parts) == TEXT
    assert (parts[-1].done_reason, parts[-1].eval_count) == ("length", 7)


def test_generate_builds_a_chat_unless_it_is_raw(scripted, server):
    shown = refusal(client(scripted).generate, "any", "MIRROR", system="Be brief.").partition("PROMPT:")[2]
    assert shown == prompt_of(scripted, [{"role": "system", "content": "Be brief."}, MIRROR])
    generate = client(server).generate
    for raw in [{"raw": True}, {"template": "{{ .Prompt }}"}]:
        reply = generate("any", "Once upon", options=BRIEF, **raw)
        assert (reply.response, reply.context) == (server.choice("Once upon", max_tokens=8)["text"], None)
    assert "'template'" in refusal(generate, "any", "a", template="Q: {{ .Prompt }}")
    for name, value in {"system": "a", "context": [1], "images": [PHOTO], "think": True}.items():
        assert f"'{name}' cannot be combined" in refusal(generate, "any", "a", raw=True, **{name: value})


def test_context_carries_a_conversation(server, scripted):
    generate = client(server).generate
    first = generate("any", "Hello there", options=BRIEF)
    said = server.chat(max_tokens=8, return_token_ids=True)
    assert first.context == said["prompt_token_ids"] + said["choices"][0]["token_ids"]
    second = generate("any", "Go on", context=first.context, options=BRIEF)
    turn = server.json("/tokenize", {"messages": [{"role": "user", "content": "Go on"}]})["tokens"]
    said = server.choice(first.context + turn, max_tokens=8, return_token_ids=True, ignore_eos=False)
    assert (second.response, second.context) == (said["text"], first.context + turn + said["token_ids"])
    assert "'context' cannot be combined" in refusal(client(scripted).generate, "any", "a", context=[1])


def test_a_request_without_a_prompt_only_loads(server):
    before = server.metric("prompt_tokens_total")
    for reply in [client(server).generate("any"), client(server).chat("any", keep_alive=0)]:
        assert (reply.model, reply.done, reply.done_reason) == ("owner/tiny:latest", True, "load")
    assert server.metric("prompt_tokens_total") == before


def test_tags_ps_show_and_version(server, seeing):
    config = json.loads((FIXTURES / "llama/config.json").read_text())
    [listed], [running] = client(server).list().models, client(server).ps().models
    assert listed.model == running.model == running.name == "owner/tiny:latest"
    assert (listed.details.family, listed.details.quantization_level) == ("llama", "bf16")
    assert len(bytes.fromhex(listed.digest)) == 32 and listed.digest == running.digest
    assert listed.size == running.size > running.size_vram == 0
    assert listed.modified_at < running.expires_at
    shown = client(server).show(listed.model)
    context = config["max_position_embeddings"]
    assert shown.modelinfo["llama.context_length"] == running.context_length == context
    assert shown.modelinfo["llama.block_count"] == config["num_hidden_layers"]
    assert (shown.parameters, shown.details) == (f"num_ctx {context}", listed.details)
    assert shown.capabilities == ["completion", "tools"]
    assert server.json("/api/show", {"name": "other"})["model_info"] == shown.modelinfo

    assert [model.model for model in client(seeing).list().models] == ["eye:2b"]
    assert client(seeing).show("eye:2b").capabilities == ["completion", "tools", "vision", "thinking"]
    version = tuple(map(int, server.json("/api/version")["version"].split(".")))
    assert version >= (0, 6, 4)  # GitHub Copilot refuses an older one.


def test_models_cannot_be_fetched_or_changed(server):
    api = client(server)
    for call, arguments in [
        (api.pull, ["owner/other"]),
        (api.push, ["owner/tiny"]),
        (api.create, ["new"]),
        (api.create_blob, [PHOTO]),
        (api.copy, ["owner/tiny", "new"]),
        (api.delete, ["owner/tiny"]),
    ]:
        assert "ingot serve" in refusal(call, *arguments, status=403)
    for call in [api.embed, api.embeddings]:
        assert refusal(call, "any", "text") == "the model 'owner/tiny' gives no embeddings"
    assert api.show(str(FIXTURES / "qwen3")).details.family == "llama"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "invalid JSON"),
        ({"messages": "Hi"}, "'messages' must be an array"),
        ({"messages": [{"content": "Hi"}]}, "'messages[0].role' is required"),
        ({"messages": [{"role": "user", "content": [1]}]}, "'messages[0].content' must be a string"),
        ({"messages": [HELLO[0] | {"tool_calls": [call_of("a")]}]}, "'messages[0].tool_calls'"),
        ({"messages": HELLO, "format": "yaml"}, "'format' must be"),
        ({"messages": HELLO, "options": []}, "'options' must be an object"),
        ({"messages": HELLO, "options": {"top_p": 7}}, "top_p"),
        ({"messages": HELLO, "max_tokens": 5}, "'max_tokens' is not supported"),
        ({"messages": [{"role": "user", "content": "~" * 9000}], "truncate": True}, "the context holds"),
    ],
)
def test_a_bad_request_gets_its_cause_in_ollamas_shape(server, body, words):
    [(key, message)] = server.json(CHAT, body, 400).items()
    assert key == "error" and words in message


def test_a_failure_ends_a_stream_with_an_error(tmp_path):
    model = copy_fixture("mistral", tmp_path)
    poison_embedding(model, 503)
    with Server(model) as server:
        with pytest.raises(ollama.ResponseError):
            list(client(server).generate("any", "<|vision_start|>", raw=True, stream=True))
        assert refusal(client(server).generate, "any", "<|vision_start|>", raw=True, status=500)
        assert chat(server, HELLO, options=BRIEF).eval_count == 8


def test_the_guards_metrics_and_log_cover_the_routes(long_context, monkeypatch):
    with Server(long_context, "--api-key", "secret", "--max-running", "1", "--max-waiting", "0") as server:
        api = client(server)
        for call in [api.list, api.ps, lambda: api.show("a"), lambda: api.pull("a"), lambda: api.chat("a")]:
            assert "API key" in refusal(call, status=401)
        monkeypatch.setenv("OLLAMA_API_KEY", "secret")
        key = {"Authorization": "Bearer secret"}
        assert chat(server, [{"role": "user", "content": "private"}], options=BRIEF).done
        assert "--cors" in server.json("/api/tags", None, 403, key | {"Origin": "https://a.example"})["error"]
        assert "no route" in server.json("/api/other", None, 404, key)["error"]
        assert "takes POST" in server.json(CHAT, None, 405, key)["error"]
        assert "limit" in server.json(CHAT, b"", 413, key | {"Content-Length": str(40 << 20)})["error"]

        endless = {"prompt": "a", "options": {"num_predict": 400_000, "logit_bias": {"7": 100}}}
        running = server.request(GENERATE, endless, headers=key)
        assert running.readline() and refusal(chat, server, HELLO, status=429)
        running.close()
        wait_until(lambda: "499" in server.log())
        metrics = server.request("/metrics", headers=key).read().decode()
        assert 'ingot_http_responses_total{status="429"} 1' in metrics
        assert f"POST {CHAT}" in server.log() and "private" not in server.log()


def test_a_trained_model_answers_and_reads_a_tools_result(real_server, monkeypatch):
    def weather(city: str) -> str:
        """Gives the weather.

        Args:
            city: Where.
        """
        return f"It is 23 degrees and sunny in {city}."

    monkeypatch.setenv("OLLAMA_API_KEY", "key")
    api, options = client(real_server), {"temperature": 0, "num_predict": 40}
    assert "Paris" in api.generate(REAL_MODEL, "What is the capital of France?", options=options).response
    messages = [
        {"role": "user", "content": "What is the weather in Paris?"},
        {"role": "assistant", "tool_calls": [call_of("weather", city="Paris")]},
        {"role": "tool", "tool_name": "weather", "content": weather("Paris")},
    ]
    assert "23" in api.chat(REAL_MODEL, messages, tools=[weather], options=options).message.content
