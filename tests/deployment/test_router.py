"""Two replicas behind vllm-router, started with the command that docs/deployment.md gives."""

import json
import random
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from serving import ENDLESS, GREEDY, HELLO, ROOT, Server, copy_fixture, wait_until
from test_callers import CHAT, MESSAGES, RESPONSES, TEXT, cached

pytest.importorskip("vllm_router", reason="vllm-router is not installed: its wheels are for Linux")

TOOLS = [
    {"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}
]
KINDS = ["chat", "stream", "tools", "responses", "completion"]


class Replica(Server):
    def __init__(self, model, *options):
        super().__init__(model, "--threads", "1", *options)

    def __exit__(self, *_):
        self.kill()
        self.folder.cleanup()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Router(Server):
    def __init__(self, replicas, log_file, *options):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            self.port, metrics_port = one.getsockname()[1], other.getsockname()[1]
        [command] = re.findall(
            r"^vllm-router (.*?)^```", (ROOT / "docs/deployment.md").read_text("utf-8"), re.M | re.S
        )
        ports = {"8000": self.port, "8001": replicas[0].port, "8002": replicas[1].port, "29000": metrics_port}
        words = shlex.split(
            re.sub("|".join(ports), lambda port: str(ports[port[0]]), command).replace("\\\n", "")
        )
        self.log_file = log_file
        with log_file.open("wb") as log:
            command = [sys.executable, "-m", "vllm_router.launch_router", *words, *options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=log_file.parent)

    def has_started(self):
        try:
            return self.request("/health").status == 200
        except ConnectionError:
            return False

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def begin(self, path, body=None, method=None, headers=None):
        return super().begin(path, body, method, {"Content-Type": "application/json"} | (headers or {}))

    def state(self, replica):
        [state] = (one for one in self.json("/workers")["workers"] if one["url"].endswith(f":{replica.port}"))
        return state


class Conversation:
    def __init__(self, kind, seed):
        self.kind, self.random = kind, random.Random(f"{kind} {seed}")
        self.messages, self.prompt_tokens = [], 0

    def take_turn(self, router):
        """Returns the size of the prompt before, and how much of this one was cached."""
        words = ("".join(self.random.choices("abcdefgh", k=5)) for _ in range(10 if self.messages else 300))
        self.messages.append({"role": "user", "content": " ".join(words)})
        before, (usage, unit) = self.prompt_tokens, self.ask(router)
        self.messages.append({"role": "assistant", "content": "I see."})
        self.prompt_tokens = usage[f"{unit}_tokens"]
        return before, usage[f"{unit}_tokens_details"]["cached_tokens"]

    def ask(self, router):
        if self.kind == "responses":
            return router.json("/v1/responses", {"input": self.messages, "max_output_tokens": 4})[
                "usage"
            ], "input"
        if self.kind == "completion":
            text = "\n".join(message["content"] for message in self.messages) + "\n"
            return router.complete(text, max_tokens=4)["usage"], "prompt"
        if self.kind == "stream":
            options = {"messages": self.messages, "max_tokens": 4, "stream_options": {"include_usage": True}}
            return router.stream("/v1/chat/completions", **options)[-1]["usage"], "prompt"
        tools = TOOLS if self.kind == "tools" else None
        return router.chat(self.messages, tools=tools, max_tokens=4)["usage"], "prompt"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return copy_fixture(
        "qwen3", tmp_path_factory.mktemp("model"), config={"max_position_embeddings": 500_000}
    )


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as running:
        yield running


@pytest.fixture
def replicas(stack, model):
    return [stack.enter_context(Replica(model)) for _ in range(2)]


@pytest.fixture
def router(stack, replicas, tmp_path):
    # A replica that is slow to answer, on a loaded machine, is not down.
    return stack.enter_context(Router(replicas, tmp_path / "log", "--health-check-timeout-secs", "60"))


def keep_busy(router, seed):
    """Starts a stream without an end. What is new goes to the replica with the fewest requests."""
    connection = router.begin(
        "/v1/completions", ENDLESS | {"prompt": [seed] * 3, "max_tokens": 400_000, "stream": True}
    )
    response = connection.getresponse()
    assert response.status == 200 and response.readline()
    return connection


def spread_conversations(router, replicas, seed=0):
    """One of each kind on each replica."""

    def start(seed):
        conversations = [Conversation(kind, seed) for kind in KINDS]
        for conversation in conversations:
            wait_until(lambda: sum(router.state(replica)["load"] for replica in replicas) == 1)
            conversation.take_turn(router)
        return conversations

    first = keep_busy(router, 1 + 2 * seed)
    [busy] = (replica for replica in replicas if router.state(replica)["load"])
    [idle] = (replica for replica in replicas if replica is not busy)
    homes = {idle: start(2 * seed)}
    wait_until(lambda: router.state(idle)["load"] == 0)
    second = keep_busy(router, 2 + 2 * seed)
    first.close()
    homes[busy] = start(2 * seed + 1)
    second.close()
    # Clients that leave the router are cancelled at the replica.
    wait_until(lambda: not any(replica.metric("requests_running") for replica in replicas))
    return homes


def take_turns(router, conversations):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda conversation: conversation.take_turn(router), conversations))


