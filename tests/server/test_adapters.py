"""LoRA adapters as models of the server."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import ollama
import pytest
from serving import FIXTURES, GREEDY, HELLO, INGOT, ROOT, Server, budget_for_two, prompt_of

BASE, OTHER, THIRD = (str(FIXTURES / name) for name in ("qwen3", "phi3", "qwen2"))
EMBEDDER = str(ROOT / "tests/encoders/models/xlm_roberta")
ADAPTERS = ROOT / "tests/adapters"
FOLDERS = {"sql": ADAPTERS / "qwen3", "head": ADAPTERS / "qwen3_head", "phi": ADAPTERS / "phi3"}
SMALL = ["--threads", "2", "--context", "512", "--max-running", "4"]


def lora(name, base=None):
    return ["--lora", f"{name}={FOLDERS[name]}" + (f"@{base}" if base else "")]


def expect_reference(server, name, folder=None):
    """The greedy reply to a prompt is that of peft's merged model."""
    prompt = json.loads(((folder or FOLDERS[name]) / "expected.json").read_text())["prompts"][1]
    reply = server.complete(prompt["ids"], model=name, max_tokens=8, logprobs=0)
    assert reply["model"] == name
    wanted = [step["top"][0][1] for step in prompt["steps"][:8]]
    assert reply["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(wanted, abs=0.02)


@pytest.fixture(scope="module")
def tuned():
    with Server(BASE, "--name", "base", *SMALL, *lora("sql"), *lora("head")) as server:
        yield server


def test_requests_of_each_adapter_and_the_base_run_together(tuned):
    folders = FOLDERS | {"base": FIXTURES / "qwen3"}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: expect_reference(tuned, name, folders[name]), ["sql", "base", "head"] * 4))
    assert "with the adapter sql: ranks 1 to 7 on 14 projections" in tuned.log()


def test_no_prefix_is_shared(tuned):
    def cached(name):
        usage = tuned.complete(prompt_of(80, 9), model=name, max_tokens=1)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(name) for name in ["sql", "base", "head"] * 2] == [0, 0, 0, 79, 79, 79]


def test_every_api_picks_the_adapter(tuned):
    def texts(name):
        asked = {"model": name, "temperature": 0}
        chat = tuned.chat(model=name, max_tokens=16)
        streamed = tuned.stream("/v1/chat/completions", model=name, messages=HELLO, max_tokens=16)
        message = tuned.json("/v1/messages", asked | {"messages": HELLO, "max_tokens": 16})
        response = tuned.json("/v1/responses", asked | {"input": HELLO, "max_output_tokens": 16})
        options = {"temperature": 0, "num_predict": 16}
        client = ollama.Client(f"http://127.0.0.1:{tuned.port}")
        talked = client.chat(f"{name}:latest", HELLO, options=options)
        generated = client.generate(name, HELLO[0]["content"], options=options)
        assert {reply["model"] for reply in (chat, streamed[0], message, response)} == {name}
        assert talked.model.removesuffix(":latest") == name
        return {
            chat["choices"][0]["message"]["content"],
            "".join(event["choices"][0]["delta"].get("content") or "" for event in streamed),
            message["content"][0]["text"],
            response["output"][0]["content"][0]["text"],
            talked.message.content,
            generated.response,
        }

    of_base, of_adapter = texts("base"), texts("sql")
    assert len(of_base) == len(of_adapter) == 1
    assert of_base != of_adapter


def test_a_constrained_request_keeps_its_adapter(tuned):
    def first_logprob(name, **options):
        return tuned.choice("Hi", model=name, max_tokens=1, logprobs=1, **options)["logprobs"]["top_logprobs"]

    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "integer"}}}
    [free], [bound] = first_logprob("sql"), first_logprob("sql", response_format=schema)
    assert max(free.values()) == max(bound.values()) != max(first_logprob("base")[0].values())


def test_the_lists_have_the_adapters(tuned):
    listed = tuned.json("/v1/models")["data"]
    assert [(model["id"], model.get("parent")) for model in listed] == [
        ("base", None),
        ("sql", "base"),
        ("head", "base"),
    ]
    assert tuned.json("/v1/models/sql") == listed[1]
    anthropic = tuned.json("/v1/models", headers={"anthropic-version": "2023-06-01"})["data"]
    assert [model["id"] for model in anthropic] == ["base", "sql", "head"]
    client = ollama.Client(f"http://127.0.0.1:{tuned.port}")
    assert [model.model for model in client.list().models] == ["base:latest", "sql:latest", "head:latest"]
    assert client.show("sql").details.parent_model == "base:latest"


def test_a_request_can_only_pick_from_the_list(tuned):
    for name in ("sq1", str(FOLDERS["sql"])):
        error = tuned.error("/v1/completions", {"model": name, "prompt": "a"}, status=404)
        assert error["message"].endswith("there are base, sql, head")
    for field in ("adapter", "adapters", "lora_path", "lora_request"):
        message = tuned.error("/v1/completions", {"prompt": "a", field: "sql"})["message"]
        assert field in message and "as `model`" in message
    assert tuned.complete("a", max_tokens=1)["model"] == "base"
    assert tuned.json("/tokenize", {"model": "sql", "prompt": "a"}) == tuned.json(
        "/tokenize", {"prompt": "a"}
    )


def test_an_adapter_is_for_the_only_model_that_generates():
    with Server(EMBEDDER, BASE, *SMALL, *lora("sql")) as server:
        expect_reference(server, "sql")
        listed = server.json("/v1/models")["data"]
        assert [(model["id"], model["status"]) for model in listed] == [
            (EMBEDDER, "unloaded"),
            (BASE, "loaded"),
            ("sql", "loaded"),
        ]
        assert (
            f'ingot_generated_tokens_total{{model="{BASE}"}} 8\n'
            in server.request("/metrics").read().decode()
        )
        assert "must name one of" in server.error("/v1/completions", {"prompt": "a"})["message"]


def test_adapters_leave_and_come_back_with_their_bases():
    options = [BASE, OTHER, THIRD, *SMALL, *lora("sql", BASE), *lora("phi", OTHER), *lora("head", BASE)]
    with Server(*options, "--memory", budget_for_two(*options)) as server:
        for _ in range(2):
            for name in ("sql", "head", "phi"):
                expect_reference(server, name)
            server.json("/v1/completions", {"model": THIRD, "prompt": "a", "max_tokens": 1, **GREEDY})
        assert f"unloading {BASE}\n" in server.log()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([BASE, "--name", "sql", *lora("sql")], "adapter sql has the name of a model"),
        ([BASE, "--name", "sql:latest", *lora("sql")], "adapter sql has the name of a model"),
        ([BASE, *lora("sql"), *lora("sql")], "or of another adapter"),
        (
            [BASE, OTHER, *lora("sql", BASE), "--lora", f"sql={FOLDERS['phi']}@{OTHER}"],
            "or of another adapter",
        ),
        ([BASE, OTHER, *lora("sql")], "adapter sql needs its base"),
        ([BASE, OTHER, *lora("sql", OTHER)], "another base model"),
        ([BASE, EMBEDDER, *lora("sql", EMBEDDER)], "takes no adapters"),
        ([BASE, "--lora", "sql="], "expected NAME=FOLDER"),
    ],
)
def test_what_cannot_be_served_stops_the_start(arguments, words):
    command = [INGOT, "serve", *arguments, "--device", "cpu", "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode != 0
    assert words in result.stderr
