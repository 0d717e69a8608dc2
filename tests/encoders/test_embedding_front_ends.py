"""`ingot embed`, and the C and Python APIs, against sentence-transformers' results for tiny models."""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import ingot
import pytest
from ingot_command import INGOT, error, output

EMBEDDER = Path(__file__).with_name("models") / "xlm_roberta"
RERANKER = Path(__file__).with_name("models") / "xlm_roberta_reranker"
EMBEDDED = json.loads((EMBEDDER / "expected.json").read_text())
RANKED = json.loads((RERANKER / "expected.json").read_text())
TEXTS, QUERY = EMBEDDED["texts"], RANKED["queries"][0]
SHORT_QUERIES: dict[str, Any] = {"prompt_name": "query", "dimensions": 8, "normalize": True, "truncate": True}


def near(wanted: list[Any]) -> Any:
    """Keys and values are rounded to f16."""
    return [pytest.approx(row, abs=2**-9) for row in wanted]


def embed(*arguments: Any, **options: Any) -> list[Any]:
    return [
        json.loads(line) for line in output("embed", *arguments, "--device", "cpu", **options).splitlines()
    ]


def test_the_command_takes_arguments_or_lines(tmp_path: Path) -> None:
    flags = ["--prompt-name", "query", "--dimensions", 8, "--normalize", "--truncate"]
    assert embed(EMBEDDER, *TEXTS, *flags) == near(EMBEDDED["short_queries"])
    lines = f"{TEXTS[0]}\r\n\n{TEXTS[3]}".encode()
    (tmp_path / "texts").write_bytes(lines)
    wanted = near([EMBEDDED["short_queries"][index] for index in [0, 1, 3]])
    assert embed(EMBEDDER, *flags, stdin=lines) == wanted
    assert embed(EMBEDDER, *flags, "--file", tmp_path / "texts") == wanted
    assert embed(RERANKER, *TEXTS, "--query", QUERY, "--truncate") == near(RANKED["scores"][0])


def test_the_command_says_what_is_wrong(tmp_path: Path) -> None:
    assert "text 2 of 2 has" in error("embed", EMBEDDER, "a", TEXTS[-1])
    assert "--query" in error("embed", RERANKER, "a")
    assert "--dimensions" in error("embed", RERANKER, "a", "--query", "b", "--dimensions", 1)
    assert "not both" in error("embed", EMBEDDER, "a", "--file", "-")
    assert "can only give embeddings" in error("run", EMBEDDER, "a")
    assert "is an encoder" in error("quantize", EMBEDDER, tmp_path / "copy")


def test_python() -> None:
    model = ingot.load(EMBEDDER, device="cpu")
    assert model.embed(TEXTS, **SHORT_QUERIES) == near(EMBEDDED["short_queries"])
    assert ingot.load(RERANKER, device="cpu").rerank(QUERY, TEXTS, truncate=True) == near(RANKED["scores"][0])
    with pytest.raises(ingot.Error, match="list of texts"):
        model.embed("one text")
    with pytest.raises(ingot.Error) as caught:
        model.embed(TEXTS)
    assert caught.value.code == "context_length_exceeded"


def test_an_instruction() -> None:
    judge = RERANKER.with_name("qwen3_reranker")
    judged = json.loads((judge / "expected.json").read_text())
    instruction, wanted = judged["instruction"], near(judged["instructed_scores"][0])
    assert (
        ingot.load(judge, device="cpu").rerank(QUERY, TEXTS, instruction=instruction, truncate=True) == wanted
    )
    assert embed(judge, *TEXTS, "--query", QUERY, "--instruction", instruction, "--truncate") == wanted
    assert "needs --query" in error("embed", judge, "a", "--instruction", instruction)


class Matrix(ctypes.Structure):
    _fields_ = [("values", POINTER(c_float)), ("rows", c_size_t), ("columns", c_size_t)]


def call_c(name: str, folder: Path, *leading: bytes, **options: Any) -> list[list[float]] | str:
    """The rows that the function gives for `TEXTS`, or its error's message."""
    library = ctypes.CDLL(
        INGOT.parents[1] / ("libingot.dylib" if sys.platform == "darwin" else "libingot.so")
    )
    function = getattr(library, name)
    function.restype = library.ingot_model_load.restype = c_void_p
    library.ingot_error_message.restype = c_char_p
    model, matrix = c_void_p(), POINTER(Matrix)()
    assert not library.ingot_model_load(bytes(folder), b'{"device": "cpu"}', None, None, byref(model))
    texts = (c_char_p * len(TEXTS))(*(text.encode() for text in TEXTS))
    arguments = [*leading, texts, c_size_t(len(TEXTS)), json.dumps(options).encode(), byref(matrix)]
    failure = c_void_p(function(model, *arguments))
    library.ingot_model_free(model)
    if failure:
        assert not matrix
        message = library.ingot_error_message(failure).decode()
        library.ingot_error_free(failure)
        return message
    width = matrix[0].columns
    rows = [matrix[0].values[row * width : (row + 1) * width] for row in range(matrix[0].rows)]
    library.ingot_matrix_free(matrix)
    return rows


def test_c() -> None:
    assert call_c("ingot_embed", EMBEDDER, **SHORT_QUERIES) == near(EMBEDDED["short_queries"])
    scores = call_c("ingot_rerank", RERANKER, QUERY.encode(), truncate=True)
    assert scores == near([[score] for score in RANKED["scores"][0]])
    assert call_c("ingot_embed", EMBEDDER, size=8) == 'there is no option "size"'


def test_lines_may_end_as_on_any_system_but_there_must_be_one(tmp_path: Path) -> None:
    file = tmp_path / "texts"
    file.write_bytes(b"one\rtwo\r\nthree\n")
    assert embed(EMBEDDER, "--file", file) == embed(EMBEDDER, "one", "two", "three")
    file.write_bytes(b"")
    assert "is empty" in error("embed", EMBEDDER, "--file", file)
