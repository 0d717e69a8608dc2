import shutil

import pytest
from ingot_command import MODEL


@pytest.fixture(autouse=True)
def private_hub(tmp_path, monkeypatch):
    """No test reaches the network or the user's cache."""
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(autouse=True)
def private_history(tmp_path, monkeypatch):
    """Nor the user's history, or their choice of colours and keys."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("EDITRC", str(tmp_path / "editrc"))
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("INGOT_NO_HISTORY", raising=False)


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "my model")
