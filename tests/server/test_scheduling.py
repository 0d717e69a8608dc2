"""The cache, the limits and failures, as clients see them."""

import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import (
    ENDLESS,
    FIXTURES,
    GREEDY,
    Server,
    copy_fixture,
    poison_embedding,
    prompt_of,
    read_events,
    wait_until,
)

COMPLETIONS = "/v1/completions"
SCORED = {"logprobs": 3, "max_tokens": 12}


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("model", ["llama", "mistral"])
def test_repeated_and_edited_prompts_equal_a_fresh_servers(model):
    prompt = prompt_of(300, 1)
    edited = prompt[:130] + [7] + prompt[131:]
    with Server(FIXTURES / model) as fresh:
        expected = fresh.complete(edited, **SCORED)
    with Server(FIXTURES / model) as server:
        cold, warm, changed = (server.complete(ids, **SCORED) for ids in (prompt, prompt, edited))
    assert warm["choices"] == cold["choices"]
    assert changed["choices"] == expected["choices"]
    assert cached_tokens(cold) == 0 and cached_tokens(warm) >= 256 and cached_tokens(changed) <= 130


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "top_p": 0.9, "seed": 5}])
def test_a_busy_batch_changes_no_reply(server, sampling):
    prompts = [prompt_of(20 + 37 * i, i + len(sampling)) for i in range(12)]

    def ask(prompt):
        return server.choice(prompt, **SCORED, **sampling)

    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(ask, prompts))
    assert together == [ask(prompt) for prompt in prompts]


def test_requests_wait_their_turn_under_a_small_budget(long_context):
    with Server(long_context, "--memory", "4M") as server:
        context = server.json("/v1/models")["data"][0]["max_model_len"]
        assert context < 10_000
        prompts = [prompt_of(context * 2 // 5, seed) for seed in range(4)]
        reply = server.complete(prompts, max_tokens=20)
        assert reply["usage"]["completion_tokens"] == 80
        assert reply["choices"][3]["text"] == server.choice(prompts[3], max_tokens=20)["text"]
        assert server.metric("cache_idle_bytes") <= server.metric("cache_capacity_bytes")
        message = server.error(COMPLETIONS, {"prompt": [1] * 20_000})["message"]
        assert "20000" in message and str(context) in message and "memory budget" in message


def test_the_context_is_a_hard_limit():
    with Server(FIXTURES / "llama", "--context", "64") as server:
        for stream in (False, True):
            error = server.error(COMPLETIONS, {"prompt": [[1], [1] * 70], "stream": stream})
            assert error["code"] == "context_length_exceeded"
            assert "70" in error["message"] and "64" in error["message"]
        reply = server.complete([1] * 60, max_tokens=100)
        assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (64, "length")


def test_one_failure_spares_the_others(tmp_path):
    model = copy_fixture("mistral", tmp_path)
    poison_embedding(model, 511)
    failing = {"prompt": [1, 2], "logit_bias": {"511": 100}, **GREEDY}
    with Server(model) as server:
        healthy = {"prompt": [3, 4], "logit_bias": {"511": -100}, "max_tokens": 500, **GREEDY}
        neighbour = server.request(COMPLETIONS, healthy | {"stream": True})
        assert server.error(COMPLETIONS, failing, status=500)["type"] == "server_error"
        first, last = server.stream(COMPLETIONS, **failing)
        assert "choices" in first and "not finite" in last["error"]["message"]
        text = "".join(event["choices"][0]["text"] for event in read_events(neighbour))
        assert text == server.json(COMPLETIONS, healthy)["choices"][0]["text"]
        assert server.json("/health") == {"status": "ok"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt_tokens", [3, 400_000])
def test_a_disconnect_stops_the_work(long_context, stream, prompt_tokens):
    with Server(long_context) as server:
        connection = server.begin(COMPLETIONS, ENDLESS | {"prompt": [1] * prompt_tokens, "stream": stream})
        wait_until(lambda: server.metric("steps_total") > 0)
        connection.close()
        wait_until(lambda: server.metric('http_responses_total{status="499"}') == 1)
        steps = server.metric("steps_total")
        wait_until(lambda: server.metric("requests_running") == 0)
        assert server.metric("steps_total") <= steps + 2  # Those that were under way.
        assert server.metric("cache_used_bytes") == 0
        assert prompt_tokens == 3 or server.metric("generated_tokens_total") == 0


def test_a_full_queue_answers_429(long_context):
    with Server(long_context, "--max-running", "1", "--max-waiting", "1") as server:
        running = server.request(COMPLETIONS, ENDLESS | {"stream": True})
        waiting = server.request(COMPLETIONS, {"prompt": [1], "stream": True, **GREEDY})
        refused = server.request(COMPLETIONS, {"prompt": [1]})
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert json.load(refused)["error"]["type"] == "rate_limit_error"
        running.close()
        assert read_events(waiting)[-1]["choices"][0]["finish_reason"] == "length"


def test_keep_alives_flow_during_a_long_prefill(long_context):
    long = {"messages": [{"role": "user", "content": "~" * 400_000}], "stream": True}
    with Server(long_context, "--threads", "1") as server:
        chat, messages = (server.request(path, long) for path in ("/v1/chat/completions", "/v1/messages"))
        responses = server.request("/v1/responses", {"input": long["messages"], "stream": True})
        ollama = server.request("/api/chat", long)
        for stream, lines in [
            (chat, [": keep-alive"]),
            (messages, ["event: message_start", "event: ping"]),
            (responses, ["event: response.created", *["event: response.in_progress"] * 2]),
        ]:
            heads = (line.decode().strip() for line in stream if not line.startswith((b"data: ", b"\n")))
            assert list(itertools.islice(heads, len(lines))) == lines
        line = json.loads(ollama.readline())
        assert (line["message"]["content"], line["done"]) == ("", False)
        assert server.metric("generated_tokens_total") == 0
        for stream in (chat, messages, responses):
            stream.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_requests_finish(long_context, number):
    with (
        Server(long_context, "--shutdown-timeout", "9999", "--max-running", "1") as server,
        server.socket() as idle,
    ):
        blocker = server.request(COMPLETIONS, ENDLESS | {"stream": True})
        queued = server.request(COMPLETIONS, {"prompt": [1], "stream": True, **GREEDY})
        server.process.send_signal(number)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.socket()
        blocker.close()
        assert len(read_events(queued)) >= 17
        assert server.process.wait() == 0


def test_requests_that_outlast_the_shutdown_get_an_error(long_context):
    with Server(long_context, "--shutdown-timeout", "0") as server:
        streamed = server.request(COMPLETIONS, ENDLESS | {"stream": True})
        whole = server.begin(COMPLETIONS, ENDLESS)
        wait_until(lambda: server.metric("requests_running") == 2)
        server.process.terminate()
        assert read_events(streamed)[-1]["error"]["code"] == "shutting_down"
        assert whole.getresponse().status == 503
        assert server.process.wait() == 0
