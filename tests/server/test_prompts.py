"""The model is shown what the client meant, whatever its template takes."""

import base64
import io
import json
import subprocess

import pytest
from PIL import Image, ImageDraw
from scripted import CHAT_TOOLS, TEXT, prompt_in, write_scripted_model
from serving import FIXTURES, HELLO, INGOT, Server

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
both_ways = pytest.mark.parametrize("stream", [False, True])


def mirrored(template):
    """A prompt with the word MIRROR comes back as an error."""
    ending = "{{- raise_exception('PROMPT:' + prompt) if 'MIRROR' in prompt else prompt -}}"
    return "{%- set prompt -%}" + template + "{%- endset -%}" + ending


# Its turns must alternate, calls and results aside, and it has no place for text beside a call.
STRICT = mirrored("""
{{- raise_exception('No such level.') if reasoning_effort | default('none') not in ['none', 'high'] -}}
{{- '[EFFORT]' + reasoning_effort | default('none') + (tools | tojson if tools else '') -}}{# [THINK] #}
{%- for m in messages if m.role in ['user', 'assistant'] and not m.tool_calls -%}
  {{- raise_exception('Roles must alternate.') if m.role != loop.cycle('user', 'assistant') -}}
{%- endfor -%}
{%- for m in messages -%}
  {%- for call in m.tool_calls or [] -%}
    {{- '[TOOL_CALLS]' + call.function.name + '[ARGS]' + call.function.arguments | tojson -}}
  {%- else -%}
    {{- '(' + m.role + ':' + m.content + ')' -}}
  {%- endfor -%}
{%- endfor -%}
""")
STRICT_SCRIPT = ["[TOOL_CALLS]", "weather", "[ARGS]", '{"city": "Paris"}']

# It has three levels, and writes parameters in a notation that knows only types, fields and strings' values.
TERSE = mirrored(r"""
{%- macro shape(s) -%}
  {{- s.type ~ ('=' + s.enum | join('|') if s.type == 'string' and s.enum else '') -}}
  {{- ' default ' + s.default if s.enum and s.default is defined -}}
  {%- for name, field in (s.properties or {}).items() -%}({{ name }}:{{ shape(field) }}){%- endfor -%}
{%- endmacro -%}
{%- set level = reasoning_effort | default('xhigh') if enable_thinking is not false else 'off' -%}
{{- raise_exception('No such level.') if level not in ['off', 'low', 'medium', 'xhigh'] -}}
{{- 'level ' + level + ';' -}}
{%- for t in tools or [] -%}
  {{- t.function.name }} {{ shape(t.function.parameters) }} {{ t.function.description }};
{%- endfor -%}
{%- for m in messages -%}
  {{- m.role + ':' + m.content -}}
  {%- for call in m.tool_calls or [] -%}{{ '<tool_call>' + call.function | tojson }}{%- endfor -%};
{%- endfor -%}
{{- 'assistant:<think>\n' + ('\n</think>\n\n' if level == 'off' else '') if add_generation_prompt -}}
""")


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = write_scripted_model(tmp_path_factory.mktemp("strict"), [STRICT_SCRIPT], STRICT)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token["special"] |= token["content"].startswith("[")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(folder) as running:
        running.model = folder
        yield running


@pytest.fixture(scope="module")
def terse(tmp_path_factory):
    with Server(write_scripted_model(tmp_path_factory.mktemp("terse"), template=TERSE)) as running:
        yield running


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *ids, **members):
    calls = [
        {"id": id, "type": "function", "function": {"name": "weather", "arguments": json.dumps({"city": id})}}
        for id in ids
    ]
    return {"role": "assistant", "content": text, **members} | ({"tool_calls": calls} if calls else {})


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"R{id}"}


def reply_to(server, stream, **body):
    """The reply's reasoning, text and calls, and the length of its prompt."""
    if stream:
        *events, last = server.stream(CHAT, ignore_eos=False, stream_options={"include_usage": True}, **body)
        parts = [event["choices"][0]["delta"] for event in events]
    else:
        last = server.json(CHAT, {"temperature": 0, **body})
        parts = [last["choices"][0]["message"]]
    calls = [call["function"] for part in parts for call in part.get("tool_calls") or []]
    return {
        **{key: "".join(part.get(key) or "" for part in parts) for key in ("reasoning_content", "content")},
        "calls": "".join(call.get("name", "") + call.get("arguments", "") for call in calls),
        "prompt_tokens": last["usage"]["prompt_tokens"],
    }


