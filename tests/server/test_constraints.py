"""A grammar lets a model write what is valid, and nothing else."""

import json
import re
from decimal import Decimal

import pytest
from scripted import write_scripted_model
from serving import FIXTURES, GREEDY, HELLO, Server

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
ACCEPTED = "accepted_tokens_total"
INTEGER = {"type": "integer"}
READ = {
    "type": "object",
    "properties": {"count": INTEGER, "first": INTEGER, "path": INTEGER},
    "required": ["path"],
}
WANTED = [("path", 1), ("first", 2), ("count", 3)]
ARGUMENTS = json.dumps(dict(WANTED))
ELEMENTS = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in WANTED)

# For each syntax: how a template writes a call, and a call that begins with its required argument.
NAME, JSON = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
CALLS = {
    "hermes": (
        f'<tool_call>{{"name": "{NAME}", "arguments": {JSON}}}',
        f'<tool_call>\n{{"name": "read", "arguments": {ARGUMENTS}}}\n</tool_call>',
    ),
    "xml": (
        f"<tool_call><function={NAME}><parameter=key>",
        f"<tool_call>\n<function=read>\n{ELEMENTS}</function>\n</tool_call>",
    ),
    "harmony": (
        f"<|channel|>analysis<|message|><|end|> to=functions.{NAME}<|channel|>",
        f"<|channel|>commentary to=functions.read json<|message|>{ARGUMENTS}",
    ),
    "gemma": (
        f"<|channel>thought<channel|><|tool_call>call:{NAME}{{{{ '{{' }}}}",
        "<|tool_call>call:read{path:1,first:2,count:3}<tool_call|>",
    ),
    "llama": (
        f'<|python_tag|>{{"name": "{NAME}", "parameters": {JSON}}}',
        f'{{"name": "read", "parameters": {ARGUMENTS}}}',
    ),
    "mistral": (
        f'[TOOL_CALLS][{{"name": "{NAME}", "arguments": {JSON}}}]',
        f'[TOOL_CALLS][{{"name": "read", "arguments": {ARGUMENTS}}}]',
    ),
    "mistral_args": (f"[TOOL_CALLS]{NAME}[ARGS]{JSON}", f"[TOOL_CALLS]read[ARGS]{ARGUMENTS}"),
}
# The prompt of a completion picks one by its first piece.
SCRIPTS = [
    ["@order", '{"path": 1', ', "first": 2', ', "count": 3}'],
    ["@set", '["pear"', ', "fig", "pea"', ', "pears"]'],
    ["@price", "19", ".99"],
]


def as_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request):
    """Gives the text, the arguments of the calls, and the reason for the end."""

    def ask(server, path, **body):
        body["ignore_eos"] = False
        if request.param:
            choices = [choice for event in server.stream(path, **body) for choice in event["choices"]]
        else:
            choices = server.json(path, GREEDY | body)["choices"]
        parts = [choice.get("delta") or choice.get("message") or choice for choice in choices]
        text = "".join(part.get("content") or part.get("text") or "" for part in parts)
        calls = [call["function"] for part in parts for call in part.get("tool_calls") or []]
        return text, "".join(call.get("arguments", "") for call in calls), choices[-1]["finish_reason"]

    return ask


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    with Server(write_scripted_model(tmp_path_factory.mktemp("writer"), SCRIPTS)) as running:
        yield running


@pytest.fixture(scope="module", params=CALLS)
def caller(request, tmp_path_factory):
    shown, written = CALLS[request.param]
    template = (
        "{{ tools | tojson if tools }}{% for message in messages %}<|im_start|>{{ message.content }}"
        f"{{% for call in message.tool_calls or [] %}}{shown}{{% endfor %}}<|im_end|>{{% endfor %}}"
    )
    template += "<|start|>assistant" if request.param == "harmony" else ""
    script = re.split("(?=first|count)", written)
    with Server(write_scripted_model(tmp_path_factory.mktemp("caller"), [script], template)) as running:
        yield running


@pytest.mark.parametrize("strict", [False, True])
def test_optional_arguments_may_follow_a_required_one(caller, ask, strict):
    tools = [{"type": "function", "function": {"name": "read", "parameters": READ, "strict": strict}}]
    choice = "auto" if strict else "required"
    _, arguments, _ = ask(caller, CHAT, messages=HELLO, tools=tools, tool_choice=choice, max_tokens=20)
    assert list(json.loads(arguments).items()) == WANTED


