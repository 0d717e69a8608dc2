"""The routes, their options and the shapes of their replies."""

import json

import pytest
from scripted import prompt_in
from serving import FIXTURES, GREEDY, HELLO, Server, prompt_of

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
AS_IDS = {"return_tokens_as_token_ids": True}


def ids_of(choice):
    return [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]]


def test_logprobs_match_transformers(server):
    expected = json.loads((FIXTURES / "llama" / "expected.json").read_text())
    case, tolerance = expected["prompts"][0], expected["tolerance"]["each"]
    choice = server.choice(case["ids"], echo=True, logprobs=5, max_tokens=1, **AS_IDS)
    step, logprobs = case["steps"][0], choice["logprobs"]
    assert ids_of(choice) == [*case["ids"], step["token"]]
    assert logprobs["token_logprobs"][0] is None and logprobs["top_logprobs"][0] is None
    assert logprobs["token_logprobs"][1:-1] == pytest.approx(case["logprobs"][1:], abs=tolerance)
    assert list(logprobs["top_logprobs"][-1].values()) == pytest.approx(
        [v for _, v in step["top"]], abs=tolerance
    )


@pytest.mark.parametrize("prompt", ["the cat é sat", "t"])
def test_echo_without_tokens_scores_the_prompt(server, prompt):
    reply = server.complete(prompt, echo=True, logprobs=0, max_tokens=0)
    choice = reply["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == (prompt, "length")
    assert reply["usage"]["completion_tokens"] == 0
    assert len(choice["logprobs"]["tokens"]) == reply["usage"]["prompt_tokens"]
    for token, offset in zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True):
        assert token.startswith("bytes:\\x") or prompt[offset:].startswith(token)


def assert_offsets_point_at_tokens(choice):
    columns = zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)
    whole = [(token, offset) for token, offset in columns if not token.startswith(("bytes:", "<|"))]
    assert whole and [choice["text"][offset : offset + len(token)] for token, offset in whole] == [
        token for token, _ in whole
    ]


def test_offsets_survive_normalizing_and_broken_characters(server):
    scored = {"echo": True, "logprobs": 0}
    assert_offsets_point_at_tokens(server.choice("cafe\u0301 the e\u0301e\u0301 cat", max_tokens=0, **scored))
    noise = {"temperature": 1000, "seed": 1, "max_tokens": 1500}
    assert_offsets_point_at_tokens(server.choice([*prompt_of(500, 3), 64], **noise, **scored))


@pytest.mark.parametrize(
    ("path", "body"), [(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "the cat"})]
)
def test_every_chunk_can_report_usage(server, path, body):
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = server.stream(path, max_tokens=4, stream_options=options, **body)
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    assert counts == sorted(counts) and set(counts) >= {1, 2, 3, 4}
    assert chunks[-1]["usage"].items() < last["usage"].items()


@pytest.mark.parametrize(
    ("path", "body"), [(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "the cat"})]
)
def test_a_reply_can_list_its_token_ids(server, path, body):
    prompt = server.json("/tokenize", body)["tokens"]
    generated = ids_of(server.choice(prompt, max_tokens=30, logprobs=0, **AS_IDS))
    body = body | {"max_tokens": 30, "return_token_ids": True, **GREEDY}
    for chunks in ([server.json(path, body)], server.stream(path, **body)):
        choices = [chunk["choices"][0] for chunk in chunks]
        assert [token for choice in choices for token in choice["token_ids"]] == generated
        first, *rest = (place.get("prompt_token_ids") for place in (chunks if path == CHAT else choices))
        assert first == prompt and not any(rest)


def test_a_request_can_be_rendered_without_generating(server):
    tool = {"name": "look", "description": "Looks.", "parameters": {"type": "object"}}
    chat = {"messages": HELLO, "tools": [{"type": "function", "function": tool}], "max_tokens": 1}
    expected = {"token_ids": server.chat(**chat, return_token_ids=True)["prompt_token_ids"]}
    steps = server.metric("steps_total")
    assert server.json(f"{CHAT}/render", chat | {"stream": True}) == expected
    items = {"input": HELLO, "tools": [{"type": "function", **tool}], "priority": 0}
    assert server.json("/v1/responses/render", items) == expected
    assert server.json(f"{COMPLETIONS}/render", {"prompt": ["the cat", [4, 5]]}) == [
        {"token_ids": server.json("/tokenize", {"prompt": "the cat"})["tokens"]},
        {"token_ids": [4, 5]},
    ]
    assert server.metric("steps_total") == steps
    assert server.error(f"{CHAT}/render", chat | {"mirostat": 2})["param"] == "mirostat"


def test_the_generation_prompt_can_be_left_out(server):
    full = server.json("/tokenize", {"messages": HELLO})["tokens"]
    bare = server.json("/tokenize", {"messages": HELLO, "add_generation_prompt": False})["tokens"]
    assert len(bare) < len(full) and bare == full[: len(bare)]
    assert server.chat(max_tokens=1, add_generation_prompt=False)["usage"]["prompt_tokens"] == len(bare)


