"""What agents and operators are told of a refusal."""

import re
import unicodedata

import pytest
from client_types import named_events
from scripted import prompt_in
from serving import FIXTURES, Server, copy_fixture, poison_embedding, read_response, wait_until

LONG = [{"role": "user", "content": "7" * 5000}]
# Controls, line and paragraph separators, marks that reorder or hide text, and bytes that are not UTF-8.
UNPRINTABLE = [
    *(c.encode() for c in "\x85\x9b\u2028\u2029\u202e\u2066\u200b\ufeff\U000e0041"),
    b"\x9b",
    b"\xe2\x80",
]


@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_is_in_the_words_that_claude_code_reads(server, stream):
    def numbers(messages):
        error = server.json("/v1/messages", {"messages": messages, "stream": stream}, 400)["error"]
        found = re.fullmatch(r"prompt is too long: (\d+) tokens > (\d+) maximum", error["message"])
        return int(found[1]), int(found[2])

    count = server.json("/v1/messages/count_tokens", {"messages": LONG})["input_tokens"]
    assert numbers(LONG) == (count, 4096)
    assert numbers([{"role": "user", "content": "7" * (5000 - count + 4096)}]) == (4096, 4095)
    for huge in ("7 " * 1_000_000, "é" * 400_000 + "the " * 300_000):
        messages = [{"role": "user", "content": huge}]
        count = server.json("/v1/messages/count_tokens", {"messages": messages})["input_tokens"]
        assert numbers(messages) == (pytest.approx(count, rel=0.1), 4096)


@pytest.mark.parametrize("slow", [{}, {"text": {"format": {"type": "json_object"}}}], ids=["plain", "schema"])
def test_an_overflow_fails_a_stream_as_codex_expects(server, slow):
    body = {"input": LONG} | slow
    assert server.error("/v1/responses", body)["code"] == "context_length_exceeded"
    first, *_, last = named_events(server.request("/v1/responses", body | {"stream": True}))
    assert (first["type"], last["type"]) == ("response.created", "response.failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"
    assert "4096" in last["response"]["error"]["message"]


def test_the_log_gives_the_reason_for_each_refusal(tmp_path):
    model = copy_fixture("mistral", tmp_path)
    poison_embedding(model, 511)
    schema = {"response_format": {"type": "json_schema", "schema": {"type": "nonsense"}}}
    with Server(model, "--api-key", "k") as server:
        key = {"x-api-key": "k"}
        for path, body, headers, line in [
            ("/v1/models", None, {}, "401 .* /v1/models: the API key"),
            ("/v1/models", None, {"Origin": "null"}, "403 .*--cors"),
            ("/absent", None, key, "404 .*no route"),
            ("/tokenize", None, key, "405 .*takes POST"),
            ("/tokenize", b"", key | {"Content-Length": str(1 << 30)}, "413 .*limit of 32"),
            ("/v1/completions", {"prompt": "a", "temprature": 1}, key, "400 .*'temprature'"),
            ("/v1/completions", {"prompt": "a"} | schema, key, "400 .*the schema"),
            ("/v1/messages", {"messages": LONG}, key, "400 .* /v1/messages: .*the context holds"),
            (
                "/v1/responses",
                {"input": LONG, "stream": True},
                key,
                "200 .* /v1/responses: .*the context holds",
            ),
            (
                "/v1/completions",
                {"prompt": [511], "stream": True},
                key,
                "200 .* /v1/completions: .*not finite",
            ),
            ("/tokenize", {"prompt": "a"}, key, "200 .* /tokenize\n"),
        ]:
            server.request(path, body, headers=headers).read()
            wait_until(lambda line=line: re.search(f"info {line}", server.log()))


def test_a_notice_of_the_load_is_a_line_of_the_log():
    with Server(FIXTURES / "llama", "--memory", "3M") as server:
        wait_until(lambda: re.search(r"^\d{4}-\d\d-\d\d .* warning .*context is cut", server.log(), re.M))


def test_a_reason_holds_no_prompt(scripted):
    assert "my PIN" in prompt_in(
        scripted, "/tokenize", {"messages": [{"role": "user", "content": "MIRROR my PIN"}]}
    )
    wait_until(lambda: "/tokenize: the chat template refuses" in scripted.log())
    assert "my PIN" not in scripted.log()


def test_users_text_stays_text_in_the_log_and_in_headers():
    with Server(FIXTURES / "llama", "--cors", "moz-extension://*") as server:
        for odd in UNPRINTABLE:
            page = b"Origin: moz-extension://a"
            for head in [
                b"GET /a%bz HTTP/1.1" % odd,
                b"GET /v1/models/%b HTTP/1.1" % "".join(f"%{byte:02x}" for byte in odd + b"\n\x1b").encode(),
                b"GET /health HTTP/1.1\r\nHost: a%bz.example" % odd,
                b"GET /health HTTP/1.1\r\n%b%bz" % (page, odd),
                b"OPTIONS /health HTTP/1.1\r\n%b\r\nAccess-Control-Request-Headers: a%bz" % (page, odd),
            ]:
                with server.socket() as sock:
                    sock.sendall(head + b"\r\n\r\n")
                    assert all(value.isascii() for value in read_response(sock).headers.values())
        server.error("/tokenize", {"prompt": "a", "temperature\u009b": 1, "messages": [{"role": "\u2028"}]})
        server.error(
            "/v1/models/" + "%C3%A9" * 1000, status=404
        )  # It is cut inside a character, or between two.
        server.error("/v1/models/caf%C3%A9", status=404)
        wait_until(lambda: "café" in server.log())
        log = server.log_file.read_bytes().decode()
    assert r"/a\xc2\x9bz" in log and r"/a\xe2\x80\xa8z" in log
    assert {c for c in log if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")} == {"\n"}
    assert all(re.match(r"\d{4}-\d\d-\d\d ", line) for line in log.splitlines())
