"""One server with several models."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from random import Random

import ollama
import pytest
from serving import (
    FIXTURES,
    GREEDY,
    INGOT,
    ROOT,
    UNITS,
    Server,
    budget_for_two,
    copy_fixture,
    prompt_of,
    wait_until,
)

A, B, C = (str(FIXTURES / name) for name in ("llama", "qwen3", "qwen2"))
EMBEDDER = str(ROOT / "tests/encoders/models/xlm_roberta")
SMALL = ["--threads", "2", "--context", "512", "--max-running", "2"]


def statuses(server):
    return {model["id"]: model["status"] for model in server.json("/v1/models")["data"]}


def loaded(server):
    return {name for name, status in statuses(server).items() if status == "loaded"}


def text_of(server, model, seed=1):
    return server.choice(prompt_of(20, seed), model=model, max_tokens=8)["text"]


@pytest.fixture(scope="module")
def tight():
    return [A, B, C, *SMALL, "--memory", budget_for_two(A, B, C, *SMALL)]


@pytest.fixture(scope="module")
def alone():
    """What each model answers in a server of its own."""
    answers = {}
    for model in (A, B, C):
        with Server(model, *SMALL) as server:
            answers |= {(model, seed): text_of(server, "any", seed) for seed in range(4)}
    return answers


def test_each_model_loads_on_first_use_and_answers_as_it_would_alone(alone):
    with Server(A, B, EMBEDDER, *SMALL) as server:
        assert set(statuses(server).values()) == {"unloaded"}
        assert text_of(server, B) == alone[B, 1]
        assert loaded(server) == {B}
        assert server.chat(model=A, max_tokens=2)["model"] == A
        assert server.json("/v1/embeddings", {"model": EMBEDDER, "input": "a"})["data"][0]["embedding"]
        assert "gives no embeddings" in server.error("/v1/embeddings", {"model": A, "input": "a"})["message"]
        assert loaded(server) == {A, B, EMBEDDER}
        assert "unloading" not in server.log()
        metrics = server.request("/metrics").read().decode()
        assert f'ingot_generated_tokens_total{{model="{B}"}} 8\n' in metrics
        assert f'ingot_request_duration_seconds_bucket{{model="{A}",le="+Inf"}} 1\n' in metrics


def test_a_request_can_only_pick_from_the_list():
    with Server(A, B, *SMALL) as server:
        for name in (C, "owner/name"):
            error = server.error("/v1/completions", {"model": name, "prompt": "a"}, 404)
            assert error["code"] == "model_not_found" and f"{A}, {B}" in error["message"]
        assert f"{A}, {B}" in server.error("/v1/completions", {"prompt": "a"})["message"]
        assert server.error("/v1/completions", {"model": 3, "prompt": "a"})["param"] == "model"
        assert server.error("/v1/models/other", status=404)["code"] == "model_not_found"
        assert loaded(server) == set()


def test_ollamas_client_sees_all_models_without_loading_them():
    with Server(A, EMBEDDER, *SMALL) as server:
        client = ollama.Client(f"http://127.0.0.1:{server.port}")
        chatting, embedding = (model.model for model in client.list().models)
        assert client.show(chatting).capabilities == ["completion", "tools"]
        assert client.show(embedding).capabilities == ["embedding"]
        assert client.ps().models == []
        assert client.embed(embedding, "a").embeddings
        assert [model.model for model in client.ps().models] == [embedding]


def test_the_least_recently_used_model_leaves(tight):
    with Server(*tight) as server:
        for model in (A, B):
            text_of(server, model)
        wait_until(lambda: loaded(server) == {A, B})
        text_of(server, A)
        text_of(server, C)
        wait_until(lambda: loaded(server) == {A, C})


def test_a_cache_shrinks_before_its_model_leaves():
    options = [A, B, C, "--threads", "2", "--context", "512", "--max-running", "64"]
    with Server(*options, "--memory", budget_for_two(*options)) as server:
        capacity = f'cache_capacity_bytes{{model="{A}"}}'
        text_of(server, A)
        before = server.metric(capacity)
        text_of(server, B)
        wait_until(lambda: loaded(server) == {A, B})
        assert 0 < server.metric(capacity) < before


def test_a_model_in_use_stays_until_its_reply_ends_and_then_makes_room(tmp_path):
    long = str(copy_fixture("llama", tmp_path, config={"max_position_embeddings": 10**6}))
    options = ["--threads", "2", "--context", "200000", "--max-running", "1"]
    other = str(shutil.copytree(long, tmp_path / "other"))
    with Server(long, other, *options) as server:
        number, unit = re.search(r"needs ([\d.]+) (\w+)", server.log()).groups()
    memory = f"{int(float(number) * UNITS[unit] * 1.2) >> 10}K"
    with Server(long, other, *options, "--memory", memory) as server, ThreadPoolExecutor() as pool:
        body = {"model": long, "prompt": [1, 2], "max_tokens": None, "stream": True, **GREEDY}
        connection = server.begin("/v1/completions", body)
        stream = connection.getresponse()
        waiting = pool.submit(text_of, server, other)
        wait_until(lambda: statuses(server)[other] == "loading")
        assert all(b"error" not in stream.readline() for _ in range(200))
        assert not waiting.done() and loaded(server) == {long}
        stream.close()
        connection.close()
        waiting.result()
        assert loaded(server) == {other}


def test_a_failed_load_fails_only_its_own_requests_and_is_tried_again(tmp_path, alone):
    copy = copy_fixture("qwen3", tmp_path)
    with Server(A, str(copy), *SMALL) as server:
        (copy / "model.safetensors").rename(tmp_path / "away")
        error = server.error("/v1/completions", {"model": str(copy), "prompt": "a"}, 503)
        assert error["code"] == "model_load_failed" and "safetensors" in error["message"]
        assert text_of(server, A) == alone[A, 1]
        assert server.json("/health") == {"status": "ok"}
        (tmp_path / "away").rename(copy / "model.safetensors")
        assert text_of(server, str(copy)) == alone[B, 1]


@pytest.mark.fills
def test_three_models_take_turns_in_a_budget_that_holds_two(tight, alone):
    def ask(seed):
        rng = Random(seed)
        for _ in range(25):
            model, prompt = rng.choice([A, B, C]), rng.randrange(4)
            if rng.random() < 0.2:  # A client that leaves, perhaps while it waits.
                server.begin("/v1/completions", {"model": model, "prompt": "a", "stream": True}).close()
            assert text_of(server, model, prompt) == alone[model, prompt]
            assert len(loaded(server)) <= 2

    with Server(*tight) as server, ThreadPoolExecutor(6) as pool:
        list(pool.map(ask, range(6)))
        assert server.log().count("unloading") > 3


def test_with_no_model_named_it_serves_those_of_the_cache_that_run(tmp_path):
    for name, fixture in (("good", A), ("other", B), ("bad", C)):
        repository = tmp_path / f"models--owner--{name}"
        snapshot = shutil.copytree(fixture, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
    (snapshot / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    with Server("--threads=2", env={"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}) as server:
        assert statuses(server) == {"owner/good": "unloaded", "owner/other": "unloaded"}
        assert "owner/bad is left out" in server.log()
        assert server.chat(model="owner/other", max_tokens=1)["model"] == "owner/other"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([A, B, "--name", "x"], "--name needs exactly one MODEL"),
        ([A, B, "--draft", A], "--draft needs exactly one MODEL"),
        ([A, A], "is named twice"),
        ([A, B, "--context", "4096", "--memory", "3M"], "for a context of 4096 tokens"),
        ([A, "./absent"], "cannot serve ./absent"),
        ([], "the cache holds no model"),
    ],
)
def test_a_list_that_cannot_be_served_is_refused_at_the_start(tmp_path, arguments, words):
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [INGOT, "serve", *arguments, "--device", "cpu", "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode != 0 and words in done.stderr


def test_the_server_truncates_if_told_to_unless_a_request_says_otherwise():
    body = {"model": EMBEDDER, "input": "word " * 2000}
    with Server(A, EMBEDDER, "--truncate") as server:
        assert server.json("/v1/embeddings", body) == server.json("/v1/embeddings", body | {"truncate": True})
        assert "--truncate" in server.error("/v1/embeddings", body | {"truncate": False})["message"]


def test_a_model_whose_own_context_is_shorter_than_the_option_keeps_it():
    with Server(A, EMBEDDER, *SMALL) as server:
        assert [model["max_model_len"] for model in server.json("/v1/models")["data"]] == [512, 80]
