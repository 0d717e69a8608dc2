"""What a template gets of a chat completion's messages: all that was sent, as with `ingot prompt`."""

import json
import subprocess

import pytest
from scripted import prompt_in, write_scripted_model
from serving import INGOT, Server

CHAT = "/v1/chat/completions"
TEMPLATE = """
{%- for message in messages -%}{{- message.content -}}{%- endfor -%}
{%- if show -%}
  {%- set seen = {"messages": messages, "note": note} | tojson -%}
  {{- raise_exception("PROMPT:" + seen) if show == "error" else "PROMPT:" + seen -}}
{%- endif -%}
"""
USER = {"role": "user", "content": "a"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("members"), template=TEMPLATE)


@pytest.fixture(scope="module")
def mirror(model):
    with Server(model) as server:
        yield server


def seen_by(server, messages, **variables):
    body = {"messages": messages, "chat_template_kwargs": {"show": "error", "note": None} | variables}
    return json.loads(prompt_in(server, CHAT, body))


def test_members_without_a_field_reach_the_template(mirror, model):
    messages = [
        USER | {"name": "Ada", "weight": 1.0, "tags": [{"z": 2**70, "a": None}]},
        {"role": "assistant", "content": "b", "reasoning_content": "", "thinking": "c"},
        {"role": "assistant", "content": "d", "reasoning_content": "e", "tool_call_id": 7},
    ]
    seen = seen_by(mirror, messages, note={"z": 1, "a": 2.0})
    assert seen["messages"] == messages and json.dumps(seen["note"]) == '{"z": 1, "a": 2.0}'
    request = json.dumps({"messages": messages, "chat_template_kwargs": {"show": True, "note": None}})
    printed = subprocess.check_output([INGOT, "prompt", model, "--request", "-"], input=request, text=True)
    assert json.loads(printed.partition("PROMPT:")[2])["messages"] == messages


def test_null_members_are_left_out_and_the_last_of_a_name_counts(mirror):
    message = b'{"role": "x y", "name": "a", "name": null, "tool_calls": [], "content": 1, "content": "b"'
    body = b'{"messages": [%b, "role": "user"}], "chat_template_kwargs": {"show": "error", "note": 1}}'
    assert json.loads(prompt_in(mirror, CHAT, body % message))["messages"] == [USER | {"content": "b"}]


def test_a_tool_keeps_its_members_and_their_order(scripted):
    function = {"parameters": {"type": "object"}, "strict": False, "name": "f", "returns": "int"}
    tools = [{"function": function, "type": "function"}]
    body = {"messages": [USER | {"content": "MIRROR"}], "tools": tools}
    assert json.dumps(tools) in prompt_in(scripted, CHAT, body)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"tool_calls": {}}, "messages[1].tool_calls must be an array"),
        ({"tool_calls": [1]}, "each of messages[1].tool_calls must be an object"),
        ({"content": [{"type": "image", "image": "/photo.png"}]}, "no local file"),
        ({"content": ["a", {"type": "image", "image": "data:;base64,"}]}, "messages[1].content[1]"),
    ],
)
def test_a_bad_member_is_named(mirror, members, cause):
    assert cause in mirror.error(CHAT, {"messages": [USER, USER | members]})["message"]