def test_a_streamed_completion_adds_up_to_the_whole(server):
    options = {"echo": True, "logprobs": 2, "max_tokens": 12}
    whole = server.complete("the cat", **options)
    *chunks, last = server.stream(
        COMPLETIONS, prompt="the cat", stream_options={"include_usage": True}, **options
    )
    parts = [chunk["choices"][0] for chunk in chunks]
    assert "".join(part["text"] for part in parts) == whole["choices"][0]["text"]
    for column, values in whole["choices"][0]["logprobs"].items():
        assert [value for part in parts for value in part["logprobs"][column]] == values
    assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + ["length"]
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] != whole["id"] for chunk in chunks)
    assert (last["choices"], last["usage"]) == ([], whole["usage"])


def test_a_streamed_chat_adds_up_to_the_whole(server):
    options = {"logprobs": True, "top_logprobs": 3, "max_completion_tokens": 9}
    whole = server.chat(model="any name", **options)
    assert (whole["object"], whole["model"]) == ("chat.completion", "owner/tiny")
    choice = whole["choices"][0]
    assert choice["message"]["refusal"] is None and choice["logprobs"]["refusal"] is None
    assert [len(row["top_logprobs"]) for row in choice["logprobs"]["content"]] == [3] * 9
    chunks = server.stream(CHAT, messages=HELLO, **options)
    assert all(chunk["object"] == "chat.completion.chunk" and "usage" not in chunk for chunk in chunks)
    first, *middle, last = (chunk["choices"][0] for chunk in chunks)
    assert first["delta"] == {"role": "assistant", "content": ""}
    assert (last["delta"], last["finish_reason"]) == ({}, "length")
    assert "".join(part["delta"]["content"] for part in middle) == choice["message"]["content"]
    rows = [row for part in middle if part["logprobs"] for row in part["logprobs"]["content"]]
    assert rows == choice["logprobs"]["content"]


def test_prompt_lists_and_samples(server):
    prompts, options = [prompt_of(5, 1), prompt_of(7, 2)], {"temperature": 2, "max_tokens": 10}
    reply = server.complete(prompts, n=3, seed=7, **options)
    texts = [choice["text"] for choice in reply["choices"]]
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    assert texts == [server.choice(p, seed=7 + i, **options)["text"] for p in prompts for i in range(3)]
    assert len(set(texts)) == 6
    assert [reply["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total")] == [12, 60, 72]
    streamed = [""] * 6
    for chunk in server.stream(COMPLETIONS, prompt=prompts, n=3, seed=7, **options):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == texts
    assert len({choice["text"] for choice in server.complete("a", n=4, **options)["choices"]}) == 4


def test_each_sampling_option_takes_effect(server):
    def generate(**options):
        return ids_of(server.choice("the", logprobs=0, max_tokens=60, **AS_IDS, **options))

    greedy, hot = generate(), {"temperature": 2, "seed": -7}
    assert generate(**hot) != greedy
    assert generate(temperature=2, seed=-7.0) == generate(**hot)
    assert generate(**hot, top_k=-1) == generate(**hot)
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}):
        assert generate(**hot, **narrow) == greedy
    for penalty in ({"repetition_penalty": 0.2}, {"presence_penalty": -2}, {"frequency_penalty": -2}):
        assert generate(**penalty) != greedy
    assert generate(logit_bias={"42": 100}) == [42] * 60
    assert server.complete("the")["usage"]["completion_tokens"] == 16


def test_harmless_options_are_accepted(server):
    harmless = {"user": "u", "metadata": {}, "store": False, "tools": [], "tool_choice": "auto", "stop": ""}
    neutral = {"response_format": {"type": "text"}, "best_of": 1, "seed": None, "unheard_of": None, "n": 1.0}
    neutral |= {"mirostat": 0, "mirostat_tau": 5, "repeat_penalty": 1.0, "top_a": 0, "logit_bias": []}
    neutral |= {"no_stop_trim": False, "return_hidden_states": False, "separate_reasoning": True}
    assert server.chat(max_tokens=4, **harmless, **neutral)["choices"] == server.chat(max_tokens=4)["choices"]


