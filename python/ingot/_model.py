from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ingot import _core
from ingot._chat import Message, message
from ingot._environment import environment
from ingot._options import ChatOptions, GenerateOptions, LoadOptions, to_json
from ingot._session import Session
from ingot._stream import Stream
from ingot._types import Error, Reply

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _take_chat(messages: str | Sequence[Message], options: dict[str, Any]) -> Any:
    """Removes from `options` those that belong to the chat."""
    images = options.pop("images", None) or ()
    if isinstance(messages, str):
        messages = [message("user", messages, images)]
    elif images:
        raise Error("in a list of messages, images go in one: see ingot.message", "invalid_argument")
    names = [name for name in ("tools", "reasoning_effort", "chat_template_kwargs") if name in options]
    return _core.Chat.from_json(
        to_json({"messages": messages, **{name: options.pop(name) for name in names}})
    )


def _list_texts(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        raise Error("expected a list of texts, but found one string", "invalid_argument")
    return list(texts)


class Model:
    """A loaded model. Any thread may call it, and concurrent requests are batched."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def chat(self, messages: str | Sequence[Message], **options: Unpack[ChatOptions]) -> Reply:
        """The assistant's reply to a user's text, or to a list of messages."""
        with self.stream(messages, **options) as stream:
            return stream.collect()

    def stream(self, messages: str | Sequence[Message], **options: Unpack[ChatOptions]) -> Stream:
        """Starts the reply that `chat` waits for."""
        rest = dict(options)
        chat = _take_chat(messages, rest)
        return Stream(self._model.generate(chat, to_json(rest)))

    def complete(self, prompt: str | Sequence[int], **options: Unpack[GenerateOptions]) -> Reply:
        """Continues a text or token ids, without the chat template."""
        with self.stream_completion(prompt, **options) as stream:
            return stream.collect()

    def stream_completion(self, prompt: str | Sequence[int], **options: Unpack[GenerateOptions]) -> Stream:
        """Starts the reply that `complete` waits for."""
        return Stream(self._model.generate(prompt, to_json(options)))

    def embed(
        self,
        texts: Sequence[str],
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
    ) -> list[list[float]]:
        """A vector for each text, from an embedding model."""
        options = {
            "prompt_name": prompt_name,
            "dimensions": dimensions,
            "normalize": normalize,
            "truncate": truncate,
        }
        return list(self._model.embed(_list_texts(texts), to_json(options)))

    def rerank(
        self, query: str, documents: Sequence[str], *, instruction: str | None = None, truncate: bool = False
    ) -> list[float]:
        """A score for each document, in order, from a reranker. Higher is better."""
        options = {"instruction": instruction, "truncate": truncate}
        return list(self._model.rerank(query, _list_texts(documents), to_json(options)))

    def session(self, *, cache_scope: str = "", adapter: str | None = None) -> Session:
        return Session(self._model.open_session(cache_scope, adapter or ""))

    def encode(self, text: str, *, add_special: bool = True) -> list[int]:
        """`add_special` adds what the tokenizer puts around a text, such as a start token."""
        return list(self._model.encode(text, add_special))

    def encode_chat(self, messages: str | Sequence[Message], **options: Unpack[ChatOptions]) -> list[int]:
        """The prompt that `chat` makes of the same arguments."""
        rest = dict(options)
        chat = _take_chat(messages, rest)
        return list(self._model.encode_chat(chat, to_json(rest)))

    def decode(self, tokens: Sequence[int], *, skip_special: bool = False) -> str:
        return str(self._model.decode(tokens, skip_special))

    @property
    def context_tokens(self) -> int:
        """The most tokens that a prompt and its reply may have together."""
        return int(self._model.context_tokens())


def load(
    model: str | os.PathLike[str],
    *,
    progress: Callable[[str, int, int], object] | None = None,
    **options: Unpack[LoadOptions],
) -> Model:
    """Loads a checkpoint folder, or a hub id, which is downloaded on first use.

    `progress` is called on this thread with a stage, such as "download" or "load", and bytes done and in all.
    """
    return Model(_core.load(model, to_json(options), environment(), progress))
