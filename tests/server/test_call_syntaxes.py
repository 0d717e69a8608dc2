"""The calls of GLM, LFM2, Nemotron and DeepSeek, from the template to the client."""

import jsonschema
import pytest
from scripted import CHAT_TOOLS, SCHEMAS
from test_chat_tools import ask, calls_of
from test_reply_reading import SEARCH, saying

GLM = "<tool_call>{{ c.name }}\n{% for k, v in c.arguments.items() %}<arg_key>{{ k }}</arg_key>\n"
GLM += "<arg_value>{{ v }}</arg_value>\n{% endfor %}</tool_call>"
DEEPSEEK = ["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "search", "<｜tool▁sep｜>"]  # noqa: RUF001
DEEPSEEK_ENDS = ["<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"]  # noqa: RUF001
# How the template writes the call `c`, and the tokens in which the model writes one.
SYNTAXES = {
    "glm": (
        GLM,
        [
            "<tool_call>",
            "search\n",
            "<arg_key>",
            "query",
            "</arg_key>",
            "\n",
            "<arg_value>",
            "007",
            "</arg_value>",
        ]
        + ["</tool_call>", "<|observation|>", "This is past the end of the turn."],
    ),
    "lfm2": (
        "<|tool_call_start|>[{{ c.name }}({% for k in c.arguments %}{{ k }}=1{% endfor %})]<|tool_call_end|>",
        ["<|tool_call_start|>", "[search(", "query='007", "')]", "<|tool_call_end|>"],
    ),
    "nemotron": (
        '<TOOLCALL>[{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}]</TOOLCALL>',
        ["<TOOL", 'CALL>[{"name": "search", ', '"arguments": {"query": "007"}}]</', "TOOLCALL>\n"],
    ),
    "deepseek": (
        "".join(DEEPSEEK).replace("search", "{{ c.name }}") + "{{ c.arguments | tojson }}",
        [*DEEPSEEK, '{"query": "007"}', *DEEPSEEK_ENDS],
    ),
}


def template_with(call):
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}"
        "{% for t in m.tool_calls or [] %}{% set c = t.function %}"
        + call
        + "{% endfor %}<|im_end|>{% endfor %}"
    )


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("name", SYNTAXES)
def test_a_call_is_read_and_can_be_forced(tmp_path, name, special):
    call, script = SYNTAXES[name]
    markers = [piece for piece in script if special and piece[0] == "<" and piece[-1] == ">"]
    with saying(tmp_path, script, template_with(call), special=markers) as server:
        reply = ask(server, tools=SEARCH)
        assert calls_of(reply) == [("search", {"query": "007"})]
        assert (reply["content"] or "", reply["finish"]) == ("", "tool_calls")

        # The model knows nothing of this tool, so the grammar writes the whole call.
        choice = {"type": "function", "function": {"name": "clock"}}
        for seed in range(3):
            reply = ask(
                server, tools=CHAT_TOOLS, tool_choice=choice, temperature=1, seed=seed, max_tokens=200
            )
            [(called, arguments)] = calls_of(reply)
            assert (called, reply["content"] or "", reply["finish"]) == ("clock", "", "tool_calls")
            jsonschema.validate(arguments, SCHEMAS["clock"])