def prompt_for(server, stream, **body):
    """The prompt, which is checked to be as long as the one that a completion reads."""
    tokens = server.json("/tokenize", body)["tokens"]
    assert reply_to(server, stream, max_tokens=1, **body)["prompt_tokens"] == len(tokens)
    return server.json("/detokenize", {"tokens": tokens})["prompt"]


@both_ways
@pytest.mark.parametrize("options", [{}, {"chat_template_kwargs": {"enable_thinking": True}}], ids=str)
def test_a_continued_message_has_its_header(terse, stream, options):
    prompt = prompt_for(terse, stream, messages=[user("a"), assistant("1. Mango\n2.")], **CONTINUE, **options)
    assert prompt == "level off;user:a;assistant:<think>\n\n</think>\n\n1. Mango\n2."


@both_ways
@pytest.mark.parametrize("options", [{}, {"enable_thinking": False}, {"reasoning_effort": "high"}], ids=str)
@pytest.mark.parametrize(
    "last",
    [
        assistant("<think>\nTwo and two.\n</think>\n\nThe sum"),
        assistant("Two and two.\n</think>\n\nThe sum"),
        assistant("The sum", reasoning_content="Two and two."),
        assistant("The sum", reasoning="Two and two.\n"),
    ],
)
def test_a_continued_message_keeps_its_reasoning(terse, stream, options, last):
    prompt = prompt_for(terse, stream, messages=[user("a"), last], **CONTINUE, **options)
    assert prompt == "level xhigh;user:a;assistant:<think>\nTwo and two.\n</think>\n\nThe sum"


@both_ways
@pytest.mark.parametrize(
    "last", [assistant("<think>\nThey ask"), assistant("", reasoning_content="They ask")]
)
def test_unfinished_reasoning_is_carried_on(terse, stream, last):
    reply = reply_to(terse, stream, messages=[*HELLO, last], tools=CHAT_TOOLS, **CONTINUE)
    assert (reply["reasoning_content"].strip(), reply["content"]) == ("about the sky.", TEXT)


@both_ways
def test_a_prefill_keeps_its_thinking_block(terse, stream):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "text", "text": "So"}]
    prompt = prompt_in(terse, MESSAGES, {"messages": [user("MIRROR"), assistant(blocks)], "stream": stream})
    assert prompt.startswith("level xhigh;")
    counted = terse.json(f"{MESSAGES}/count_tokens", {"messages": [user("a"), assistant(blocks)]})
    body = {"messages": [user("a"), assistant("So", reasoning_content="Hm.")], **CONTINUE}
    assert counted["input_tokens"] == len(terse.json("/tokenize", body)["tokens"])


@both_ways
@pytest.mark.parametrize(
    ("history", "order"),
    [
        ([assistant("", "1", "2"), result("2"), result("1")], ['"1"', '"2"', "R1", "R2"]),
        ([assistant("", "1"), assistant("", "2"), result("2"), result("1")], ['"1"', "R1", '"2"', "R2"]),
        ([assistant("", "1", "2"), result("2"), user("Hurry"), result("1")], ["R1", "R2", "Hurry"]),
        ([assistant("", "1", "2"), result("2")], ["tool:[No result.];tool:R2"]),
        ([assistant("", "1", "1"), result("1"), result("1") | {"content": "Again"}], ["R1;tool:Again"]),
    ],
)
def test_results_come_in_the_order_of_their_calls(terse, stream, history, order):
    prompt = prompt_for(terse, stream, messages=[user("a"), *history], tools=CHAT_TOOLS)
    places = [prompt.index(part) for part in order]
    assert places == sorted(places)


@both_ways
def test_results_are_ordered_in_the_other_apis(terse, stream):
    calls = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in "12"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": f"R{id}"} for id in "21"]
    body = {"messages": [user("MIRROR"), assistant(calls), user(results)], "stream": stream}
    assert "tool:R1;tool:R2" in prompt_in(terse, MESSAGES, body)
    calls = [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in "12"]
    results = [{"type": "function_call_output", "call_id": id, "output": f"R{id}"} for id in "21"]
    body = {"input": [user("MIRROR"), *calls, *results], "stream": stream}
    assert "tool:R1;tool:R2" in prompt_in(terse, RESPONSES, body)


