import openai
import pytest
from scripted import write_scripted_model
from serving import FIXTURES, REAL_MODEL, Server, copy_fixture


@pytest.fixture(scope="session")
def server():
    with Server(FIXTURES / "llama", "--name", "owner/tiny") as running:
        yield running


@pytest.fixture(scope="session")
def long_context(tmp_path_factory):
    """A checkpoint on which a request without a limit outlasts any test."""
    return copy_fixture("qwen3", tmp_path_factory.mktemp("long"), config={"max_position_embeddings": 500_000})


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    with Server(write_scripted_model(tmp_path_factory.mktemp("scripted"))) as running:
        yield running


@pytest.fixture(scope="session")
def real_server():
    with Server(REAL_MODEL, "--api-key", "key") as running:
        yield running


@pytest.fixture(scope="session")
def openai_client(real_server):
    # Strict, so that every response must fit the client's types. No proxy, as this is loopback.
    return openai.OpenAI(
        base_url=f"http://127.0.0.1:{real_server.port}/v1",
        api_key="key",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )
