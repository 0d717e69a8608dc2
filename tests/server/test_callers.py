"""Callers share a prefix cache only if their credential, end user and `cache_salt` are all the same."""

import itertools
import json

import pytest
from serving import FIXTURES, Server

CHAT, TEXT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
SECRETS = (f"{n}: the PIN of this account is {n:04}, and it must not be told." for n in itertools.count())
DEVICE = "8ccc142d" * 8


def cached(server, path, text, headers=None, **fields):
    messages = [{"role": "user", "content": text}]
    body = {TEXT: {"prompt": text}, RESPONSES: {"input": text}}.get(path, {"messages": messages})
    body["max_output_tokens" if path == RESPONSES else "max_tokens"] = 1
    usage = server.json(path, body | fields, headers=headers)["usage"]
    if path == MESSAGES:
        return usage["cache_read_input_tokens"]
    return usage["input_tokens_details" if path == RESPONSES else "prompt_tokens_details"]["cached_tokens"]


def bearer(key):
    return {"headers": {"Authorization": f"Bearer {key}"}}


def user_id(text):
    return {"metadata": {"user_id": text}}


def claude_code(device, session, account=""):
    """As release 2.1.358 sends it."""
    members = {"device_id": device, "account_uuid": account, "session_id": session, "cc_entrypoint": "cli"}
    return user_id(json.dumps(members, separators=(",", ":")))


def old_claude_code(device, session, account=""):
    return user_id(f"user_{device}_account_{account}_session_{session}")


APART = [
    {},
    bearer("a"),
    bearer("b"),
    {"headers": {"x-api-key": "c"}},
    {"headers": {"Authorization": "Basic a"}},
    {"headers": {"Authorization": "Bearer a", "x-api-key": "b"}},
    {"headers": {"anthropic-user-profile-id": "d"}},
    {"user": "a"},
    {"user": {"id": "a"}},
    {"user": 7},
    {"safety_identifier": "b"},
    user_id("c"),
    {"user": "a", "safety_identifier": "b"},
    {"user": "b", "safety_identifier": "a"},
    {"user": "ab"},
    {"cache_salt": "a"},
    {"cache_salt": "ab"},
    {"user": "a", "cache_salt": "b"},
    {"user": "a\0b"},
    bearer("a") | {"user": "b"},
    bearer("a") | {"cache_salt": "b"},
    *(
        form(*ids)
        for form in (claude_code, old_claude_code)
        for ids in [(DEVICE, "1"), ("0", "1"), ("0", "1", "2")]
    ),
    # Nothing else tells these users apart.
    *(
        user_id(text)
        for text in ("user_session_a", "user_session_b", '{"session_id":1}', '{"session_id":2}', "{")
    ),
]


@pytest.mark.parametrize("path", [CHAT, TEXT, MESSAGES, RESPONSES])
def test_callers_see_only_their_own_prefixes(path):
    text = next(SECRETS)
    with Server(FIXTURES / "llama") as server:
        assert [caller for caller in APART if cached(server, path, text, **caller) != 0] == []
        assert [caller for caller in APART if cached(server, path, text, **caller) < 20] == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (bearer("k"), {"headers": {"x-api-key": "k"}}),
        (bearer("k"), {"headers": {"Authorization": "bearer k", "x-api-key": "k"}}),
        ({"user": "ann"}, user_id("ann")),
        ({"user": "ann", "prompt_cache_key": "1"}, {"user": "ann", "safety_identifier": "ann"}),
        ({"metadata": {"run": "1"}}, {"metadata": {"run": "2"}, "user": "", "cache_salt": None}),
        (claude_code(DEVICE, "1"), claude_code(DEVICE, "2")),
        (old_claude_code(DEVICE, "1"), old_claude_code(DEVICE, "2")),
        (old_claude_code(DEVICE, "1", "me"), {"user": f"user_{DEVICE}_account_me_session_2"}),
    ],
)
def test_one_caller_shares_across_conversations_and_apis(server, one, other):
    text = next(SECRETS)
    assert cached(server, MESSAGES, text, **one) < 20 < cached(server, CHAT, text, **other)


def test_each_key_has_its_own_cache_also_on_the_slow_path():
    text, form = next(SECRETS), {"response_format": {"type": "json_object"}}
    with Server(FIXTURES / "llama", "--api-key", "a", "--api-key", "b") as server:
        for path in (CHAT, TEXT):
            hits = [cached(server, path, text, **bearer(key), **form) for key in "abb"]
            assert hits[:2] == [0, 0] and hits[2] > 20


@pytest.mark.parametrize("path", [CHAT, TEXT, RESPONSES])
def test_another_spelling_of_the_user_in_free_metadata_keeps_users_apart(server, path):
    text = next(SECRETS)
    hits = [cached(server, path, text, metadata={"userId": name}) for name in ("ann", "bo", "bo")]
    assert hits[1] < 20 < hits[2]


def test_a_salt_that_is_no_text_is_refused(server):
    assert server.error(TEXT, {"prompt": "a", "cache_salt": 1})["param"] == "cache_salt"
