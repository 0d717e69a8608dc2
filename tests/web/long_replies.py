"""Replies of 20,000 tokens in several shapes, and a way to feed one to the page frame by frame."""

import itertools
import re
from pathlib import Path

TOKENS = 20_000
SENTENCE = "The **furnace** melts `copper` at 1,085 degrees, and the *mould* takes shape {0}. "
CODE = "    total_{0} = weigh(ingots[{0}], density=8.9)  # grams\n"
ROW = "| Ingot {0} | **copper** | 8.9 |\n"
TABLE = "| Name | Metal | Density |\n|---|---|--:|\n"
SECTION = (
    f"## Part {{0}}\n\n{SENTENCE * 4}\n\n1. {SENTENCE}\n   - {SENTENCE}\n\n2. {SENTENCE}\n\n"
    f"```python\n{CODE * 8}```\n\n{TABLE}{ROW * 4}\n> {SENTENCE}\n\n"
)
SHAPES = {  # An opening, and what then repeats.
    "mixed": ("", SECTION),
    "one code block": ("```python\n", CODE),
    "one list": ("", f"- {SENTENCE}\n"),
    "one table": (TABLE, ROW),
    "one paragraph": ("", SENTENCE),
}


def tokens_of(shape, count=TOKENS):
    opening, part = SHAPES[shape]
    texts = itertools.chain([opening], map(part.format, itertools.count()))
    tokens = (token for text in texts for token in re.findall(r" ?\w+| ?[^\w\s]+|\s+", text))
    return list(itertools.islice(tokens, count))


def play(page, tokens, per_frame):
    """Has the page send a message that gets this reply. Gives what `paced_reply.js` counts."""
    script = (Path(__file__).parent / "paced_reply.js").read_text()
    return page.evaluate(script, {"tokens": tokens, "perFrame": per_frame})
