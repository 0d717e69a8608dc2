"""One request, however much it asks for, leaves the server to the others."""

import base64
import io
import json
import sys

import pytest
from PIL import Image
from serving import ENDLESS, GREEDY, HELLO, Server, copy_fixture, prompt_of, wait_until
from test_memory import MIB, peak_bytes

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def blocked(tmp_path):
    """A server for images of 2,048 pixels a side. Its one slot is taken, so requests stay in the queue."""
    sizes = {"size": {"shortest_edge": 1536, "longest_edge": 2048 * 2048}}
    model = copy_fixture("qwen3_vl", tmp_path, preprocessor_config=sizes)
    config = json.loads((model / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 1_000_000
    (model / "config.json").write_text(json.dumps(config))
    options = ["--image-tokens", "16384", "--max-running", "1", "--threads", "1", "--shutdown-timeout", "0"]
    with Server(model, *options) as server:
        blocker = server.begin(COMPLETIONS, ENDLESS)
        wait_until(lambda: server.metric("requests_running") == 1)
        yield server
        blocker.close()


def with_images(count, shade):
    """Each takes 12 MiB once it is decoded."""
    parts = []
    for index in range(count):
        file = io.BytesIO()
        Image.new("RGB", (2048, 2048), (shade, index, 0)).save(file, "PNG", compress_level=1)
        url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "stream": True}


@on_linux
def test_choices_share_their_pixels(blocked):
    before = peak_bytes(blocked)
    queued = blocked.request(CHAT, with_images(11, 0) | {"n": 16})
    assert queued.status == 200
    assert peak_bytes(blocked) - before < 11 * 12 * MIB + 200 * MIB


@on_linux
def test_pixels_count_toward_the_limit_of_all_requests(blocked):
    before = peak_bytes(blocked)
    responses = [blocked.request(CHAT, with_images(13, shade)) for shade in range(8)]
    assert [response.status for response in responses] == [200] * 6 + [503] * 2
    error = json.load(responses[-1])["error"]
    assert "limit of 1.00 GiB" in error["message"]
    assert (error["code"], responses[-1].headers["Retry-After"]) == ("memory_full", "1")
    assert peak_bytes(blocked) - before < 1200 * MIB
    assert blocked.request(CHAT, {"messages": HELLO, "stream": True}).status == 200
    responses[0].close()
    wait_until(lambda: blocked.metric("requests_waiting") <= 6)
    assert blocked.request(CHAT, with_images(13, 9)).status == 200


def test_more_pixels_than_one_request_may_hold_are_refused(blocked):
    response = blocked.request(CHAT, with_images(43, 0))
    assert response.status == 400
    assert json.load(response)["error"]["code"] == "request_too_large"


@on_linux
@pytest.mark.parametrize(
    "large",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"minLength": 9000}}}},
        {"stop": [f"{i:01000}" for i in range(256)]},
    ],
    ids=["schema", "stops"],
)
def test_choices_and_prompts_share_what_is_compiled(blocked, large):
    before = peak_bytes(blocked)
    queued = blocked.request(COMPLETIONS, {"prompt": ["a", "b"], "n": 64, "stream": True} | large)
    assert queued.status == 200
    assert peak_bytes(blocked) - before < 100 * MIB


@pytest.mark.parametrize(
    "many", [{"n": 64}, {"prompt": [prompt_of(5, i) for i in range(64)]}], ids=["n", "prompts"]
)
def test_a_short_chat_does_not_wait_for_a_request_with_many_choices(long_context, many):
    with Server(long_context, "--max-running", "4", "--shutdown-timeout", "0") as server:
        hog = server.begin(COMPLETIONS, ENDLESS | {"max_tokens": 100_000} | many)
        wait_until(lambda: server.metric("requests_running") == 4)
        chat = server.request(CHAT, {"messages": HELLO, "max_tokens": 2, "stream": True, **GREEDY})
        assert chat.read().endswith(b"data: [DONE]\n\n")
        assert server.metric("requests_running") + server.metric("requests_waiting") == 64
        hog.close()


def test_a_reply_that_can_never_fit_is_refused_at_the_door(long_context):
    scored = {"messages": HELLO, "logprobs": True, "top_logprobs": 20}
    with Server(long_context, "--shutdown-timeout", "0") as server:
        for length in ({"max_tokens": 4000}, {"min_tokens": 4000}, {"ignore_eos": True}):
            error = server.error(CHAT, scored | {"n": 128} | length)
            assert error["code"] == "reply_too_large" and "512.0 MiB" in error["message"]
        echo = {
            "prompt": [1] * 100_000,
            "echo": True,
            "logprobs": 20,
            "n": 16,
            "max_tokens": 0,
            "stream": True,
        }
        assert server.error(COMPLETIONS, echo)["code"] == "request_too_large"
        assert server.metric("steps_total") == 0

        # These could fill the context, and end at once.
        ends = {"logit_bias": {"502": 100}}
        for ordinary in (
            scored | {"n": 128},
            scored | {"max_tokens": 32_000},
            {"messages": HELLO, "max_tokens": 10**9},
        ):
            assert server.json(CHAT, ordinary | ends)["choices"][0]["finish_reason"] == "stop"
        with server.request(CHAT, scored | {"n": 128, "max_tokens": 4000, "stream": True}) as streamed:
            assert streamed.status == 200
