"""Runs open language and vision models from Hugging Face and MLX checkpoints.

model = ingot.load("HuggingFaceTB/SmolLM2-135M-Instruct")
print(model.chat("Name a metal.").text)
"""

from ingot import _core
from ingot._chat import Image, Message, message
from ingot._model import Model, load
from ingot._options import ChatOptions, GenerateOptions, LoadOptions, StepOptions
from ingot._session import Prediction, Session
from ingot._stream import Stream
from ingot._types import Chunk, Error, Reply, ScoredToken, ToolCall, Usage

__version__: str = _core.version()
__all__ = [
    "ChatOptions",
    "Chunk",
    "Error",
    "GenerateOptions",
    "Image",
    "LoadOptions",
    "Message",
    "Model",
    "Prediction",
    "Reply",
    "ScoredToken",
    "Session",
    "StepOptions",
    "Stream",
    "ToolCall",
    "Usage",
    "load",
    "message",
]
