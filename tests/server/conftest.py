import pytest
from serving import FIXTURES, Server, copy_fixture


@pytest.fixture(scope="session")
def server():
    with Server(FIXTURES / "llama", "--name", "owner/tiny") as running:
        yield running


@pytest.fixture(scope="session")
def long_context(tmp_path_factory):
    """A checkpoint on which a request without a limit outlasts any test."""
    return copy_fixture("qwen3", tmp_path_factory.mktemp("long"), config={"max_position_embeddings": 500_000})
