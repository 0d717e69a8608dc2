"""A trained vision model, against transformers' logprobs from scripts/fixtures/pin_smolvlm.py."""

import base64
import io
import json
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import pytest
from PIL import Image, ImageDraw, ImageFont
from serving import Server

EXPECTED = json.loads(Path(__file__).with_name("smolvlm.json").read_text())
TOLERANCE = 0.05  # nats


@pytest.fixture(scope="module")
def smolvlm() -> Iterator[Server]:
    with Server(EXPECTED["model"]) as running:  # Downloaded if it is not cached.
        yield running


def ask(files: list[bytes], detail: str, question: str) -> list[dict[str, Any]]:
    uris = ["data:image/png;base64," + base64.b64encode(file).decode() for file in files]
    images = [{"type": "image_url", "image_url": {"url": uri, "detail": detail}} for uri in uris]
    return [{"role": "user", "content": [*images, {"type": "text", "text": question}]}]


@pytest.mark.parametrize("chat", EXPECTED["chats"], ids=lambda chat: chat["detail"])
def test_photographs_get_the_logprobs_of_transformers(smolvlm: Server, chat: dict[str, Any]) -> None:
    package = distribution("scikit-image")
    files = [package.locate_file(f"skimage/data/{name}").read_bytes() for name in chat["photos"]]
    reply = smolvlm.chat(
        ask(files, chat["detail"], chat["question"]),
        max_tokens=len(chat["steps"]),
        logprobs=True,
        top_logprobs=10,
        return_tokens_as_token_ids=True,
    )
    assert reply["usage"]["prompt_tokens"] == chat["prompt_tokens"]
    errors = []
    for step, wanted in zip(reply["choices"][0]["logprobs"]["content"], chat["steps"], strict=True):
        assert step["token"] == f"token_id:{wanted[0][0]}"
        logprobs = {candidate["token"]: candidate["logprob"] for candidate in step["top_logprobs"]}
        errors += [abs(logprobs[f"token_id:{token}"] - logprob) for token, logprob in wanted]
    print(f"largest error {max(errors):.4f}")
    assert max(errors) < TOLERANCE


@pytest.mark.parametrize(("word", "kind"), [("COPPER", "GIF"), ("harbour", "TIFF")])
def test_a_drawn_word_is_read(smolvlm: Server, word: str, kind: str) -> None:
    picture = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(picture).text((200, 150), word, "black", ImageFont.load_default(72), anchor="mm")
    file = io.BytesIO()
    picture.save(file, kind)
    messages = ask([file.getvalue()], "low", "Which word is written here?")
    choice = smolvlm.chat(messages, max_tokens=30, ignore_eos=False)["choices"][0]
    assert word.lower() in choice["message"]["content"].lower()
    assert choice["finish_reason"] == "stop"
