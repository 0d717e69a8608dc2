"""A model hub on loopback that speaks as the real one does, and misbehaves on request."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

REPO = "acme/tiny"


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def etag(name, data):
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_sha1(data)


@dataclass
class Seen:
    method: str
    target: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append(
            Seen(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        )
        self.server.answer(self, unquote(urlsplit(self.path).path))

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])
        self.close_connection |= cut_at is not None

    def send_file(self, data, headers=None, cut_at=None):
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last) + 1, len(data)) if last else len(data)
        part = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"} if start or last else {}
        self.reply(206 if part else 200, data[start:end], (headers or {}) | part, cut_at)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Passes each request and its path to `answer`, and keeps them in `seen`."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.seen = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class Hub:
    """Small files come through a relative redirect, and large ones from a store at another origin."""

    def __init__(self, files, site, store):
        self.commits = {}
        self.refs = {}
        self.publish(files)
        self.site, self.store = site, store
        site.answer, store.answer = self.answer_site, self.answer_store
        self.store_url = store.url
        self.faults = []  # Each answers one download from the store: fault(request, data).
        self.claims = {}  # Replaces headers that describe a large file.

    def publish(self, files, ref="main"):
        self.refs[ref] = git_sha1(repr(files).encode())
        self.commits[self.refs[ref]] = files

    def answer_site(self, request, path):
        head, _, rest = path.partition(f"/{REPO}/")
        kind, _, rest = rest.partition("/")
        if not kind:
            return request.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        revision, _, name = rest.partition("/") if head != "/api/models" else (rest, "", "")
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.commits[commit]
        if kind == "revision":
            listing = {"id": REPO, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return request.reply(200, json.dumps(listing).encode())
        if name not in files:
            return request.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data = files[name]
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag(name, data)}"'}
        if is_large(name):
            headers |= {"X-Linked-Size": len(data), "Location": f"{self.store_url}/{commit}/{quote(name)}"}
            return request.reply(302, b"Found.", headers | self.claims)
        if not head:
            return request.reply(307, b"Moved.", headers | {"Location": f"/api/resolve-cache{quote(path)}"})
        return request.send_file(data, {"X-Repo-Commit": commit, "ETag": f'W/"{etag(name, data)}"'})

    def answer_store(self, request, path):
        _, commit, name = path.split("/", 2)
        data = self.commits[commit][name]
        if self.faults:
            return self.faults.pop(0)(request, data)
        # huggingface_hub takes another port for the same site, and so looks for these here.
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag(name, data)}"'}
        return request.send_file(data, headers | {"ETag": '"the-store-has-its-own"'})
