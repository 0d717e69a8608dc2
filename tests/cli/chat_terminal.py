"""A chat on a pseudo-terminal, whose screen is kept by a terminal emulator."""

import json
import re
import shutil
import time

import pyte
from ingot_command import MODEL, TIMEOUT, Terminal, always

UP, DOWN, LEFT, HOME, END = (f"\x1b[{letter}" for letter in "ABDHF")
PROMPT = r"\x1b\[\?2004h"  # It follows each prompt, when that is first drawn.


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def brief():
    """A model and options whose every reply is xxx."""
    return [MODEL, "--max-tokens", 3, *always("x")]


def scripted(folder, text, times=1):
    """A model and options whose every reply is `text`, which is one of its tokens, so many times."""
    shutil.copytree(MODEL, folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    token = tokenizer["added_tokens"][-1]
    token.update(content=text, special=False)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 200_000}))
    return [folder, "--logit-bias", f"{token['id']}=100", "--max-tokens", times]


class Chat(Terminal):
    def __init__(self, *arguments, size=(24, 80), **options):
        self.screen = pyte.HistoryScreen(size[1], size[0], history=100_000)
        self.emulator = pyte.ByteStream(self.screen)
        self.received = b""
        super().__init__("run", *arguments, size=size, **options)

    def __enter__(self):
        self.greeting = self.expect(PROMPT)
        return self

    def read(self):
        more = super().read()
        self.received += more
        self.emulator.feed(more)
        return more

    def enter(self, keys):
        """What is printed up to the next prompt, without escape sequences."""
        self.type(keys + "\r")
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", self.expect(PROMPT))

    def fall_behind(self):
        """Reads nothing for a while, as a terminal at the end of a slow link may."""
        time.sleep(1)

    def rows(self):
        """All that the terminal holds, with what has scrolled away."""
        columns = range(self.screen.columns)
        above = ["".join(row[column].data for column in columns) for row in self.screen.history.top]
        return "\n".join(row.rstrip() for row in above + self.screen.display).rstrip().split("\n")

    def wait_for_cursor(self, left, right):
        """Until the cursor's row has these texts on its two sides."""
        while True:
            cursor, row = self.screen.cursor, self.screen.buffer[self.screen.cursor.y]
            cells = [row[column].data for column in range(self.screen.columns)]
            if ("".join(cells[: cursor.x]), "".join(cells[cursor.x :]).rstrip()) == (left, right):
                return
            self.read()

    def saved(self, file):
        file.unlink(missing_ok=True)
        assert "Saved" in self.enter(f"/save {file}")
        return json.loads(file.read_text("utf-8"))

    def leave(self, keys="\x04"):
        self.type(keys)
        self.expect(r"\x1b\[\?2004l")
        return self.process.wait(TIMEOUT)
