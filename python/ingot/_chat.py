"""Messages, in the form of OpenAI's chat API."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Image = str | os.PathLike[str] | bytes
"""An image file: its path, or its contents."""
Message = Mapping[str, Any]


def _image_part(image: Image) -> dict[str, Any]:
    data = image if isinstance(image, bytes | bytearray | memoryview) else Path(image).read_bytes()
    kind = {b"\x89PNG": "png", b"RIFF": "webp"}.get(bytes(data[:4]), "jpeg")
    url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def message(role: str, text: str, images: Sequence[Image] = ()) -> dict[str, Any]:
    """A message, with any images before its text."""
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("images must be a list, even of one")
    if not images:
        return {"role": role, "content": text}
    return {"role": role, "content": [*map(_image_part, images), {"type": "text", "text": text}]}
