"""Images on the three chat routes. Every URL here names a mock on loopback, or the test's own file."""

import base64
import http.server
import io
import json
import random
import struct
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from serving import FIXTURES, INGOT, Server, read_events, wait_until

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
MODEL = FIXTURES / "qwen3_vl"
NO_PROXY = {"no_proxy": "*"}
every_route = pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])


def picture(seed, kind="PNG"):
    file = io.BytesIO()
    Image.frombytes("RGB", (96, 64), random.Random(seed).randbytes(96 * 64 * 3)).save(file, kind)
    return file.getvalue()


def claiming(side):
    """A PNG whose header claims this size."""
    png = picture(0)
    header = png[12:16] + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def uri(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def part_for(path, url):
    if path == CHAT:
        return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}
    if path == RESPONSES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]},
    }


def request_for(path, messages):
    if path == RESPONSES:
        return {"input": messages, "max_output_tokens": 8, "temperature": 0}
    scored = {"logprobs": True} if path == CHAT else {}
    return {"messages": messages, "max_tokens": 8, "temperature": 0, **scored}


def question(path, *urls):
    content = [*(part_for(path, url) for url in urls), {"type": "text", "text": "What is this?"}]
    return request_for(path, [{"role": "user", "content": content}])


def answer(server, path, body):
    """The text of the reply, and the size of the prompt."""
    reply = server.json(path, body)
    usage = reply["usage"]
    if path == CHAT:
        return reply["choices"][0]["message"]["content"], usage["prompt_tokens"]
    if path == RESPONSES:
        return reply["output"][0]["content"][0]["text"], usage["input_tokens"]
    return reply["content"][0]["text"], usage["input_tokens"] + usage["cache_read_input_tokens"]


def refusal(server, path, *urls, status=400):
    return server.json(path, question(path, *urls), status)["error"]["message"]


