"""What the model wrote reaches the client: markers, mended arguments, stops, and other servers' sentinels."""

import contextlib
import json

import pytest
from scripted import ANSWER, CHAT_TOOLS, FIRST_PIECE, REASONING, SCRIPT, TEMPLATE, write_scripted_model
from serving import HELLO, Server, copy_fixture
from test_chat_tools import CHAT, JSON_ANSWER, ask, calls_of

QUOTE = '<|"|>'
PARAMETERS = {"properties": {"query": {"type": "string"}, "n": {"type": "integer"}}}
SEARCH = [{"type": "function", "function": {"name": "search", "parameters": PARAMETERS}}]
GEMMA = r"""
{{- tools | tojson if tools -}}
{%- for message in messages -%}
  {{- '<|im_start|>' + message.role + '\n' -}}
  {{- '<|channel>thought\n' + message.reasoning_content + '<channel|>' if message.reasoning_content -}}
  {{- message.content -}}
  {%- for call in message.tool_calls or [] -%}
    {{- '<|tool_call>call:' + call.function.name + call.function.arguments | tojson + '<tool_call|>' -}}
  {%- endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\n' -}}
"""


@contextlib.contextmanager
def saying(folder, script, template=TEMPLATE, special=(), unsaid=(), generation=None):
    """A server whose model says `script`, and also has the tokens `unsaid`."""
    write_scripted_model(folder, [script, *([piece] for piece in unsaid)], template)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token["special"] |= token["content"] in special
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    if generation:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    with Server(folder) as server:
        yield server


def complete(server, **options):
    """The text and the reason of a completion, which must be the same when it is streamed."""
    options = {"ignore_eos": False} | options
    choice = server.choice([1], **options)
    assert "".join(server.pieces([1], **options)) == choice["text"]
    return choice["text"], choice["finish_reason"]


@pytest.mark.parametrize("special", [(), ("<think>", "</think>")])
def test_reasoning_ends_at_the_token_and_not_at_a_quotation(tmp_path, special):
    script = ["<think>", "Not </", "think", "> yet.", "</think>", '{"warm": true, ', '"degrees": 3}']
    with saying(tmp_path, script, special=special) as server:
        for options in ({}, {"reasoning_budget": 50}, {"response_format": JSON_ANSWER}):
            reply = ask(server, **options)
            assert reply["reasoning_content"] == "Not </think> yet."
            assert json.loads(reply["content"]) == {"warm": True, "degrees": 3}


def test_a_marker_without_a_token_is_found_by_its_spelling(tmp_path):
    with saying(tmp_path, ["<thi", "nk>So.</", "think", ">Yes."]) as server:
        reply = ask(server)
        assert (reply["reasoning_content"], reply["content"]) == ("So.", "Yes.")


@pytest.mark.parametrize("call", ['{"name": "search", "arguments": {}}', "\n<function=search></function>"])
def test_a_quoted_call_is_text(tmp_path, call):
    script = ["Write <tool", "_call>", call, "</tool", "_call>."]
    with saying(tmp_path, script, unsaid=["<tool_call>", "</tool_call>"]) as server:
        reply = ask(server, tools=SEARCH)
        assert (reply["content"], calls_of(reply), reply["finish"]) == ("".join(script), [], "stop")


def test_a_string_that_lacks_its_opening_quote_is_whole(tmp_path):
    script = ["<|channel>", "thought\nNo <chan", "nel|> yet.", "<channel|>", "<|tool_call>"]
    script += ["call:search{n:2,query:Lyon", ", France", QUOTE, "}", "<tool_call|>"]
    with saying(tmp_path, script, GEMMA, special=[piece for piece in script if piece[0] == "<"]) as server:
        reply = ask(server, tools=SEARCH)
        assert reply["reasoning_content"] == "No <channel|> yet."
        assert calls_of(reply) == [("search", {"n": 2, "query": "Lyon, France"})]


def test_stops_may_spell_special_tokens(tmp_path):
    with saying(tmp_path, ["One.\n", "<|next|>", "human", " two"], special=["<|next|>"]) as server:
        for options, text in [
            ({"stop": ["<|next|>"]}, "One.\n"),
            ({"stop": ["\n<|next|>human"]}, "One."),
            ({"stop": ["\n<|next|>system", "next"]}, "One.\nhuman two"),
            ({"stop": ["\nhuman"]}, "One."),
            ({"stop": ["<|next|>"], "min_tokens": 3}, "One.\nhuman two"),
            ({"stop_token_ids": [FIRST_PIECE + 1]}, "One.\n"),
            ({"stop_token_ids": [FIRST_PIECE + 3], "ignore_eos": True}, "One.\nhuman"),
        ]:
            assert complete(server, **options) == (text, "stop"), options
            reply = ask(server, **options)
            assert (reply["content"], reply["finish"]) == (text, "stop"), options
        message = server.json("/v1/messages", {"messages": HELLO, "stop_sequences": ["<|next|>"]})
        assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "<|next|>")
        assert (
            "stop_token_ids" in server.error(CHAT, {"messages": HELLO, "stop_token_ids": [9999]})["message"]
        )


