"""The routes for embeddings and reranking, against sentence-transformers' results for tiny models."""

import json
import shutil
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ollama
import openai
import pytest
from serving import FIXTURES, HELLO, Server, wait_until

MODELS = Path(__file__).with_name("models")
EMBEDDED = json.loads((MODELS / "bert/expected.json").read_text())
RANKED = json.loads((MODELS / "bert_reranker/expected.json").read_text())
*TEXTS, LONG = EMBEDDED["texts"]
EMBED = "/v1/embeddings"


def near(wanted: list[Any]) -> Any:
    """Keys and values are rounded to f16."""
    return [pytest.approx(row, abs=2**-9) for row in wanted]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def embedder() -> Iterator[Server]:
    with Server(MODELS / "bert", "--name", "tiny") as running:
        yield running


@pytest.fixture(scope="module")
def reranker() -> Iterator[Server]:
    with Server(MODELS / "bert_reranker", "--name", "judge") as running:
        yield running


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_openais_client(embedder: Server, options: dict[str, Any]) -> None:
    create = openai.OpenAI(base_url=f"http://127.0.0.1:{embedder.port}/v1", api_key="none").embeddings.create
    reply = create(model="any", input=TEXTS, **options)
    assert [item.embedding for item in reply.data] == near(EMBEDDED["vectors"][:-1])
    assert [item.index for item in reply.data] == list(range(len(TEXTS)))
    assert (reply.model, reply.usage.prompt_tokens) == ("tiny", sum(EMBEDDED["tokens"][:-1]))
    extra = {"prompt_name": "query", "truncate": True}
    reply = create(model="any", input=LONG, dimensions=8, extra_body=extra, **options)
    assert [item.embedding for item in reply.data] == near(EMBEDDED["short_queries"][-1:])


def test_ollamas_client(embedder: Server) -> None:
    api = ollama.Client(f"http://127.0.0.1:{embedder.port}")
    reply = api.embed("any", EMBEDDED["texts"], truncate=True, keep_alive="5m", options={"temperature": 0})
    assert reply.embeddings == near(EMBEDDED["vectors"])
    assert reply.prompt_eval_count == sum(EMBEDDED["tokens"])
    assert [api.embeddings("any", TEXTS[0]).embedding] == near(EMBEDDED["vectors"][:1])
    assert api.embed("any").embeddings == api.embeddings("any").embedding == []
    assert api.show("any").capabilities == ["embedding"]
    for truncate in (False, None):
        with pytest.raises(ollama.ResponseError, match="reads at most 80"):
            api.embed("any", LONG, truncate=truncate)


