#!/usr/bin/env python3
"""Has real agents finish a tool loop against `ingot serve`, and Codex and Claude Code outlive a full context.

The clients keep their defaults, but for the server's address and telemetry. The script first moves into a new
network namespace that has only loopback, and each client gets an empty home folder and environment.
Needs Linux, `unshare`, `ip`, and `pip install openai-agents anthropic "pydantic-ai-slim[openai,anthropic]"
openai-codex-cli-bin claude-agent-sdk`. The last two hold the programs `codex` and `claude`.
"""

import argparse
import importlib.util
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from commands import serve
from scripted_agent import ANSWER, QUESTION, REPLIES, WORD, write_agent
from sdk_agents import AGENTS

CONTEXT_TOKENS = 120_000
# A token a digit: one fits beside an agent's own prompt, and two do not.
FILLER = "filler " + "0123456789" * 5_000
PATIENCE_SECONDS = 300
TELEMETRY_OFF = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
CODEX_CONFIG = """
model = "local"
model_provider = "ingot"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[model_providers.ingot]
name = "ingot"
base_url = "{url}/v1"
"""


class Failure(Exception):
    pass


@dataclass
class User:
    """Runs commands in one scratch home folder."""

    home: Path
    url: str

    def __post_init__(self) -> None:
        for folder in (".codex", "tmp", "project"):
            (self.home / folder).mkdir(parents=True)
        (self.home / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(url=self.url))
        (self.home / "project" / "word.txt").write_text(WORD)

    def setting(self) -> dict[str, Any]:
        environment = TELEMETRY_OFF | {
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "PATH": os.defpath,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "unchecked",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "unchecked",
            "ANTHROPIC_MODEL": "local",
        }
        return {"cwd": self.home / "project", "env": environment, "text": True}

    def expect(self, words: str, *command: str | Path) -> None:
        done = subprocess.run(
            command, input="", capture_output=True, timeout=PATIENCE_SECONDS, **self.setting()
        )
        if done.returncode != 0 or words not in done.stdout:
            raise Failure(f"expected {words!r}, found:\n{done.stdout[-1500:]}\n{done.stderr[-1500:]}")


def sdk_loop(name: str, user: User) -> None:
    user.expect(ANSWER, sys.executable, Path(__file__).resolve().with_name("sdk_agents.py"), name, QUESTION)


def claude_loop(claude: Path, user: User) -> None:
    user.expect(ANSWER, claude, "--print", QUESTION)


def claude_compacts(claude: Path, user: User) -> None:
    user.expect(REPLIES["noted"], claude, "--print", FILLER)
    user.expect(REPLIES["noted"], claude, "--print", "--continue", "Go on.")
    user.expect(REPLIES["recall"], claude, "--print", "--continue", FILLER)


def codex_loop(codex: Path, user: User) -> None:
    user.expect(ANSWER, codex, "exec", "--skip-git-repo-check", QUESTION)


def codex_compacts(codex: Path, user: User) -> None:
    """Codex ends the turn that overflows, and compacts at the start of the next.

    Its request for a summary overflows too, until it has dropped enough. The turns go through the JSON-RPC
    server that its front ends use.
    """
    command = ["timeout", str(PATIENCE_SECONDS), str(codex), "app-server"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, **user.setting()) as process:
        numbers = itertools.count()

        def call(method: str, until: str, **parameters: Any) -> list[str]:
            assert process.stdin is not None and process.stdout is not None
            message = {"id": next(numbers), "method": method, "params": parameters}
            print(json.dumps(message), file=process.stdin, flush=True)
            lines = []
            for line in process.stdout:
                lines.append(line)
                if until in line:
                    return lines
            raise Failure(f"Codex ended during {method}:\n{''.join(lines)}")

        call("initialize", '"result"', clientInfo={"name": "real_clients", "version": "1"})
        thread = json.loads(call("thread/start", '"result"')[-1])["result"]["thread"]["id"]
        for text, words in [(FILLER * 3, "contextWindowExceeded"), ("Go on.", REPLIES["recall"])]:
            said = "".join(
                call(
                    "turn/start", '"turn/completed"', threadId=thread, input=[{"type": "text", "text": text}]
                )
            )
            if words not in said:
                raise Failure(f"expected {words!r}, found:\n{said}")


def program_in(package: str, path: str) -> Path:
    found = importlib.util.find_spec(package)
    if found is None or found.origin is None:
        sys.exit(f"the package {package} is not installed")
    return Path(found.origin).parent / path


def leave_the_network(has_left: bool) -> None:
    if not has_left:
        os.execvp("unshare", ["unshare", "--net", "--map-root-user", sys.executable, *sys.argv, "--unshared"])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the network namespace has more than loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only the checks that start so")
    parser.add_argument("--ingot", default="build/bin/ingot", metavar="PATH")
    parser.add_argument("--codex", type=Path, metavar="PATH", help="default: that of openai-codex-cli-bin")
    parser.add_argument("--claude", type=Path, metavar="PATH", help="default: that of claude-agent-sdk")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    leave_the_network(options.unshared)
    codex = (options.codex or program_in("codex_cli_bin", "bin/codex")).absolute()
    claude = (options.claude or program_in("claude_agent_sdk", "_bundled/claude")).absolute()
    checks: dict[str, Callable[[User], None]] = {name: partial(sdk_loop, name) for name in AGENTS}
    checks |= {"codex": partial(codex_loop, codex), "codex-compacts": partial(codex_compacts, codex)}
    checks |= {"claude": partial(claude_loop, claude), "claude-compacts": partial(claude_compacts, claude)}
    chosen = [name for name in checks if name.startswith(tuple(options.names or [""]))]
    if not chosen:
        parser.error(f"the checks are {', '.join(checks)}")

    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        write_agent(Path(scratch), CONTEXT_TOKENS)
        with serve([options.ingot, "serve", scratch, "--device", "cpu", "--port", "0"]) as port:
            for name in chosen:
                try:
                    checks[name](User(Path(scratch, name), f"http://127.0.0.1:{port}"))
                    print(f"{name:<24}ok", flush=True)
                except (Failure, subprocess.TimeoutExpired) as failure:
                    print(f"{name:<24}FAILED: {str(failure)[-3200:]}", flush=True)
                    failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