@pytest.mark.parametrize(
    ("path", "options"),
    [
        (CHAT, {"response_format": {"type": "regex"}}),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}),
        (CHAT, {"tool_choice": "required"}),
        (CHAT, {"reasoning_effort": "some"}),
        (CHAT, {"thinking": {"type": "enabled", "keep": "all"}}),
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"top_logprobs": 2}),
        (CHAT, {"mirostat": 2}),
        (CHAT, {"seed": 1.5}),
        (CHAT, {"messages": []}),
        (CHAT, {"messages": "Hi"}),
        (CHAT, {"chat_template_kwargs": []}),
        (CHAT, {"stream": "yes"}),
        (COMPLETIONS, {"suffix": "end"}),
        (COMPLETIONS, {"best_of": 2}),
        (COMPLETIONS, {"guided_grammar": "a+"}),
        (COMPLETIONS, {"max_tokens": -3}),
        (COMPLETIONS, {"max_tokens": 2**40}),
        (COMPLETIONS, {"min_tokens": 9, "max_tokens": 2}),
        (COMPLETIONS, {"temperature": -1}),
        (COMPLETIONS, {"top_p": 1e300}),
        (COMPLETIONS, {"n": 0}),
        (COMPLETIONS, {"logprobs": 21}),
        (COMPLETIONS, {"logit_bias": {"a": 1}}),
        (COMPLETIONS, {"logit_bias": {"512": 1}}),
        (COMPLETIONS, {"stop": [1]}),
        (COMPLETIONS, {"prompt": None}),
        (COMPLETIONS, {"prompt": ""}),
        (COMPLETIONS, {"prompt": [1, -1]}),
        (COMPLETIONS, {"prompt": ["a"] * 1025}),
    ],
)
def test_an_option_is_refused_by_name(server, path, options):
    body = {"messages": HELLO} if path == CHAT else {"prompt": "a"}
    error = server.error(path, body | options)
    assert next(iter(options)) in error["message"]
    assert error["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"prompt": "\xff"}',
        b'{"prompt": "\\ud800"}',
        b'{"n": 1e999}',
        b"[" * 9999,
        b"{}\0{",
    ],
    ids=len,
)
def test_bad_json(server, body):
    assert server.error(COMPLETIONS, body)["code"] == "invalid_json"


def test_json_may_nest_up_to_the_limit_and_have_many_keys(server):
    def nested(levels):
        return b'{"prompt": "a", "metadata": ' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"

    assert server.json("/tokenize", nested(100))["count"]
    for path in (CHAT, "/v1/messages", "/v1/responses"):
        assert "limit of 100 levels" in server.json(path, nested(101), 400)["error"]["message"]
    assert server.json("/tokenize", {"prompt": "a"} | dict.fromkeys(map(str, range(300_000))))["count"]


@pytest.mark.parametrize(("value", "limit", "besides"), [(b"0", 4_000_000, 0), (b"[]", 1_000_000, 5)])
def test_the_limits_on_values(server, value, limit, besides):
    def with_values(count):
        return b'{"prompt": "a", "metadata": [' + b",".join([value] * (count - besides)) + b"]}"

    assert server.json("/tokenize", with_values(limit))["count"]
    assert f"limit of {limit} " in server.error("/tokenize", with_values(limit + 1))["message"]


def test_a_refusal_does_not_repeat_a_long_name(server):
    assert len(json.dumps(server.error("/tokenize", {"prompt": "a", "prompt" + "_" * 100_000: 1}))) < 1000


def test_large_integers_keep_their_digits(scripted):
    large = 10**30 + 1
    use = {"type": "tool_use", "id": "a", "name": "add", "input": {"x": -large}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "MIRROR"}
    messages = [*HELLO, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [{"name": "add", "input_schema": {"maximum": large}}]
    prompt = prompt_in(scripted, "/v1/messages", {"messages": messages, "tools": tools})
    assert f'"x": {-large}' in prompt and f'"maximum": {large}' in prompt
    assert scripted.json("/v1/responses", {"input": "a", "metadata": {"x": large}})["metadata"] == {
        "x": large
    }
    assert scripted.error(COMPLETIONS, {"prompt": "a", "seed": large})["param"] == "seed"


def test_models_and_tokenizer_routes(server):
    [model] = server.json("/v1/models")["data"]
    assert (model["id"], model["max_model_len"]) == ("owner/tiny", 4096)
    assert server.json("/v1/models/owner%2Ftiny") == model
    assert server.error("/v1/models/other", status=404)["code"] == "model_not_found"
    text = "the café <|im_end|>\n"
    reply = server.json("/tokenize", {"prompt": text, "return_token_strs": True})
    assert reply["count"] == len(reply["tokens"]) == len(reply["token_strs"])
    assert server.json("/detokenize", {"tokens": reply["tokens"]}) == {"prompt": text}
    assert server.error("/detokenize", {"tokens": [1, 512]})["param"] == "tokens[1]"


def test_metrics_count_the_work(server):
    names = ["prompt_tokens_total", "generated_tokens_total", "time_to_first_token_seconds_count"]
    before = [server.metric(name) for name in names]
    server.complete([1, 2, 3], max_tokens=5)
    assert [server.metric(name) - value for name, value in zip(names, before, strict=True)] == [3, 5, 1]
    assert server.metric("healthy") == 1


def test_random_weights_take_token_ids():
    with Server(FIXTURES / "qwen3" / "config.json", "--random-weights") as server:
        assert server.pieces([1, 2, 3], max_tokens=4) == [""] * 5
        assert len(ids_of(server.choice([1, 2, 3], echo=True, logprobs=1, max_tokens=2))) == 5
        assert "no tokenizer" in server.error(COMPLETIONS, {"prompt": "text"})["message"]
