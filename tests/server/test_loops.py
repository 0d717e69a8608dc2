"""A reply with no token limit ends once it is caught in a loop, and every front end says so."""

from ingot_command import MODEL, always, ingot
from serving import HELLO, wait_until

STUCK = {"logit_bias": {"70": 100}, "ignore_eos": False}


def test_a_chat_that_loops_ends_with_length_and_says_why(server):
    reply = server.chat(**STUCK)
    [choice] = reply["choices"]
    assert (choice["finish_reason"], choice.get("stop_cause")) == ("length", "repetition")
    assert 1024 <= reply["usage"]["completion_tokens"] <= 2200
    last = server.stream("/v1/chat/completions", messages=HELLO, **STUCK)[-1]["choices"][0]
    assert (last["finish_reason"], last.get("stop_cause")) == ("length", "repetition")
    wait_until(lambda: "kept repeating itself" in server.log())


def test_a_limit_or_ignore_eos_lets_it_run(server):
    limited = server.chat(**STUCK, max_tokens=3000)
    assert limited["usage"]["completion_tokens"] == 3000
    endless = server.chat(**STUCK | {"ignore_eos": True})
    assert endless["usage"]["total_tokens"] == 4096
    assert all("stop_cause" not in reply["choices"][0] for reply in (limited, endless))


def test_the_command_says_so():
    result = ingot("run", MODEL, "Hi", "--device", "cpu", *always("~"))
    assert (result.returncode, result.stdout) == (0, b"~" * 1024 + b"\n")
    assert b"kept repeating itself" in result.stderr


def test_the_other_apis_say_so(server):
    stuck = {"logit_bias": STUCK["logit_bias"]}
    message = server.json("/v1/messages", {"messages": HELLO, **stuck})
    assert (message["stop_reason"], message["stop_cause"]) == ("max_tokens", "repetition")
    response = server.json("/v1/responses", {"input": "Hi", **stuck})
    assert response["incomplete_details"] == {"reason": "max_output_tokens", "stop_cause": "repetition"}