@pytest.mark.parametrize(
    ("script", "schema"),
    [
        (SCRIPTS[0], READ),
        (SCRIPTS[1], {"type": "array", "items": {"type": "string"}, "uniqueItems": True}),
        (SCRIPTS[2], {"type": "number", "multipleOf": 0.01}),
    ],
)
def test_a_valid_answer_is_left_as_the_model_wrote_it(writer, ask, script, schema):
    reply = ask(writer, TEXT, prompt=script[0], max_tokens=20, **as_format(schema))
    assert reply == ("".join(script[1:]), "", "stop")


def answers(server, ask, **options):
    """What random weights write, for some seeds. They like to go on with a comma."""
    bias = {str(server.json("/tokenize", {"prompt": ",", "add_special_tokens": False})["tokens"][0]): 30}
    for seed in range(3):
        text, _, reason = ask(
            server, CHAT, messages=HELLO, seed=seed, temperature=2, max_tokens=300, logit_bias=bias, **options
        )
        assert reason == "stop", text
        yield text


@pytest.mark.parametrize("names", [{"enum": ["a", "ab", "b"]}, {"pattern": "^(ab?|b)$"}])
def test_keys_from_a_finite_set_come_once(server, ask, names):
    schema = {"propertyNames": names, "additionalProperties": {"type": "null"}, "minProperties": 1}
    for text in answers(server, ask, **as_format(schema)):
        assert sorted(key for key, _ in json.loads(text, object_pairs_hook=list)) == ["a", "ab", "b"]


@pytest.mark.parametrize(
    ("items", "values"),
    [
        ({"enum": ["x", "y", "z"]}, ["x", "y", "z"]),
        ({"type": "string", "pattern": "^a{0,3}$"}, ["", "a", "aa", "aaa"]),
        (INTEGER | {"minimum": -2, "maximum": 11}, list(range(-2, 12))),
        ({"minimum": 0, "maximum": 1, "multipleOf": 0.25}, [0, 0.25, 0.5, 0.75, 1]),
    ],
)
def test_a_set_ends_when_it_has_every_value(server, ask, items, values):
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 1}
    for text in answers(server, ask, **as_format(schema)):
        assert sorted(json.loads(text)) == values


def test_a_decimal_step_is_enforced(server, ask):
    schema = {"items": {"multipleOf": 0.15, "minimum": 0.1, "maximum": 20}, "minItems": 5, "maxItems": 5}
    for text in answers(server, ask, **as_format(schema)):
        assert all(number % Decimal("0.15") == 0 for number in json.loads(text, parse_float=Decimal))


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("kind", "value", "pattern"),
    [
        ("choice", ["a.b", 'é "x"'], r'a\.b|é "x"'),
        ("regex", r"\d{3}-[a-c]{2}|no", r"\d{3}-[a-c]{2}|no"),
        ("regex", r"^(?!0)\d\n\d$", r"[1-9]\n\d"),
        ("json", {"type": "boolean"}, " ?(true|false)"),
        ("json", '{"type": "null"}', " ?null"),
    ],
)
def test_vllms_constraints(server, ask, older, kind, value, pattern):
    fields = {f"guided_{kind}": value} if older else {"structured_outputs": {kind: value}}
    completion, _, _ = ask(server, TEXT, prompt="Hi", max_tokens=30, **fields)
    for text in [completion, *answers(server, ask, **fields)]:
        assert re.fullmatch(pattern, text)


def test_a_choice_follows_the_reasoning(scripted, ask):
    reply = ask(
        scripted, CHAT, messages=HELLO, max_tokens=30, structured_outputs={"choice": ["I will look."]}
    )
    assert reply == ("I will look.", "", "stop")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"structured_outputs": {"choice": []}}, "must not be empty"),
        ({"structured_outputs": {"choice": ["a"], "regex": "a"}}, "cannot be combined"),
        ({"guided_regex": "a", **as_format(INTEGER)}, "cannot be combined"),
        ({"structured_outputs": {"grammar": 'root ::= "a"'}}, "structured_outputs.grammar"),
        ({"structured_outputs": {"regex": "(a"}}, "the regex: unmatched ("),
        ({"structured_outputs": {"regex": "a^b"}}, "no text can match"),
        ({"structured_outputs": {"regx": "a"}}, "regex"),
    ],
)
def test_bad_constraints_name_their_cause(server, fields, cause):
    assert cause in server.error(CHAT, {"messages": HELLO, **fields})["message"]


def test_drafts_leave_a_constrained_reply_the_same(ask):
    body = {"prompt": "Hi", "max_tokens": 200, "structured_outputs": {"regex": "(one two, ){12}[a-z]{9}"}}
    with Server(FIXTURES / "llama", "--no-speculate") as plain, Server(FIXTURES / "llama") as guessing:
        assert ask(guessing, TEXT, **body) == ask(plain, TEXT, **body)
        assert guessing.metric(ACCEPTED) > 0 == plain.metric(ACCEPTED)
