"""A model for the mock hub, and a user who runs ingot against it."""

import os
import subprocess
import threading
from pathlib import Path

import huggingface_hub
from mock_hub import REPO, etag

ROOT = Path(__file__).parents[2]
INGOT = Path(os.environ.get("INGOT", ROOT / "build/bin/ingot")).resolve()


def fixture_files(name):
    folder = ROOT / "tests/fixtures" / name
    return {f.name: f.read_bytes() for f in folder.iterdir() if f.name != "expected.json"}


MODEL = fixture_files("llama")
RUN = ("Hi", "--max-tokens", "1", "--threads", "1")  # follows MODEL
INDEX = "model.safetensors.index.json"
FIRST, SECOND = sorted(name for name in MODEL if name.endswith(".safetensors"))
UNNEEDED = dict.fromkeys(
    ["README.md", "pytorch_model.bin", "consolidated.safetensors", "original/config.json", "onnx/model.onnx"],
    b"no",
)
SMALL_FILES_ONLY = ["/bin/sh", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "sh"]  # as on a full disk


class User:
    """Runs ingot in a home of its own, with none of this process's settings."""

    def __init__(self, home, hub):
        self.home, self.hub = home, hub
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--acme--tiny"
        self.partial = self.repo / "blobs" / f"{etag(FIRST, MODEL[FIRST])}.incomplete"
        home.mkdir()

    def start(self, *arguments, wrapper=(), **variables):
        environment = {"HOME": str(self.home), "HF_ENDPOINT": self.hub.site.url} | variables
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*wrapper, INGOT, *arguments], env=environment, cwd=self.home, text=True, **pipes
        )

    def ok(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def notices(self, *arguments, **variables):
        """What a command that succeeds prints on standard error."""
        process = self.start(*arguments, **variables)
        errors = process.communicate(timeout=60)[1]
        assert process.returncode == 0, errors
        return errors

    def finish(self, process):
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return output

    def fails(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        errors = process.communicate(timeout=60)[1]
        assert process.returncode > 0, errors
        return errors

    def snapshot(self, ref="main"):
        return self.repo / "snapshots" / (self.repo / "refs" / ref).read_text()

    def files(self, ref="main"):
        folder = self.snapshot(ref)
        return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}

    def has_no_model(self):
        return REPO not in self.ok("list") and not (self.repo / "refs/main").exists()

    def python_download(self, name, **options):
        options |= {"cache_dir": self.cache, "endpoint": self.hub.site.url, "token": False}
        return Path(huggingface_hub.hf_hub_download(REPO, name, **options))


def cut(count):
    return lambda request, data: request.send_file(data, cut_at=count)


def downloads(hub):
    """The requests for weights that ask for all the rest of a file."""
    return [s for s in hub.store.seen if s.method == "GET" and s.headers.get("range", "-").endswith("-")]


def ranges(hub):
    return [seen.headers.get("range") for seen in hub.store.seen if seen.target.endswith(FIRST)]


class Pause:
    """A fault that sends some bytes, then waits for `release` before it sends the rest."""

    def __init__(self):
        self.reached, self.release = threading.Event(), threading.Event()

    def __call__(self, request, data):
        request.send_file(data, cut_at=1000)
        self.reached.set()
        self.release.wait(60)
        request.wfile.write(data[1000:])
