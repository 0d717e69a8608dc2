"""What the library returns and raises."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


class Error(Exception):
    """A request or a load failed. `code` names the cause, such as "context_length_exceeded"."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True)
class ScoredToken:
    """Logprobs are the model's own, before any sampling option, and 0 unless they were asked for."""

    token: int
    logprob: float
    top: dict[int, float]
    """The likeliest tokens at this position, best first."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """A JSON object, unless the reply was cut short inside it."""

    def result(self, text: str) -> dict[str, Any]:
        """The message that answers this call."""
        return {"role": "tool", "tool_call_id": self.id, "content": text}


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    reasoning_tokens: int


@dataclass(frozen=True)
class Chunk:
    """One piece of a streamed reply. What it does not add to is empty."""

    text: str = ""
    reasoning: str = ""
    tool_call: ToolCall | None = None
    """A call's id and name, with the next piece of its arguments."""
    tokens: list[ScoredToken] = field(default_factory=list)


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: Literal["stop", "length", "tool_calls", "cancelled"]
    usage: Usage
    tokens: list[ScoredToken] = field(repr=False)
    prompt: list[ScoredToken] = field(repr=False)
    """With `prompt_logprobs`: the prompt from its second token on."""
    looped: bool = False
    """With "length": the reply had no `max_tokens`, and was ended because it kept repeating itself."""

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to append to the chat."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.tool_calls
            ]
        return message


def scored(token: Any) -> ScoredToken:
    return ScoredToken(token.token, token.logprob, {other.token: other.logprob for other in token.top})