def check_that_conversations_stay_home(router, homes):
    for _ in range(3):
        prompts = {replica: replica.metric("prompt_tokens_total") for replica in homes}
        cached = {replica: replica.metric("cached_tokens_total") for replica in homes}
        everyone = [conversation for pair in zip(*homes.values(), strict=True) for conversation in pair]
        turns = dict(zip(everyone, take_turns(router, everyone), strict=True))
        assert all(hit >= before > 1000 for before, hit in turns.values())
        for replica, own in homes.items():
            assert replica.metric("prompt_tokens_total") - prompts[replica] == sum(
                one.prompt_tokens for one in own
            )
            assert replica.metric("cached_tokens_total") - cached[replica] == sum(
                turns[one][1] for one in own
            )


def test_conversations_stay_on_their_caches_and_outlive_a_replica(router, replicas, stack, model):
    homes = spread_conversations(router, replicas)
    check_that_conversations_stay_home(router, homes)

    victim, survivor = replicas
    victim.kill()
    everyone = [*homes[victim], *homes[survivor], *(Conversation(kind, "new") for kind in KINDS)]
    served = survivor.metric("prompt_tokens_total")
    # At once, before the router has seen it go. It does not try a response again, so those have to wait.
    take_turns(router, [one for one in everyone if one.kind != "responses"])
    wait_until(lambda: not router.state(victim)["is_healthy"])
    take_turns(router, [one for one in everyone if one.kind == "responses"])
    assert survivor.metric("prompt_tokens_total") - served == sum(one.prompt_tokens for one in everyone)
    assert all(hit >= before for before, hit in take_turns(router, everyone))
    assert [router.request(path).status for path in ["/readiness", "/health"]] == [200, 503]

    restarted = stack.enter_context(Replica(model, "--port", str(victim.port)))
    wait_until(lambda: router.state(restarted)["is_healthy"])
    homes = spread_conversations(router, [restarted, survivor], seed=1)
    check_that_conversations_stay_home(router, homes)


def test_routes_give_what_a_replica_gives(router, replicas):
    chat = {"messages": HELLO, "max_tokens": 8}
    for path, body, member in [
        ("/v1/chat/completions", chat | {"seed": 1, "temperature": 0.7, "logprobs": True, "n": 2}, "choices"),
        ("/v1/completions", {"prompt": [[5, 6], [7]], "echo": True, "logprobs": 1, **GREEDY}, "choices"),
        ("/v1/messages", chat | {"temperature": 0}, "content"),
        ("/v1/messages/count_tokens", {"messages": HELLO}, "input_tokens"),
        ("/tokenize", {"prompt": "Hello"}, "tokens"),
        ("/detokenize", {"tokens": [5, 6]}, "prompt"),
    ]:
        assert router.json(path, body)[member] == replicas[0].json(path, body)[member], path
    assert router.json("/v1/models")["data"][0]["max_model_len"] == 500_000
    assert b"event: message_stop" in router.request("/v1/messages", chat | {"stream": True}).read()
    body = {"input": "Hello", "max_output_tokens": 4, "stream": True}
    assert b"event: response.output_item.done" in router.request("/v1/responses", body).read()
    assert router.error("/v1/chat/completions", chat | {"temprature": 1})["param"] == "temprature"


def test_the_router_does_not_guard_a_key(stack, model, tmp_path):
    """That is why the manual has the reverse proxy check it."""
    replicas = [stack.enter_context(Replica(model, "--api-key", "secret")) for _ in range(2)]
    router = stack.enter_context(Router(replicas, tmp_path / "log", "--api-key", "secret"))
    body = json.dumps({"messages": HELLO, "max_tokens": 1})
    key = {"Authorization": "Bearer secret"}
    assert router.request("/v1/chat/completions", body, headers=key).status == 200
    assert router.request("/v1/chat/completions", body).status == 401
    assert router.request("/v1/messages", body).status == 200


def test_end_users_stay_apart_behind_the_router(router):
    for path in (CHAT, TEXT, MESSAGES, RESPONSES):
        text = f"{path} has a secret. " * 10
        callers = [{}, {"user": "a"}, {"metadata": {"user_id": "b"}}, {"cache_salt": "c"}]
        assert all(cached(router, path, text, **caller) < 20 for caller in callers), path
        assert cached(router, path, text, user="a", headers={"Host": "api.example"}) > 50