DEFINITIONS = {
    "Unit": {"type": "string", "enum": ["C", "F"]},
    "Place": {"type": "object", "properties": {"unit": {"$ref": "#/$defs/Unit"}}},
    "Tree": {"type": "object", "properties": {"left": {"$ref": "#/$defs/Tree"}}},
} | {f"D{i}": {"allOf": [{"$ref": f"#/$defs/D{i + 1}"}] * 9} for i in range(30)}


@both_ways
@pytest.mark.parametrize(
    ("parameter", "shown", "in_full"),
    [
        ({"$ref": "#/$defs/Place"}, "object(unit:string=C|F)", False),
        ({"anyOf": [{"$ref": "#/$defs/Unit"}, {"type": "null"}], "default": None}, "string=C|F", False),
        ({"allOf": [{"$ref": "#/$defs/Unit"}], "default": "C"}, "string=C|F default C", False),
        ({"oneOf": [{"const": "x"}, {"const": "y"}]}, "string=x|y", False),
        ({"type": ["string", "null"], "enum": ["x", None]}, "string=x", False),
        (True, "any", False),
        ({"type": "integer", "enum": [1, 2], "default": 1}, "integer", True),
        ({"type": "array", "items": {"$ref": "#/$defs/Place"}}, "array", True),
        ({"$ref": "#/$defs/Tree"}, "object(left:object)", True),
        ({"$ref": "#/$defs/D0"}, "any", True),
        ({"$ref": "#/nowhere"}, "any", True),
    ],
)
def test_a_schema_is_shown_in_the_templates_notation(terse, stream, parameter, shown, in_full):
    definitions = {
        name: schema for name, schema in DEFINITIONS.items() if name[0] != "D" or "D0" in str(parameter)
    }
    schema = {"type": "object", "properties": {"p": parameter}, "$defs": definitions}
    tools = [{"type": "function", "function": {"name": "f", "description": "Does.", "parameters": schema}}]
    prompt = prompt_in(terse, CHAT, {"messages": [user("MIRROR")], "tools": tools, "stream": stream})
    assert f";f object(p:{shown}) Does." in prompt
    assert ("The JSON Schema of its parameters" in prompt) == in_full
    if in_full and "D0" not in definitions:
        assert json.dumps(schema) in prompt


CALL = '[TOOL_CALLS]weather[ARGS]{"city": "1"}(tool:R1)'


@both_ways
@pytest.mark.parametrize(
    ("history", "turns"),
    [
        ([user("a"), user("b")], "(user:a\n\nb)"),
        ([assistant("Hi"), user("b")], "(user:...)(assistant:Hi)(user:b)"),
        ([user("a"), assistant("b"), assistant("c"), user("d")], "(user:a)(assistant:b\n\nc)(user:d)"),
        ([user("a"), assistant("", "1"), result("1"), user("b")], f"(user:a){CALL}(assistant:OK.)(user:b)"),
        ([user("a"), assistant("b", "1"), result("1")], f"(user:a)(assistant:b)(user:...){CALL}"),
    ],
)
def test_turns_are_merged_or_bridged(strict, stream, history, turns):
    assert prompt_for(strict, stream, messages=history) == "[EFFORT]none" + turns


@both_ways
@pytest.mark.parametrize(
    ("path", "options", "level"),
    [
        (CHAT, {"reasoning_effort": "high"}, "xhigh"),
        (CHAT, {"reasoning_effort": "minimal"}, "low"),
        (CHAT, {"reasoning_effort": "medium"}, "medium"),
        (CHAT, {"reasoning_effort": "none"}, "off"),
        (CHAT, {"enable_thinking": True}, "xhigh"),
        (CHAT, {"chat_template_kwargs": {"reasoning_effort": "max"}}, "xhigh"),
        (CHAT, {"chat_template_kwargs": {"reasoning_effort": "high", "enable_thinking": False}}, "off"),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, "xhigh"),
        (MESSAGES, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}, "xhigh"),
        (RESPONSES, {"reasoning": {"effort": "high"}}, "xhigh"),
    ],
    ids=str,
)
def test_an_effort_becomes_the_nearest_level_that_renders(terse, stream, path, options, level):
    body = {"input" if path == RESPONSES else "messages": [user("MIRROR")], "stream": stream, **options}
    assert prompt_in(terse, path, body).startswith(f"level {level};")


@both_ways
def test_a_level_may_be_the_templates_switch(strict, stream):
    for options, level in [
        ({"enable_thinking": True}, "high"),
        ({"reasoning_effort": "minimal"}, "high"),
        ({"reasoning_effort": "none"}, "none"),
    ]:
        assert prompt_for(strict, stream, messages=[user("a")], **options) == f"[EFFORT]{level}(user:a)"


