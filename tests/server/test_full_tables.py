"""Paths that run only once something has filled."""

import json

import pytest
from serving import FIXTURES, HELLO, Server, read_response, wait_until

pytestmark = pytest.mark.fills

TEXTS = {"type": "array", "minItems": 60, "items": {"type": "string", "minLength": 100, "maxLength": 300}}


def test_a_long_reply_outlasts_the_states_that_its_schema_keeps(long_context):
    form = {"type": "json_schema", "json_schema": {"name": "texts", "schema": TEXTS | {"maxItems": 60}}}
    with Server(long_context) as server:
        reply = server.chat(HELLO, response_format=form, ignore_eos=False, temperature=1, seed=1)
    texts = json.loads(reply["choices"][0]["message"]["content"])
    assert len(texts) == 60 and all(100 <= len(text) <= 300 for text in texts)


def test_more_refused_connections_than_may_linger():
    with Server(FIXTURES / "llama", "--max-connections", "1") as server:
        with server.socket():
            refused = [server.socket() for _ in range(100)]
            assert all(read_response(sock).status == 503 for sock in refused)
        for sock in refused:
            sock.close()
        wait_until(lambda: server.request("/health").status == 200)
