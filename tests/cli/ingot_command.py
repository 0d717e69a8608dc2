"""Runs the ingot command, through pipes or on a terminal."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INGOT = Path(os.environ.get("INGOT", ROOT / "build/bin/ingot")).resolve()
FIXTURES = ROOT / "tests/fixtures"
MODEL = FIXTURES / "qwen3"
TIMEOUT = 120


def command(*arguments):
    return [INGOT, *map(str, arguments)]


def ingot(*arguments, stdin=b"", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command(*arguments), input=stdin, timeout=TIMEOUT, **options)


def start(*arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command(*arguments), **pipes)


def output(*arguments, **options):
    result = ingot(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def error(*arguments, status=1, **options):
    """The one line that a failing command prints."""
    result = ingot(*arguments, **options)
    assert result.returncode == status, result.stderr
    assert not result.stdout
    [line] = result.stderr.decode().splitlines()
    assert line.startswith("ingot: error: ")
    return line


def tokenize(text):
    return json.loads(output("tokenize", MODEL, stdin=text.encode()))


def always(character):
    """Options that make the model say nothing but this."""
    [token] = tokenize(character)
    return ["--logit-bias", f"{token}=100"]


class Terminal:
    """The command, with a pseudo-terminal as its controlling terminal."""

    def __init__(self, *arguments, size=(24, 80), env=None, stdout=None):
        self.keyboard, device = pty.openpty()
        self.resize(*size)
        self.unread = b""
        self.process = subprocess.Popen(
            command(*arguments),
            stdin=device,
            stdout=stdout or device,
            stderr=device,
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C", **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        os.close(self.keyboard)
        self.process.wait()

    def resize(self, rows, columns):
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read(self):
        assert select.select([self.keyboard], [], [], TIMEOUT)[0], self.unread
        more = os.read(self.keyboard, 65536)
        assert more, self.unread
        self.unread += more
        return more

    def expect(self, pattern):
        """Reads up to the end of the next match, and returns all of that."""
        while not (match := re.search(pattern.encode(), self.unread)):
            self.read()
        seen, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return seen.decode()