@both_ways
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_with_a_name_before_their_arguments(strict, stream, choice):
    reply = reply_to(strict, stream, messages=HELLO, tools=CHAT_TOOLS, tool_choice=choice, max_tokens=40)
    assert (reply["content"], reply["calls"]) == ("", 'weather{"city": "Paris"}')


@both_ways
@pytest.mark.parametrize(
    "rest",
    [
        {"messages": [user("a"), assistant("", "1"), result("1")]},
        {"messages": [user("a"), assistant("b")], **CONTINUE},
    ],
)
def test_the_command_prints_what_the_server_renders(strict, stream, rest):
    body = {"tools": CHAT_TOOLS, **rest}
    command = [INGOT, "prompt", strict.model, "--request", "-"]
    printed = subprocess.run(command, input=json.dumps(body), capture_output=True, text=True, check=True)
    assert printed.stdout == prompt_for(strict, stream, **body)


def test_a_transparent_picture_is_laid_on_white():
    def seen(server, stream, background, kind):
        picture, file = Image.new("RGBA", (96, 64), background), io.BytesIO()
        ImageDraw.Draw(picture).rectangle((20, 20, 70, 30), fill="black")
        picture.save(file, kind, lossless=True)
        url = "data:;base64," + base64.b64encode(file.getvalue()).decode()
        body = {"messages": [user([{"type": "image_url", "image_url": {"url": url}}])], "logprobs": True}
        events = server.stream(CHAT, max_tokens=1, **body) if stream else [server.chat(max_tokens=1, **body)]
        return [
            item
            for event in events
            for item in (event["choices"][0].get("logprobs") or {}).get("content") or []
        ]

    with Server(FIXTURES / "qwen3_vl") as server:
        for stream in (False, True):
            white = seen(server, stream, "white", "PNG")
            assert white != seen(server, stream, "black", "PNG")
            assert [seen(server, stream, (0, 0, 0, 0), kind) for kind in ("PNG", "WEBP")] == [white, white]


# Like Qwen3's, it drops whatever comes before a closing marker in an earlier answer.
CUTTING = r"""
{%- for m in messages -%}
  {{- m.role + ':' + (m.content.split('</think>')[-1] if m.role == 'assistant' else m.content) + ';' -}}
{%- endfor -%}
{{- 'assistant:' + ('<think>\n\n</think>\n\n' if enable_thinking is false else '') -}}
"""
QUOTATIONS = ["Close it with </think> at the end.", "Put it in <think>\n</think>\nand go on."]


@pytest.fixture(scope="module")
def cutting(tmp_path_factory):
    with Server(write_scripted_model(tmp_path_factory.mktemp("cutting"), template=CUTTING)) as running:
        yield running


@both_ways
@pytest.mark.parametrize("text", QUOTATIONS)
def test_an_answer_that_quotes_a_marker_is_kept_whole(cutting, stream, text):
    for content in (text, [{"type": "text", "text": text}]):
        prompt = prompt_for(cutting, stream, messages=[user("a"), assistant(content), user("b")])
        assert prompt == f"user:a;assistant:{text};user:b;assistant:"
    prompt = prompt_for(cutting, stream, messages=[user("a"), assistant(text)], **CONTINUE)
    assert prompt.endswith(f"\n\n{text}")


@pytest.mark.parametrize("reasoning", ["<think>Hm.</think>", "Hm.\n</think>"])
def test_reasoning_before_a_quotation_is_still_the_templates_to_drop(cutting, reasoning):
    messages = [user("a"), assistant(reasoning + QUOTATIONS[0]), user("b")]
    assert f"assistant:{QUOTATIONS[0]};" in prompt_for(cutting, False, messages=messages)


@both_ways
def test_a_result_of_no_call_leaves_the_others_paired(terse, stream):
    messages = [user("a"), assistant("", "1", "2"), result("2"), result("9")]
    assert "tool:[No result.];tool:R2;tool:R9;" in prompt_for(
        terse, stream, messages=messages, tools=CHAT_TOOLS
    )


@both_ways
def test_a_continued_message_joins_the_answer_before_it_where_turns_alternate(strict, stream):
    prompt = prompt_for(strict, stream, messages=[user("a"), assistant("b"), assistant("c")], **CONTINUE)
    assert prompt.endswith("(user:a)b\n\nc")
