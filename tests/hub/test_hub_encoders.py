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


def test_a_copied_list_of_modules_is_whole_unless_it_is_cut(user: User) -> None:
    """A cache without links has no checksums to go by."""
    shutil.copytree(ENCODER, user.repo / "snapshots" / ("0" * 40))
    (user.repo / "refs").mkdir()
    (user.repo / "refs/main").write_text("0" * 40)
    assert json.loads(user.ok("embed", REPO, "a", HF_HUB_OFFLINE="1"))
    modules = user.snapshot() / "modules.json"
    modules.write_text(modules.read_text().rpartition("]")[0])
    assert "modules.json is damaged" in user.fails("embed", REPO, "a", HF_HUB_OFFLINE="1")
