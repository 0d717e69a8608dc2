"""Trained encoders, against what scripts/fixtures/pin_encoders.py has from sentence-transformers."""

import array
import base64
import json
import math
from pathlib import Path

import pytest
from ingot_command import output
from serving import Server

EXPECTED = json.loads(Path(__file__).with_name("encoders.json").read_text())
LEAST_COSINE = 0.9999
SCORE_TOLERANCE = 0.01  # of logits, which span 20


def with_mean_pooling(name: str, folder: Path) -> Path:
    """sentence-transformers' default for a model that lacks its files."""
    for file in Path(output("pull", name).strip()).iterdir():
        (folder / file.name).symlink_to(file)
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in paths.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_ids_and_results_are_those_of_the_reference(name: str, tmp_path: Path) -> None:
    texts, wanted = EXPECTED["texts"], EXPECTED["models"][name]
    model = with_mean_pooling(name, tmp_path) if name.startswith("FacebookAI/") else name
    with Server(model) as server:  # Downloaded if it is not cached.
        assert [server.json("/tokenize", {"prompt": text})["tokens"] for text in texts] == wanted["ids"]
        if "scores" in wanted:
            body = {"query": EXPECTED["query"], "documents": texts, "truncate": True}
            results = server.json("/v1/rerank", body)["results"]
            scores = {result["index"]: result["relevance_score"] for result in results}
            assert scores == pytest.approx(dict(enumerate(wanted["scores"])), abs=SCORE_TOLERANCE)
            return
        items = server.json("/v1/embeddings", {"input": texts, "truncate": True})["data"]
    for item, packed in zip(items, wanted["vectors"], strict=True):
        ours, theirs = item["embedding"], array.array("f", base64.b64decode(packed))
        product = sum(a * b for a, b in zip(ours, theirs, strict=True))
        assert product / math.hypot(*ours) / math.hypot(*theirs) > LEAST_COSINE
        assert math.hypot(*ours) == pytest.approx(math.hypot(*theirs), rel=1e-3)
