"""The official clients call a tool and read its result, with a real model."""

import json

import anthropic
import pytest
from scripted import CHAT_TOOLS, MESSAGES_TOOLS, RESPONSES_TOOLS
from serving import REAL_MODEL

QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
RESULT = "It is 23 degrees and sunny in Paris."
both_ways = pytest.mark.parametrize("stream", [False, True])


def assert_asks_for_the_weather(name, arguments):
    assert name == "weather" and arguments in ({"city": "Paris"}, {"city": "Oslo"})


@both_ways
def test_chat_completions(openai_client, stream):
    def reply(messages, **options):
        tool = CHAT_TOOLS[0] | {"function": CHAT_TOOLS[0]["function"] | {"strict": True}}
        options |= {"model": REAL_MODEL, "messages": messages, "tools": [tool], "temperature": 0}
        if not stream:
            return openai_client.chat.completions.create(**options).choices[0]
        with openai_client.chat.completions.stream(**options) as events:
            return events.get_final_completion().choices[0]

    first = reply([QUESTION], tool_choice="required", parallel_tool_calls=False)
    [call] = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    assert_asks_for_the_weather(call.function.name, json.loads(call.function.arguments))
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    second = reply([QUESTION, first.message, result], tool_choice="none")
    assert second.finish_reason == "stop" and "23" in second.message.content


@both_ways
def test_responses(openai_client, stream):
    def reply(items, **options):
        tool = RESPONSES_TOOLS[0] | {"strict": True}
        options |= {"model": REAL_MODEL, "input": items, "tools": [tool], "temperature": 0, "store": False}
        if not stream:
            return openai_client.responses.create(**options)
        with openai_client.responses.stream(**options) as events:
            return events.get_final_response()

    [call] = reply([QUESTION], tool_choice="required", parallel_tool_calls=False).output
    assert_asks_for_the_weather(call.name, json.loads(call.arguments))
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    second = reply([QUESTION, call, result], tool_choice="none")
    assert second.status == "completed" and "23" in second.output_text


@both_ways
def test_messages(real_server, stream):
    client = anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{real_server.port}",
        api_key="key",
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )

    def reply(messages, **options):
        options |= {
            "model": REAL_MODEL,
            "messages": messages,
            "tools": [MESSAGES_TOOLS[0] | {"strict": True}],
        }
        counted = client.messages.count_tokens(**options).input_tokens
        options |= {"max_tokens": 200, "extra_body": {"temperature": 0}}
        if stream:
            with client.messages.stream(**options) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**options)
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == counted
        return message

    first = reply([QUESTION], tool_choice={"type": "any", "disable_parallel_tool_use": True})
    [call] = first.content
    assert first.stop_reason == "tool_use"
    assert_asks_for_the_weather(call.name, call.input)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    second = reply([QUESTION, {"role": "assistant", "content": [call]}, result], tool_choice={"type": "none"})
    assert second.stop_reason == "end_turn" and "23" in second.content[0].text
    assert [model.id for model in client.models.list()] == [REAL_MODEL]
