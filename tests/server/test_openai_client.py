"""The official client against a real model, which is downloaded if it is not cached."""

import openai
import pytest
from serving import REAL_MODEL

QUESTION = {
    "model": REAL_MODEL,
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_completion_tokens": 40,
}

# The client calls plain completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


def test_chat_streamed_and_not(openai_client):
    reply = openai_client.chat.completions.create(**QUESTION, logprobs=True, top_logprobs=2)
    choice = reply.choices[0]
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    assert "".join(row.token for row in choice.logprobs.content).startswith(choice.message.content)

    *chunks, last = openai_client.chat.completions.create(
        **QUESTION, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content
    assert last.usage.total_tokens == reply.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens > 0

    with openai_client.chat.completions.stream(**QUESTION) as stream:
        assert stream.get_final_completion().choices[0].message.content == choice.message.content


def test_completions_streamed_and_not(openai_client):
    request = {"model": REAL_MODEL, "prompt": "1, 2, 3, 4,", "temperature": 0, "stop": ", 7"}
    assert openai_client.completions.create(**request).choices[0].text == " 5, 6"
    # The client's type wrongly demands a finish reason in every chunk.
    lenient = openai_client.with_options(_extra_kwargs={"_strict_response_validation": False})
    assert (
        "".join(chunk.choices[0].text for chunk in lenient.completions.create(**request, stream=True))
        == " 5, 6"
    )


def test_models_and_errors(openai_client):
    assert [model.id for model in openai_client.models.list()] == [REAL_MODEL]
    assert openai_client.models.retrieve(REAL_MODEL).id == REAL_MODEL
    with pytest.raises(openai.AuthenticationError):
        openai_client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.BadRequestError) as refusal:
        openai_client.completions.create(model=REAL_MODEL, prompt="word " * 9000)
    assert refusal.value.code == "context_length_exceeded"
