import shutil

import pytest
from ingot_command import MODEL


@pytest.fixture(autouse=True)
def private_hub(tmp_path, monkeypatch):
    """No test reaches the network or the user's cache."""
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "my model")
