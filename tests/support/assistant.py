"""A tiny random model that reads images, reasons and calls tools."""

import json
import shutil
from pathlib import Path

from ingot_command import FIXTURES

PHOTO = FIXTURES / "qwen3_vl/one_image_0.png"
OTHER_PHOTO = FIXTURES / "qwen3_vl/other_pixels_0.png"
ADAPTER = FIXTURES.parent / "adapters/qwen3_vl"
CITY = {
    "type": "object",
    "properties": {"place": {"enum": ["Oslo", "Lima"]}, "day": {"const": 1}},
    "required": ["place", "day"],
    "additionalProperties": False,
}


def make_assistant(folder, context=None):
    shutil.copytree(FIXTURES / "qwen3_vl", folder)
    shutil.copy(Path(__file__).with_suffix(".jinja"), folder / "chat_template.jinja")
    if context:
        config = json.loads((folder / "config.json").read_text())
        config["text_config"]["max_position_embeddings"] = context
        (folder / "config.json").write_text(json.dumps(config))
    return folder