def test_stops_may_spell_markers_and_end_tokens(scripted):
    reply = ask(scripted, stop="</think>")
    assert (reply["reasoning_content"], reply["content"] or "", reply["finish"]) == (REASONING, "", "stop")
    for stop, count in [("</tool_call>", 1), ("<|im_end|>", 2)]:
        reply = ask(scripted, tools=CHAT_TOOLS, stop=stop)
        assert (len(calls_of(reply)), reply["finish"]) == (count, "tool_calls")


def test_json_that_a_stop_cuts_short_is_not_complete(scripted):
    reply = ask(scripted, tools=CHAT_TOOLS, stop_token_ids=[FIRST_PIECE + SCRIPT.index("Par")])
    assert (reply["tool_calls"][0]["function"]["arguments"], reply["finish"]) == ('{"city": "', "length")
    reply = ask(scripted, response_format=JSON_ANSWER, stop=",")
    assert reply["content"].lstrip().startswith("{") and reply["finish"] == "length"
    config = {"format": {"type": "json_schema", "schema": ANSWER}}
    body = {"messages": HELLO, "output_config": config, "stop_sequences": [","]}
    assert scripted.json("/v1/messages", body)["stop_reason"] == "stop_sequence"


@pytest.mark.parametrize("constraint", [{"regex": "one,two"}, {"choice": ["one,two"]}])
def test_a_choice_or_a_match_that_a_stop_cuts_short_is_not_complete(scripted, constraint):
    reply = ask(scripted, structured_outputs=constraint, stop=",")
    assert (reply["content"], reply["finish"]) == ("one", "length")


@pytest.mark.parametrize("seed", [-1, 2**32 - 1])
def test_a_sentinel_seed_is_random(server, seed):
    options = {"seed": seed, "temperature": 5, "top_k": -1, "top_p": 1, "max_tokens": 8}
    assert server.choice([1], **options)["text"] != server.choice([1], **options)["text"]
    assert server.pieces([1], **options) != server.pieces([1], **options)


@pytest.mark.parametrize("limit", [-1, -2])
def test_a_sentinel_limit_is_no_limit(tmp_path, limit):
    script = [f" word{letter}" for letter in "abcdefghijklmnopqrst"]
    with saying(tmp_path, script) as server:
        off = {"n_predict": limit, "num_predict": limit, "top_n_sigma": 0, "t_max_predict_ms": -1}
        assert complete(server, max_tokens=limit, **off) == ("".join(script), "stop")
        assert ask(server, max_completion_tokens=limit)["content"] == "".join(script)
        assert (
            server.json("/v1/messages", {"messages": HELLO, "max_tokens": limit})["stop_reason"] == "end_turn"
        )
        body = {"input": "Hi", "max_output_tokens": limit, "reasoning_budget": -1}
        assert server.json("/v1/responses", body)["status"] == "completed"


@pytest.mark.parametrize(
    ("generation", "text", "finish"),
    [
        ({"max_new_tokens": 2}, "One two", "length"),
        ({"max_length": 2}, "One", "length"),
        ({"stop_strings": " thr"}, "One two", "stop"),
        ({"max_length": 20, "num_beams": 1, "typical_p": 1.0, "top_h": None}, "One two three", "stop"),
    ],
)
def test_the_generation_config_bounds_a_reply(tmp_path, generation, text, finish):
    with saying(tmp_path, ["One", " two", " three"], generation=generation) as server:
        assert complete(server, max_tokens=None) == (text, finish)
        assert complete(server, max_tokens=9, stop="never") == ("One two three", "stop")


@pytest.mark.parametrize(
    "ban", [{"suppress_tokens": [FIRST_PIECE + 1]}, {"bad_words_ids": [[FIRST_PIECE + 1]]}]
)
def test_the_generation_config_bans_tokens(tmp_path, ban):
    with saying(tmp_path, ["One", " two"], generation=ban) as server:
        text, _ = complete(server, max_tokens=4)
        assert text.startswith("One") and "two" not in text


@pytest.mark.parametrize(
    ("family", "stem", "key", "value"),
    [
        ("llama", "config", "rms_norm_eps", None),
        ("llama", "config", "hidden_act", None),
        ("qwen3", "config", "rope_theta", None),
        ("qwen3", "config", "max_position_embeddings", None),
        ("qwen3_next", "config", "partial_rotary_factor", None),
        ("qwen3_next", "config", "norm_topk_prob", None),
        ("gpt_oss", "config", "swiglu_limit", None),
        ("gpt_oss", "config", "swiglu_alpha", 1),
        ("llama", "generation_config", "num_beams", 4),
        ("llama", "generation_config", "no_repeat_ngram_size", 3),
        ("llama", "generation_config", "forced_eos_token_id", 0),
        ("llama", "generation_config", "bad_words_ids", [[1, 2]]),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(tmp_path, family, stem, key, value):
    server = Server(copy_fixture(family, tmp_path, **{stem: {key: value}}))
    with pytest.raises(AssertionError, match=f"{stem}.json: {key} is"), server:
        pass
    server.folder.cleanup()
