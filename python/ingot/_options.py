"""The keyword arguments. The library checks their names and values, and None leaves one unset."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ingot._chat import Image
from ingot._types import Error


class LoadOptions(TypedDict, total=False):
    device: Literal["auto", "cpu", "cuda", "mlx"]
    device_index: int | None
    threads: int | None
    memory_bytes: int | None
    deterministic: bool
    cache_dir: str | os.PathLike[str] | None
    cache_dir_bytes: int | None
    quantize: Literal["int4", "int8", "fp8"] | None
    kv_type: Literal["auto", "int8"]
    context_tokens: int | None
    max_running: int | None
    max_waiting: int | None
    budget_bytes: int | None
    image_tokens: int | None
    speculate: bool
    draft: str | os.PathLike[str] | None
    adapters: Mapping[str, str | os.PathLike[str]] | None
    cpu_experts: int | None


class Sampling(TypedDict, total=False):
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None


class StepOptions(Sampling, total=False):
    top: int
    logits: bool


class GenerateOptions(Sampling, total=False):
    max_tokens: int | None
    min_tokens: int
    ignore_eos: bool
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    logprobs: int | None
    prompt_logprobs: bool
    json_schema: Mapping[str, Any] | str | None
    choice: Sequence[str] | None
    regex: str | None
    cache_scope: str | None
    adapter: str | None


class ChatOptions(GenerateOptions, total=False):
    images: Sequence[Image] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"]
    required_tool: str | None
    parallel_tool_calls: bool
    reasoning_effort: Literal["none", "on", "minimal", "low", "medium", "high", "xhigh", "max"] | None
    reasoning_budget: int | None
    chat_template_kwargs: Mapping[str, Any] | None


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no form in JSON")


def to_json(fields: Mapping[str, Any]) -> str:
    members = []
    for name, value in fields.items():
        try:
            if name == "logit_bias" and isinstance(value, Mapping):
                least = -sys.float_info.max  # JSON has no infinity, and the library takes this for it.
                value = {str(token): least if bias == -math.inf else bias for token, bias in value.items()}
            members.append(f"{json.dumps(name)}: {json.dumps(value, default=_plain, allow_nan=False)}")
        except (TypeError, ValueError) as error:
            raise Error(f"{name}: {error}", "invalid_argument") from None
    return "{" + ", ".join(members) + "}"
