"""Whatever random weights write under a constraint, Python's jsonschema must accept."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest
from schemas import BOOLEAN, INTEGER, NULL, SCHEMAS, SHORT, array, pattern, record

sys.path.append(str(Path(__file__).parents[1] / "server"))
from serving import FIXTURES, HELLO, Server, copy_fixture  # noqa: E402

SEEDS = range(6)
CHAT = "/v1/chat/completions"

# For each syntax: how a template writes a call, how it opens a reply, and the markers that are tokens.
NAME, JSON = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
THINK = ["<think>", "</think>"]
SYNTAXES = {
    "hermes": (f'<tool_call>{{"name": "{NAME}", "arguments": {JSON}}}', "", ["<tool_call>", "</tool_call>"]),
    "xml": (
        f"<tool_call><function={NAME}><parameter=key>",
        "<think>\n",
        ["<tool_call>", "</tool_call>", *THINK],
    ),
    "harmony": (
        f"<|channel|>analysis<|message|><|end|> to=functions.{NAME}<|channel|>",
        "<|start|>assistant",
        ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"],
    ),
    "gemma": (
        f"<|channel>thought<channel|><|tool_call>call:{NAME}{{",
        "",
        ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"],
    ),
    "llama": (f'<|python_tag|>{{"name": "{NAME}", "parameters": {JSON}}}', "", ["<|python_tag|>"]),
    "mistral": (f'[TOOL_CALLS][{{"name": "{NAME}", "arguments": {JSON}}}]', "", ["[TOOL_CALLS]"]),
    "mistral_args": (f"[TOOL_CALLS]{NAME}[ARGS]{JSON}", "", ["[TOOL_CALLS]", "[ARGS]"]),
}
FIRST_UNUSED_TOKEN = 507
PARAMETERS = {
    "write": record(text=SHORT, digits=pattern(r"^\d{1,3}$"), lines=array(record(n=INTEGER, s=SHORT))),
    "mixed": record(
        either={"anyOf": [pattern("^[0-9a]{1,2}$"), INTEGER | {"minimum": 1000}, NULL]},
        word={"enum": ["true", "null", "7", " a\n"]},
        flag=BOOLEAN,
    ),
    "now": record(),
    "sets": record(
        tags=array(pattern("^[ab]?$"), uniqueItems=True, minItems=3),
        counts={"propertyNames": {"enum": ["a", "a b"]}, "additionalProperties": NULL, "minProperties": 2},
    ),
    "named": {"propertyNames": {"enum": ["a", "ab"]}, "additionalProperties": BOOLEAN, "minProperties": 2},
}


def tools(strict):
    return [
        {
            "type": "function",
            "function": {"name": name, "description": "d", "parameters": schema, "strict": strict},
        }
        for name, schema in PARAMETERS.items()
    ]


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def sample(server, **options):
    """A reply for each seed, as (finish reason, message, usage)."""

    def one(seed):
        reply = server.json(
            CHAT, {"messages": HELLO, "seed": seed, "temperature": 2, "max_tokens": 400, **options}
        )
        return reply["choices"][0]["finish_reason"], reply["choices"][0]["message"], reply["usage"]

    with ThreadPoolExecutor(len(SEEDS)) as pool:
        return list(pool.map(one, SEEDS))


def validate(text, schema):
    validator = jsonschema.Draft202012Validator
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(json.loads(text))


def valid_calls(replies):
    """The names called by each reply that ended."""
    ended = [message.get("tool_calls") or [] for reason, message, _ in replies if reason != "length"]
    assert len(ended) > len(replies) / 2
    for call in (call["function"] for calls in ended for call in calls):
        validate(call["arguments"], PARAMETERS[call["name"]])
    return [[call["function"]["name"] for call in calls] for calls in ended]


@pytest.fixture(scope="module")
def plain():
    with Server(FIXTURES / "llama", "--threads", "1") as server:
        yield server


@pytest.fixture(
    scope="module", params=[(name, kind) for name in SYNTAXES for kind in ("tokens", "spelled")], ids="-".join
)
def family(request, tmp_path_factory):
    """A server whose template shows one syntax."""
    name, kind = request.param
    call, opening, markers = SYNTAXES[name]
    call = call.replace("{{{", "{ {{").replace("}}{", "}}{{ '{' }}")
    template = (
        "{{ tools | tojson if tools }}{% for message in messages %}<|im_start|>{{ message.content }}"
        f"{{% for call in message.tool_calls or [] %}}{call}{{% endfor %}}<|im_end|>{{% endfor %}}"
        f"{{# {''.join(markers)} #}}{opening}"
    )
    added = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())["added_tokens"]
    ids = dict(zip(markers if kind == "tokens" else [], range(FIRST_UNUSED_TOKEN, 512), strict=False))
    for token in added:
        token["content"] = next((marker for marker in ids if ids[marker] == token["id"]), token["content"])
    folder = copy_fixture(
        "llama",
        tmp_path_factory.mktemp(name),
        tokenizer={"added_tokens": added},
        tokenizer_config={"chat_template": template, "added_tokens_decoder": {}},
    )
    with Server(folder, "--threads", "1") as server:
        server.syntax, server.ids = name, ids
        yield server


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_reply_that_ends_validates(plain, name):
    replies = sample(plain, response_format=response_format(SCHEMAS[name]), logit_bias={"1": 4})  # A quote.
    ended = [message["content"] for reason, message, _ in replies if reason == "stop"]
    assert len(ended) > len(replies) / 2
    for text in ended:
        validate(text, SCHEMAS[name])


def test_json_object(plain):
    replies = sample(plain, response_format={"type": "json_object"}, logit_bias={"1": 8})
    ended = [json.loads(message["content"]) for reason, message, _ in replies if reason == "stop"]
    assert ended and all(isinstance(value, dict) for value in ended)


def test_ignore_eos_pads_a_complete_value(plain):
    for reason, message, usage in sample(
        plain, response_format=response_format(BOOLEAN), ignore_eos=True, max_tokens=20
    ):
        assert (reason, usage["completion_tokens"]) == ("length", 20)
        validate(message["content"], BOOLEAN)


def test_refusals_name_their_cause(plain):
    def message(**options):
        return plain.error(CHAT, {"messages": HELLO, **options})["message"]

    assert '"contains" at #/properties/a' in message(
        response_format=response_format(record(a={"contains": {}}))
    )
    assert "min_tokens" in message(response_format=response_format(NULL), min_tokens=5)


@pytest.mark.parametrize("strict", [True, False])
def test_a_required_call_is_made_and_validates(family, strict):
    replies = sample(family, tools=tools(strict), tool_choice="required", reasoning_budget=3)
    assert all(valid_calls(replies))


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_named_tool_is_called_once(family, name):
    choice = {"type": "function", "function": {"name": name}}
    calls = valid_calls(sample(family, tools=tools(True), tool_choice=choice, reasoning_budget=3))
    assert all(names == [name] for names in calls)


def test_a_schema_with_tools_gives_one_or_the_other(family):
    schema = record(a=SHORT)
    options = {
        "response_format": response_format(schema),
        "parallel_tool_calls": False,
        "reasoning_budget": 3,
    }
    replies = sample(family, tools=tools(True), **options)
    assert all(len(names) <= 1 for names in valid_calls(replies))
    for reason, message, _ in replies:
        if reason == "stop":
            validate(message["content"], schema)


@pytest.mark.parametrize(
    "family", [(name, "tokens") for name in SYNTAXES if name != "harmony"], indirect=True, ids="-".join
)
def test_a_model_that_wants_to_call(family):
    options = {"tools": tools(True), "logit_bias": {str(FIRST_UNUSED_TOKEN): 100}, "reasoning_budget": 0}
    assert all(len(names) == 1 for names in valid_calls(sample(family, parallel_tool_calls=False, **options)))
    for _, message, _ in sample(family, tool_choice="none", **options, max_tokens=20):
        assert not message.get("tool_calls") and next(iter(family.ids)) not in message["content"]


@pytest.mark.parametrize("family", [("xml", "tokens"), ("xml", "spelled")], indirect=True, ids="-".join)
def test_the_budget_closes_the_reasoning_and_the_answer_follows(family):
    bias = {"502": 100, "64": 80}  # It would end at once if it could, and otherwise writes "a".
    for reason, message, usage in sample(
        family, response_format=response_format(INTEGER), reasoning_budget=9, logit_bias=bias
    ):
        assert reason == "stop" and message["reasoning_content"] == "a" * 9
        assert usage["completion_tokens_details"]["reasoning_tokens"] == 9
        validate(message["content"], INTEGER)


@pytest.mark.parametrize("family", [("xml", "tokens"), ("xml", "spelled")], indirect=True, ids="-".join)
def test_the_closing_marker_is_not_counted_after_half_a_character(family):
    vocabulary = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())["model"]["vocab"]
    bias = {str(vocabulary["â"]): 100}  # The first byte of three.
    for _, _, usage in sample(family, reasoning_budget=3, logit_bias=bias, max_tokens=20):
        assert usage["completion_tokens_details"]["reasoning_tokens"] == 3


def test_a_stop_string_cuts_an_answer_under_a_schema(plain):
    for reason, message, _ in sample(plain, response_format=response_format({"const": "abc"}), stop=["c"]):
        assert (reason, message["content"]) == ("length", '"ab')
