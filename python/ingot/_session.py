from __future__ import annotations

import threading
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ingot._options import StepOptions, to_json
from ingot._types import ScoredToken, scored

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Prediction(ScoredToken):
    """The sampled token. It is not part of the session until you pass it to `decode`."""

    logits: array[float] = field(repr=False)
    """The whole vocabulary's, in float32. Empty unless they were asked for."""


def _prediction(step: Any) -> Prediction:
    token = scored(step.next)
    return Prediction(token.token, token.logprob, token.top, array("f", step.logits))


class Session:
    """One sequence, advanced a step at a time. The steps of sessions on different threads run in a batch."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._lock = threading.Lock()

    def prefill(self, tokens: Sequence[int], **options: Unpack[StepOptions]) -> Prediction:
        """Appends `tokens` and predicts the next one."""
        with self._lock:
            return _prediction(self._session.prefill(tokens, to_json(options)))

    def decode(self, token: int, **options: Unpack[StepOptions]) -> Prediction:
        """Appends `token`, which penalties count as part of the reply, and predicts the next one."""
        with self._lock:
            return _prediction(self._session.decode(token, to_json(options)))

    def fork(self) -> Session:
        """A session with the same tokens. The two share their cache until they diverge."""
        with self._lock:
            return Session(self._session.fork())

    @property
    def tokens(self) -> list[int]:
        with self._lock:
            return list(self._session.tokens())