def test_ollamas_embed_normalizes_for_any_model() -> None:
    with Server(MODELS / "roberta") as server:
        [vector] = server.json("/api/embed", {"input": "copper"})["embeddings"]
        raw = server.json("/api/embeddings", {"prompt": "copper"})["embedding"]
    length = sum(value**2 for value in raw) ** 0.5
    assert length > 2 and vector == pytest.approx([value / length for value in raw])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": ["a", LONG]}, "text 2 of 2 has 155 tokens, but the model reads at most 80"),
        ({"input": [[9906, 1917]]}, "check_embedding_ctx_length=False"),
        ({"input": [5, 6]}, "not token ids"),
        ({"input": ["a", None]}, "input[1]"),
        ({"input": []}, "must not be empty"),
        ({}, "input"),
        ({"input": ["a"] * 16385}, "the limit is 16384"),
        ({"input": "a" * (2**20 + 1), "truncate": True}, "text 1 of 1 has 1048577 bytes"),
        ({"input": "a", "dimensions": 33}, "dimensions"),
        ({"input": "a", "dimension": 8}, "did you mean 'dimensions'"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ({"input": "a", "input_type": "query"}, "input_type"),
        ({"input": "a", "truncate_prompt_tokens": 4}, "truncate_prompt_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_refused(embedder: Server, body: dict[str, Any], words: str) -> None:
    assert words in embedder.error(EMBED, body)["message"]


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_documents_come_best_first(reranker: Server, path: str) -> None:
    texts, scores = RANKED["texts"], RANKED["scores"][0]
    body = {"model": "any", "query": RANKED["queries"][0], "documents": texts, "truncate": True}
    results = reranker.json(path, body)["results"]
    found = [result["relevance_score"] for result in results]
    assert found == sorted(found, reverse=True) == near([scores[result["index"]] for result in results])
    assert sorted(result["index"] for result in results) == list(range(len(texts)))
    body |= {"documents": [{"text": text} for text in texts], "top_n": 2, "return_documents": True}
    best = [result | {"document": {"text": texts[result["index"]]}} for result in results[:2]]
    assert reranker.json(path, body)["results"] == best


def test_a_decoder_reranks_under_its_own_instruction_or_the_requests() -> None:
    judged = json.loads((MODELS / "qwen3_reranker/expected.json").read_text())
    body = {"query": judged["queries"][0], "documents": judged["texts"]}
    with Server(MODELS / "qwen3_reranker") as server:
        for key, instruction in [("scores", None), ("instructed_scores", judged["instruction"])]:
            results = server.json("/v1/rerank", body | {"instruction": instruction, "truncate": True})[
                "results"
            ]
            results.sort(key=lambda result: result["index"])
            assert [result["relevance_score"] for result in results] == near(judged[key][0])
        assert "the query with document" in server.error("/v1/rerank", body)["message"]
        assert "cannot generate" in server.error("/v1/chat/completions", {"messages": HELLO})["message"]


def test_ollamas_errors_name_the_field(embedder: Server) -> None:
    def refusal(path: str, **body: Any) -> str:
        return embedder.json(path, body, 400)["error"]

    assert refusal("/api/embed", prompt="a").endswith("/api/embeddings; this route takes 'input'")
    assert refusal("/api/embeddings", input="a").endswith("/api/embed; this route takes 'prompt'")
    assert refusal("/api/embed", input=3) == "'input' must be a string or a list of strings"
    assert "'options.num_ctx' is 8" in refusal("/api/embed", input="a", truncate=True, options={"num_ctx": 8})
    for truncate, tokens in [(False, 8), (True, 2048)]:
        reply = embedder.json(
            "/api/embed", {"input": TEXTS, "truncate": truncate, "options": {"num_ctx": tokens}}
        )
        assert reply["embeddings"] == near(EMBEDDED["vectors"][:-1])


def test_bad_reranking_is_refused(reranker: Server) -> None:
    def refusal(**fields: Any) -> str:
        return reranker.error("/v1/rerank", {"query": "a", "documents": ["b"], **fields})["message"]

    assert "the query with document 2 of 2 has" in refusal(documents=["b", LONG])
    assert "documents[0].text" in refusal(documents=[{"title": "b"}])
    assert "max_tokens_per_doc" in refusal(max_tokens_per_doc=5)
    assert "takes no instruction" in refusal(instruction="c")
    assert "top_n" in refusal(top_n=0)
    assert reranker.json("/v1/rerank", {"query": "a", "documents": []})["results"] == []


def test_each_model_refuses_the_other_tasks(embedder: Server, reranker: Server) -> None:
    assert reranker.error(EMBED, {"input": "a"})["message"] == "the model 'judge' gives no embeddings"
    assert "no reranker" in embedder.error("/rerank", {"query": "a", "documents": ["b"]})["message"]
    assert "cannot generate" in embedder.error("/v1/chat/completions", {"messages": HELLO})["message"]
    assert "cannot generate" in embedder.error("/v1/completions", {"prompt": "a"})["message"]
    with Server(FIXTURES / "qwen3") as server:
        assert "gives no embeddings" in server.error(EMBED, {"input": "a"})["message"]


def test_short_requests_share_the_steps_of_a_long_one_whose_client_then_leaves() -> None:
    with Server(MODELS / "bert", "--threads", "1") as server:
        bulk = server.begin(EMBED, {"input": [LONG] * 16384, "truncate": True})
        wait_until(lambda: server.metric("steps_total"))
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda text: server.json(EMBED, {"input": text}), TEXTS))
        assert [reply["data"][0]["embedding"] for reply in replies] == near(EMBEDDED["vectors"][:-1])
        bulk.close()
        wait_until(lambda: server.metric("requests_running") == 0)
        assert server.metric("prompt_tokens_total") < 16384 * 80


def test_a_result_that_is_not_finite_fails_alone(tmp_path: Path) -> None:
    model = shutil.copytree(MODELS / "bert", tmp_path / "model")
    data = bytearray((model / "model.safetensors").read_bytes())
    start = 8 + struct.unpack_from("<Q", data)[0]
    table = json.loads(data[8:start])["embeddings.word_embeddings.weight"]
    unknown = 3
    struct.pack_into(
        "<f", data, start + table["data_offsets"][0] + 4 * unknown * table["shape"][1], float("nan")
    )
    (model / "model.safetensors").write_bytes(data)
    with Server(model) as server:
        assert (
            "text 2 is not finite"
            in server.error(EMBED, {"input": ["a", "你" + LONG], "truncate": True}, 500)["message"]
        )
        reply = server.json(EMBED, {"input": TEXTS[:1] * 4})
    assert [item["embedding"] for item in reply["data"]] == near(EMBEDDED["vectors"][:1] * 4)
