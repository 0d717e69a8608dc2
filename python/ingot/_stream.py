from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ingot import _core
from ingot._types import Chunk, Reply, ToolCall, Usage, scored


class Stream(Iterator[Chunk]):
    """A reply that is being generated in the background. Dropping it, or leaving its `with`, stops that."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self._calls: dict[int, tuple[str, str]] = {}

    def __next__(self) -> Chunk:
        while event := self._next_event():
            if event.kind == _core.Kind.text:
                return Chunk(text=event.text, tokens=list(map(scored, event.tokens)))
            if event.kind == _core.Kind.reasoning:
                return Chunk(reasoning=event.text)
            if event.kind == _core.Kind.tool_call:
                call_id, name = self._calls.setdefault(event.call_index, (event.call.id, event.call.name))
                return Chunk(tool_call=ToolCall(call_id, name, event.call.arguments))
        raise StopIteration

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        """Ends the reply within a step. Any thread may call it."""
        self._reader.cancel()

    def collect(self) -> Reply:
        """Waits for the end, and returns the whole reply, chunks that were already read included."""
        while self._next_event():
            pass
        reply = self._reader.reply()
        usage = reply.usage
        return Reply(
            text=reply.text,
            reasoning=reply.reasoning,
            tool_calls=[ToolCall(call.id, call.name, call.arguments) for call in reply.tool_calls],
            finish_reason=reply.finish_reason.name,
            usage=Usage(
                usage.prompt_tokens, usage.cached_tokens, usage.generated_tokens, usage.reasoning_tokens
            ),
            tokens=list(map(scored, reply.tokens)),
            prompt=list(map(scored, reply.prompt)),
            looped=reply.looped,
        )

    def _next_event(self) -> Any:
        try:
            return self._reader.next()
        except BaseException:
            self.cancel()  # A traceback can keep the stream alive, as at an interactive prompt.
            raise
