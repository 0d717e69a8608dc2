"""Where a reply ends, and what a prompt holds."""

import json
import subprocess

import pytest
from serving import FIXTURES, HELLO, INGOT, Server, copy_fixture

VOCABULARY = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())["model"]["vocab"]
END = 502


def among(*spellings):
    """Options under which each token is one of these, at random."""
    bias = {str(VOCABULARY[spelling]): 100 for spelling in spellings}
    return {"logit_bias": bias, "top_k": len(bias), "temperature": 1000, "seed": 1}


def test_stop_strings_are_never_sent(server):
    words = [word for word in VOCABULARY if len(word) >= 3 and word.isascii() and word.isalpha()]
    options = {"max_tokens": 30, **among(*words[:6])}
    text = server.choice("a", **options)["text"]
    for start in range(20, 26):  # Some start inside a token, and all span several.
        stop = text[start : start + 9]
        choice = server.choice("a", stop=["never", stop], **options)
        assert (choice["text"], choice["finish_reason"]) == (text[: text.index(stop)], "stop")
        assert "".join(server.pieces("a", stop=stop, **options)) == choice["text"]
    for near_miss in (text[10:20] + "#", text[-5:] + "#"):
        assert "".join(server.pieces("a", stop=near_miss, **options)) == text


def test_characters_arrive_whole(server):
    texts = []
    for count in range(1, 16):
        options = {"max_tokens": count, **among("Ã", "©")}  # The two bytes of é.
        choice = server.chat(logprobs=True, **options)["choices"][0]
        raw = bytes(byte for row in choice["logprobs"]["content"] for byte in row["bytes"])
        assert choice["message"]["content"] == raw.decode(errors="replace")
        chunks = server.stream("/v1/chat/completions", messages=HELLO, **options)
        texts.append("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks))
        assert texts[-1] == choice["message"]["content"]
    assert "é" in texts[-1]
    assert any(text.endswith("\ufffd") for text in texts)


def test_a_prompt_has_one_start_token(tmp_path):
    start = "<|endoftext|>"
    pieces = [{"SpecialToken": {"id": start, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    specials = {start: {"id": start, "ids": [500], "tokens": [start]}}
    processor = {"type": "TemplateProcessing", "single": pieces, "pair": pieces, "special_tokens": specials}
    template = "{{ bos_token }}{{ messages[0].content }}{{ raise_exception('No!') if fail }}"
    model = copy_fixture(
        "llama",
        tmp_path,
        tokenizer={"post_processor": processor},
        tokenizer_config={"bos_token": start, "chat_template": template},
    )
    text = HELLO[0]["content"]
    ids = json.loads(subprocess.check_output([INGOT, "tokenize", model], input=text.encode()))
    assert ids[0] == 500 and ids.count(500) == 1
    with Server(model) as server:
        assert server.json("/tokenize", {"messages": HELLO})["tokens"] == ids
        assert server.json("/tokenize", {"prompt": text})["tokens"] == ids
        assert server.json("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"] == ids[1:]
        assert server.chat(max_tokens=1)["usage"]["prompt_tokens"] == len(ids)
        echoed = server.choice(text, echo=True, logprobs=0, max_tokens=0)
        assert (echoed["text"], echoed["logprobs"]["text_offset"][:2]) == (text, [0, 0])
        assert len(echoed["logprobs"]["tokens"]) == len(ids)
        refused = {"messages": HELLO, "chat_template_kwargs": {"fail": True}}
        assert "No!" in server.error("/v1/chat/completions", refused)["message"]


def test_every_named_end_token_ends_the_turn(tmp_path):
    model = copy_fixture(
        "llama",
        tmp_path,
        config={"eos_token_id": 40},
        generation_config={"eos_token_id": [41, 42]},
        tokenizer_config={"eos_token": "<|unused0|>"},
    )
    with Server(model) as server:
        for token in (40, 41, 42, 507):
            reply = server.chat(logit_bias={str(token): 100}, ignore_eos=False, n=2, max_tokens=5)
            endings = [(choice["message"]["content"], choice["finish_reason"]) for choice in reply["choices"]]
            assert endings == [("", "stop")] * 2


@pytest.mark.parametrize(
    ("options", "count", "reason"),
    [({}, 1, "stop"), ({"min_tokens": 4}, 5, "stop"), ({"ignore_eos": True}, 8, "length")],
)
def test_an_end_token_can_be_put_off(server, options, count, reason):
    reply = server.complete("a", logit_bias={str(END): 100}, max_tokens=8, **{"ignore_eos": False} | options)
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (count, reason)
