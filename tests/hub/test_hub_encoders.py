"""An encoder's pooling is in files of its own, one of them in a folder."""

import json
import shutil

import pytest
from hub_user import ROOT, User
from mock_hub import REPO, Hub

ENCODER = ROOT / "tests/encoders/models/xlm_roberta"


def test_the_files_of_sentence_transformers_are_fetched_and_kept(user: User, hub: Hub) -> None:
    files = [file for file in ENCODER.rglob("*") if file.is_file()]
    contents = {str(file.relative_to(ENCODER)): file.read_bytes() for file in files}
    hub.publish(contents)
    expected = json.loads(contents["expected.json"])
    for variables in [{}, {"HF_HUB_OFFLINE": "1"}]:
        vector = json.loads(user.ok("embed", REPO, expected["texts"][0], "--device", "cpu", **variables))
        assert vector == pytest.approx(expected["vectors"][0], abs=2**-8)


def test_the_tokens_of_a_decoders_score_are_fetched(user: User, hub: Hub) -> None:
    judge = ENCODER.with_name("qwen3_reranker")
    contents = {
        str(file.relative_to(judge)): file.read_bytes() for file in judge.rglob("*") if file.is_file()
    }
    hub.publish(contents)
    expected = json.loads(contents["expected.json"])
    command = ["embed", REPO, expected["texts"][0], "--query", expected["queries"][0], "--device", "cpu"]
    assert float(user.ok(*command)) == pytest.approx(expected["scores"][0][0], abs=2**-9)
    (user.snapshot() / "1_LogitScore/config.json").unlink()
    assert "`ingot pull` fetches it" in user.fails(*command)
    user.ok("pull", REPO)
    user.ok(*command)


def test_a_copied_list_of_modules_is_whole_unless_it_is_cut(user: User) -> None:
    """A cache without links has no checksums to go by."""
    shutil.copytree(ENCODER, user.repo / "snapshots" / ("0" * 40))
    (user.repo / "refs").mkdir()
    (user.repo / "refs/main").write_text("0" * 40)
    assert json.loads(user.ok("embed", REPO, "a", HF_HUB_OFFLINE="1"))
    modules = user.snapshot() / "modules.json"
    modules.write_text(modules.read_text().rpartition("]")[0])
    assert "modules.json is damaged" in user.fails("embed", REPO, "a", HF_HUB_OFFLINE="1")
