"""Which project files a source includes, and whether the layering allows it."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# Lowest first. A folder includes itself and those of earlier rows.
LAYERS = [
    ["include/ingot"],
    ["src/base"],
    ["src/checkpoint"],
    ["src/hub", "src/plan"],
    ["src/device/cpu"],
    ["src/device/cuda", "src/device/mlx"],
    ["src/model"],
    ["src/text", "src/image"],
    ["src/runtime"],
    ["src/engine"],
]
FRONT_ENDS = ["src/bindings", "src/cli", "src/server", "python"]

ALLOWED = {
    **{folder: {folder}.union(*LAYERS[:height]) for height, layer in enumerate(LAYERS) for folder in layer},
    **{folder: {"include/ingot", "src/base", *FRONT_ENDS} for folder in FRONT_ENDS},
    "examples": {"include/ingot", "examples"},
}


@cache
def direct_includes(source: Path) -> list[Path]:
    folders = [source.parent, ROOT / "include", ROOT / "src", ROOT / "tests"]
    found = []
    for name in INCLUDE.findall(source.read_text(encoding="utf-8")):
        found += [(folder / name).resolve() for folder in folders if (folder / name).is_file()][:1]
    return found


def with_includes(source: Path) -> list[Path]:
    """The source and every project file that it includes, at any depth."""
    files = [source]
    for file in files:
        files += [header for header in direct_includes(file) if header not in files]
    return files


def folder_of(file: Path) -> str | None:
    return next((folder for folder in ALLOWED if file.is_relative_to(ROOT / folder)), None)


def layering_faults(source: Path) -> Iterator[str]:
    name = source.relative_to(ROOT)
    folder = folder_of(source)
    if folder is None:
        if name.parts[0] in ("include", "src"):
            yield f"{name}: its folder has no layer in scripts/includes.py"
        return
    for header in direct_includes(source):
        if folder_of(header) not in ALLOWED[folder]:
            yield f"{name}: {folder} may not include {header.relative_to(ROOT)}"
