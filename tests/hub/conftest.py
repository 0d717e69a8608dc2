"""The mock hub and its user."""

import pytest
from hub_user import MODEL, UNNEEDED, User
from mock_hub import Hub, Server


@pytest.fixture
def hub():
    with Server(None) as site, Server(None) as store:
        yield Hub(MODEL | UNNEEDED, site, store)


@pytest.fixture
def user(tmp_path, hub, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return User(tmp_path / "a home", hub)
