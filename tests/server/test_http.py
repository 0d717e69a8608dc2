"""The transport and its limits."""

import json
import socket
import subprocess
import time

import pytest
from serving import ENDLESS, FIXTURES, INGOT, PATIENCE_SECONDS, Server, read_response, read_to_end, wait_until

BODY = b'{"prompt": [1, 2], "max_tokens": 3, "ignore_eos": true}'
STREAMED = BODY[:-1] + b', "stream": true}'


def post(body, *headers, version="1.1"):
    lines = [f"POST /v1/completions HTTP/{version}", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


def test_one_connection_serves_many_requests(server):
    with server.socket() as sock:
        for request, status in [
            (post(BODY), 200),
            (post(STREAMED), 200),
            (post(b"{"), 400),
            (b"GET /nothing HTTP/1.1\r\n\r\n", 404),
            (post(BODY), 200),
        ]:
            sock.sendall(request)
            response = read_response(sock)
            assert response.status == status and response.read()


def test_pipelined_requests_are_answered_in_order(server):
    with server.socket() as sock:
        sock.sendall(post(STREAMED) + b"HEAD /health HTTP/1.1\r\n\r\n" + post(b"{", "Connection: close"))
        _, *responses = read_to_end(sock).split(b"HTTP/1.1 ")
    assert [response[:3] for response in responses] == [b"200", b"200", b"400"]
    assert responses[0].endswith(b"[DONE]\n\n\r\n0\r\n\r\n") and responses[1].endswith(b"\r\n\r\n")


def test_a_client_that_pipelines_and_never_reads_is_not_read_either(server):
    request = b"GET /metrics HTTP/1.1\r\n\r\n"
    with server.socket() as sock:
        sock.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(1000):  # Far more than the buffers of a socket hold.
                sock.sendall(request * 10_000)
        assert server.choice("the cat")["text"]
        sock.settimeout(PATIENCE_SECONDS)
        assert sock.recv(12) == b"HTTP/1.1 200"


def test_a_request_may_come_in_chunks_and_byte_by_byte(server):
    head = b"POST /v1/completions?x=1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))
    with server.socket() as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in head + chunks:
            sock.sendall(bytes([byte]))
        assert json.load(read_response(sock))["usage"]["total_tokens"] == 5


def test_expect_100_continue(server):
    with server.socket() as sock:
        sock.sendall(post(BODY, "Expect: 100-continue").removesuffix(BODY))
        assert sock.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(BODY)
        assert read_response(sock).status == 200


def test_http_1_0_streams_without_chunks(server):
    with server.socket() as sock:
        sock.sendall(post(STREAMED, version="1.0"))
        body = read_to_end(sock).partition(b"\r\n\r\n")[2]
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"not http\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffffff\r\n", 413),
        (b"GET /health HTTP/1.1\r\nLong: " + b"a" * 99999 + b"\r\n\r\n", 431),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_the_transport_refuses_in_openais_shape(server, request_bytes, status):
    with server.socket() as sock:
        sock.sendall(request_bytes)
        response = read_response(sock)
        assert response.status == status and json.load(response)["error"]["message"]


def test_headers_that_come_line_by_line_have_the_same_limit(server):
    with server.socket() as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in [b"GET /health HTTP/1.1\r\nA", *[b": " + b"a" * 10_000 + b"\r\nA"] * 10, b": a\r\n\r\n"]:
            sock.sendall(piece)
            time.sleep(0.02)
        assert read_response(sock).status == 431


def test_a_client_that_sends_too_much_still_reads_why(server):
    assert "32" in server.error("/tokenize", b" " * (33 << 20), status=413)["message"]


def test_stalled_clients_are_dropped(long_context):
    with (
        Server(long_context, "--timeout", "1") as server,
        server.socket() as silent,
        server.socket() as unfinished,
        server.socket() as deaf,
    ):
        unfinished.sendall(post(BODY)[:-1])
        deaf.sendall(post(json.dumps(ENDLESS | {"stream": True, "logprobs": 20, "n": 8}).encode()))
        assert read_response(unfinished).status == 408
        assert silent.recv(1) == b""
        # The deaf one is dropped, or told that it has fallen behind, whichever is noticed first.
        wait_until(lambda: server.log().count("/v1/completions") == 2)
        wait_until(lambda: server.metric("requests_running") == 0)


def test_the_limit_on_connections():
    with Server(FIXTURES / "llama", "--max-connections", "2") as server:
        with server.socket(), server.socket():
            assert "2 connections" in server.error("/health", status=503)["message"]
            refused = [server.socket() for _ in range(3)]
            assert all(read_response(sock).status == 503 for sock in refused)
        wait_until(lambda: server.request("/health").status == 200)
        for sock in refused:
            sock.close()


def test_a_bad_start_is_reported_before_the_model_is_sought(server):
    for options, cause in [(["--port", str(server.port)], "cannot listen"), (["--api-key", ""], "not empty")]:
        result = subprocess.run([INGOT, "serve", "./absent", *options], capture_output=True, text=True)
        assert result.returncode != 0 and cause in result.stderr
