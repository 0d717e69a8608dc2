"""The store behind `previous_response_id` and `item_reference`."""

import openai
import pytest
from client_types import named_events
from scripted import RESPONSES_TOOLS, prompt_in, write_scripted_model
from serving import FIXTURES, Server

RESPONSES = "/v1/responses"
ANN, BO = {"Authorization": "Bearer ann"}, {"Authorization": "Bearer bo"}


def create(server, headers=None, **fields):
    body = {"input": "Hello", "max_output_tokens": 20, "temperature": 0} | fields
    if fields.get("stream"):
        return named_events(server.request(RESPONSES, body, headers=headers))[-1]["response"]
    return server.json(RESPONSES, body, headers=headers)


def is_stored(server, response, headers=None):
    return server.request(f"{RESPONSES}/{response['id']}", headers=headers).status == 200


def user(text):
    return {"role": "user", "content": text}


def results(response):
    calls = [item for item in response["output"] if "call_id" in item]
    return [{"type": "function_call_output", "call_id": call["call_id"], "output": "Fine."} for call in calls]


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_is_the_same_prompt_as_the_whole_conversation(scripted, stream):
    options = {"tools": RESPONSES_TOOLS, "stream": stream}
    first = create(scripted, input="One.", instructions="Only for this turn.", **options)
    second = create(scripted, input=results(first), previous_response_id=first["id"], **options)
    create(scripted, input="A branch.", previous_response_id=first["id"], **options)
    assert (second["store"], second["previous_response_id"]) == (True, first["id"])
    last = [*results(second), user("MIRROR")]
    whole = [user("One."), *first["output"], *results(first), *second["output"], *last]
    expected = prompt_in(scripted, RESPONSES, {"input": whole, "instructions": "New."})
    assert expected.count("<tool_call>") == 4
    chained = {"input": last, "instructions": "New.", "previous_response_id": second["id"]}
    assert prompt_in(scripted, RESPONSES, chained) == expected


def test_a_reference_is_the_item_also_once_its_response_is_gone(scripted):
    first = create(scripted, tools=RESPONSES_TOOLS)
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    del references[1]["type"]
    expected = prompt_in(scripted, RESPONSES, {"input": [user("MIRROR"), *first["output"], *results(first)]})
    assert (
        prompt_in(scripted, RESPONSES, {"input": [user("MIRROR"), *references, *results(first)]}) == expected
    )
    second = create(scripted, input=[user("Hello"), *references, *results(first)])
    assert scripted.request(f"{RESPONSES}/{first['id']}", method="DELETE").status == 200
    assert scripted.error(RESPONSES, {"input": references})["code"] == "item_not_found"
    assert "Paris" in prompt_in(
        scripted, RESPONSES, {"input": "MIRROR", "previous_response_id": second["id"]}
    )


def test_the_official_client_continues_reads_and_deletes(scripted):
    url, http = f"http://127.0.0.1:{scripted.port}/v1", openai.DefaultHttpxClient(trust_env=False)
    responses = openai.OpenAI(base_url=url, api_key="k", http_client=http, max_retries=0).responses
    first = responses.create(model="any", input="Hello")
    second = responses.create(model="any", input="More", previous_response_id=first.id)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
    assert responses.retrieve(first.id) == first
    assert responses.retrieve(first.id, stream=False) == first
    with pytest.raises(openai.BadRequestError, match="given only whole"):
        responses.retrieve(first.id, stream=True)
    with pytest.raises(openai.NotFoundError, match="no route .*/input_items"):
        responses.input_items.list(first.id)
    responses.delete(first.id)
    for call in (responses.retrieve, responses.delete):
        with pytest.raises(openai.NotFoundError):
            call(first.id)
    assert responses.create(model="any", previous_response_id=second.id).status == "completed"


def assert_not_found(server, response, headers=None, **fields):
    for path in (RESPONSES, f"{RESPONSES}/render"):
        body = {"input": "a", "previous_response_id": response["id"]} | fields
        assert server.error(path, body, headers=headers)["code"] == "previous_response_not_found"
        body = {"input": [{"id": response["output"][0]["id"]}]} | fields
        assert server.error(path, body, headers=headers)["code"] == "item_not_found"


def test_each_caller_has_its_own(scripted):
    own = {"user": "ann", "cache_salt": "salt"}
    response = create(scripted, ANN, **own)
    for headers, fields in [
        (BO, own),
        (None, own),
        (ANN, own | {"user": "bo"}),
        (ANN, {"user": "ann"}),
        (ANN, {}),
    ]:
        assert_not_found(scripted, response, headers, **fields)
    for headers in (BO, None):
        assert not is_stored(scripted, response, headers)
        assert (
            scripted.request(f"{RESPONSES}/{response['id']}", method="DELETE", headers=headers).status == 404
        )
    assert is_stored(scripted, response, ANN)
    create(scripted, ANN, previous_response_id=response["id"], **own)
    body = {"previous_response_id": response["output"][0]["id"]} | own
    assert scripted.error(RESPONSES, body, headers=ANN)["code"] == "previous_response_not_found"


def test_nothing_is_stored_if_the_request_or_the_server_says_so(scripted, tmp_path):
    with Server(write_scripted_model(tmp_path), "--response-store", "0") as forgetful:
        for server, response in [(scripted, create(scripted, store=False)), (forgetful, create(forgetful))]:
            assert response["store"] is False and not is_stored(server, response)
            assert_not_found(server, response)


def padded(kilobytes):
    """An input that is large in the store, but not in the prompt."""
    return [user("a") | {"id": "x" * (kilobytes << 10)}]


@pytest.mark.fills
def test_a_full_store_drops_the_oldest_of_whoever_holds_most():
    with Server(FIXTURES / "llama", "--response-store", "1M") as server:
        modest = create(server, ANN)
        flood = []
        for turn in range(30):
            flood.append(create(server, BO, input=padded(100), user=str(turn)))
            assert is_stored(server, flood[0], BO)  # Use keeps it.
        assert [is_stored(server, response, BO) for response in flood] == [True] + [False] * 21 + [True] * 8
        assert create(server, BO, input=padded(1024))["store"] is False
        assert is_stored(server, modest, ANN) and is_stored(server, flood[-1], BO)


@pytest.mark.fills
def test_a_conversation_is_held_once_and_outlives_its_first_responses():
    with Server(FIXTURES / "llama", "--response-store", "1M") as server:
        chain = [create(server, input=padded(700))]
        for _ in range(10):
            chain.append(create(server, previous_response_id=chain[-1]["id"], max_output_tokens=1))
        assert all(is_stored(server, response) for response in chain)
        for response in chain[:-1]:
            assert server.request(f"{RESPONSES}/{response['id']}", method="DELETE").status == 200
        last = create(server, previous_response_id=chain[-1]["id"])
        assert last["usage"]["input_tokens"] > chain[-1]["usage"]["input_tokens"]
        # The first input is still counted.
        assert is_stored(server, create(server, input=padded(700))) and not is_stored(server, last)


def test_a_small_request_cannot_recall_more_than_a_large_one_may_send(server):
    first = create(server, input=padded(17 << 10))
    second = create(server, input=padded(17 << 10), previous_response_id=first["id"])
    assert "limit of 32" in server.error(RESPONSES, {"previous_response_id": second["id"]})["message"]
    references = [{"id": create(server, max_output_tokens=2000)["output"][0]["id"]}] * 200_000
    assert "limit of 32" in server.error(RESPONSES, {"input": references})["message"]