class ImageHost(http.server.ThreadingHTTPServer):
    """/N is picture N, and /to/URL a redirect."""

    request_queue_size = 64

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            name = self.path[1:]
            if name == "stall":
                self.rfile.read(1)  # Until the server hangs up.
                self.server.abandoned.append(self.path)
                return
            target = "/loop" if name == "loop" else name[3:] if name.startswith("to/") else None
            self.send_response(302 if target else 404 if name == "absent" else 200)
            if target:
                self.send_header("Location", target)
            self.end_headers()
            self.wfile.write(
                picture(int(name)) if name.isdigit() else bytes(17 << 20 if name == "big" else 9)
            )

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.requests, self.abandoned = [], []
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}"

    def handle_error(self, *_):
        """The server hangs up on an image that is too large."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def host():
    with ImageHost() as mock:
        yield mock


@pytest.fixture(scope="module")
def seeing(host):
    with Server(MODEL, "--image-host", host.name, "--image-host", "127.0.0.1", env=NO_PROXY) as running:
        yield running


@every_route
def test_every_route_sees_the_same_images(seeing, host, path):
    inline = [uri(picture(seed)) for seed in (1, 2, 3)]
    expected = answer(seeing, CHAT, question(CHAT, *inline))
    assert answer(seeing, path, question(path, *inline)) == expected
    assert answer(seeing, path, question(path, f"{host.url}/1", inline[1], f"{host.url}/to//3")) == expected


def test_a_fetched_image_is_the_image(seeing, host):
    def scores(*urls):
        return seeing.json(CHAT, question(CHAT, *urls))["choices"][0]["logprobs"]

    first, second = f"{host.url}/1", f"{host.url}/2"
    assert scores(first, second) == scores(uri(picture(1)), uri(picture(2))) != scores(second, first)
    chunks = read_events(seeing.request(CHAT, question(CHAT, first) | {"stream": True}))
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert text == answer(seeing, CHAT, question(CHAT, first))[0]


def test_a_follow_up_encodes_nothing_again(seeing):
    body = question(CHAT, uri(picture(7, "JPEG")))
    before = seeing.metric("encoded_images_total")
    text, tokens = answer(seeing, CHAT, body)
    assert seeing.json("/tokenize", {"messages": body["messages"]})["count"] == tokens
    body["messages"] += [{"role": "assistant", "content": text}, {"role": "user", "content": "Why?"}]
    assert seeing.json(CHAT, body)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
    assert seeing.metric("encoded_images_total") == before + 1


def test_a_tool_can_answer_with_an_image(seeing):
    image, start = uri(picture(4)), {"role": "user", "content": "Look."}
    call = {"id": "a", "type": "function", "function": {"name": "view", "arguments": "{}"}}
    use = {"type": "tool_use", "id": "a", "name": "view", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [part_for(MESSAGES, image)]}
    histories = {
        CHAT: [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": [part_for(CHAT, image)]},
        ],
        MESSAGES: [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}],
        RESPONSES: [
            {"type": "function_call", "call_id": "a", **call["function"]},
            {"type": "function_call_output", "call_id": "a", "output": [part_for(RESPONSES, image)]},
        ],
    }
    before = seeing.metric("encoded_images_total")
    assert (
        len({answer(seeing, path, request_for(path, [start, *rest])) for path, rest in histories.items()})
        == 1
    )
    assert seeing.metric("encoded_images_total") > before


@every_route
def test_a_bad_image_fails_alone(seeing, path):
    good = question(path, uri(picture(5)))
    bad = {
        uri(picture(6)[:4000]): "PNG",
        uri(picture(6, "JPEG")[:1500]): "JPEG",
        uri(claiming(60_000)): "limit",
        uri(picture(6, "PPM")): "WebP",
        uri(b""): "image",
        "data:image/png;base64,!?": "base64",
    }
    with ThreadPoolExecutor(4) as pool:
        neighbours = [pool.submit(answer, seeing, path, good) for _ in range(4)]
        for url, word in bad.items():
            assert word in refusal(seeing, path, url)
    assert {neighbour.result() for neighbour in neighbours} == {answer(seeing, path, good)}


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
def test_an_image_is_seen_in_the_detail_that_is_asked_for(seeing, path):
    body = question(path, uri(picture(1)))

    def with_detail(detail):
        return json.dumps(body).replace('"auto"', f'"{detail}"').encode()

    assert answer(seeing, path, with_detail("high")) == answer(seeing, path, body)
    assert answer(seeing, path, with_detail("low"))[1] < answer(seeing, path, body)[1]
    assert answer(seeing, path, with_detail("some")) == answer(seeing, path, body)
    assert seeing.request(path, with_detail("some")).headers["X-Ignored-Fields"].endswith(".detail")


@every_route
def test_a_text_model_refuses_images(server, path):
    assert "image" in refusal(server, path, uri(picture(1)))
    assert server.chat(max_tokens=1)["choices"]


@every_route
def test_no_local_file_is_read(seeing, host, tmp_path, path):
    file = tmp_path / "picture.png"
    file.write_bytes(picture(1))
    for url in (str(file), file.as_uri()):
        assert "no local file" in refusal(seeing, path, url)
    assert "redirect" in refusal(seeing, path, f"{host.url}/to/{file.as_uri()}")


@every_route
def test_only_listed_hosts_are_asked(server, seeing, host, path):
    with ImageHost() as unlisted:
        assert "--image-host" in refusal(server, path, f"{unlisted.url}/1")
        for url in (
            f"{unlisted.url}/1",
            f"http://{host.name}@{unlisted.name}/1",
            f"{host.url}/to/{unlisted.url}/1",
        ):
            assert f"on {unlisted.name}, which" in refusal(seeing, path, url)
        assert unlisted.requests == []


def test_a_failed_fetch_says_why(seeing, host):
    assert "404" in refusal(seeing, CHAT, f"{host.url}/absent")
    assert "5 redirects" in refusal(seeing, CHAT, f"{host.url}/loop")
    assert "limit of 32" in refusal(seeing, CHAT, f"{host.url}/big", f"{host.url}/big")
    assert "WebP" in refusal(seeing, CHAT, f"{host.url}/text")
    with Server(MODEL, "--image-host", host.name, "--timeout", "1", env=NO_PROXY) as impatient:
        assert "limit of 1 s" in refusal(impatient, CHAT, f"{host.url}/stall")


@pytest.mark.fills
def test_stalled_fetches_hold_up_nobody_and_end_with_their_clients():
    with (
        ImageHost() as host,
        Server(MODEL, "--image-host", host.name, "--shutdown-timeout", "0", env=NO_PROXY) as server,
    ):
        last, *others = (server.begin(CHAT, question(CHAT, f"{host.url}/stall")) for _ in range(32))
        wait_until(lambda: len(host.requests) == 32)
        assert "limit of 32 requests" in refusal(server, CHAT, f"{host.url}/1", status=429)
        assert answer(server, CHAT, question(CHAT, uri(picture(1)))) and host.abandoned == []
        for connection in others:
            connection.close()
        wait_until(lambda: len(host.abandoned) == 31)
        server.process.terminate()
        assert last.getresponse().status == 503
        assert server.process.wait() == 0


def test_a_listed_host_is_a_name_and_not_a_url(host):
    result = subprocess.run(
        [INGOT, "serve", "./absent", "--image-host", host.url], capture_output=True, text=True
    )
    assert result.returncode != 0 and "not a host name" in result.stderr
