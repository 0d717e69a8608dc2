"""What is asked of the hub, with which token and through which proxy, and what is refused."""

import json
import socket
import ssl
import subprocess

import pytest
from hub_user import INDEX, MODEL, UNNEEDED
from mock_hub import REPO, Server


@pytest.mark.parametrize(
    ("status", "body", "headers", "message"),
    [
        (401, b"", {}, "no such model; if it is private, set HF_TOKEN"),
        (404, b"", {}, "no such model"),
        (403, b"", {"X-Error-Message": "not \x1b today"}, "answered 403: not \\x1b today"),
        (401, b"", {"X-Error-Code": "GatedRepo"}, "gated: accept its terms"),
        (200, b"<html>Log in", {}, "<html>Log in"),
        (200, b'{"sha": "../..", "siblings": []}', {}, "did not answer with a commit"),
        (302, b"", {"Location": "/again"}, "redirected more than"),
        pytest.param(200, b"[" * 10**6, {}, "did not answer with a commit", id="deep"),
        pytest.param(200, b" " * (2**26 + 1), {}, "file list of over 64.0 MiB", id="long"),
        pytest.param(500, b" " * (2**24 + 1), {}, "500 went on for over 16.0 MiB", id="long error"),
    ],
)
def test_refusals_name_the_model_and_the_cause(user, hub, status, body, headers, message):
    hub.site.answer = lambda request, _: request.reply(status, body, headers)
    errors = user.fails("pull", REPO)
    assert REPO in errors and message in errors
    assert not user.cache.exists()


def test_an_unreachable_hub(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"request to {endpoint} failed" in user.fails("pull", REPO, HF_ENDPOINT=endpoint)


def test_a_model_without_safetensors_is_refused_before_it_is_fetched(user, hub):
    hub.publish({"config.json": b"{}"} | UNNEEDED)
    assert "no model.safetensors" in user.fails("pull", REPO)
    assert not user.cache.exists()


@pytest.mark.parametrize("shard", ["../../../out.safetensors", "{home}/out.safetensors"])
def test_an_index_cannot_name_a_path_outside_the_snapshot(user, hub, shard):
    shard = shard.format(home=user.home)
    hub.publish(MODEL | {INDEX: json.dumps({"weight_map": {"w": shard}}).encode(), shard: b"x"})
    assert "inside the folder" in user.fails("pull", REPO)
    assert list(user.home.rglob("out.*")) == []


def test_a_listing_or_an_etag_cannot_name_a_path_either(user, hub):
    hub.publish(MODEL | {"additional_chat_templates/../../out.jinja": b"x"})
    hub.claims = {"X-Linked-Etag": '"../out.blob"'}
    assert "no usable checksum" in user.fails("pull", REPO)
    hub.claims = {}
    user.ok("pull", REPO)
    assert list(user.home.rglob("out.*")) == []


@pytest.mark.parametrize("model", ["./tiny", "../tiny", "tiny", "models/typo", "a/b/c", "a/b@../c", "a/b?c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(user, hub, model):
    (user.home / "models").mkdir()
    assert model in user.fails("inspect", model)
    assert hub.site.seen == []


# Tokens, proxies and certificates


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_endpoint_alone(user, hub, source):
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_file\r\n")
    user.ok("pull", REPO, HF_TOKEN="hf_variable" if source == "variable" else "")
    assert {seen.headers.get("authorization") for seen in hub.site.seen} == {f"Bearer hf_{source}"}
    assert {seen.headers.get("authorization") for seen in hub.store.seen} == {None}


def test_a_token_cannot_add_a_header_and_is_never_shown(user, hub):
    errors = user.fails("pull", REPO, HF_TOKEN="hf_secret\r\nX-Other: 1")
    assert "line break" in errors and "hf_secret" not in errors
    assert hub.site.seen == []


def test_proxies(user, hub):
    def relay(request, path):
        (hub.answer_site if request.path.startswith(f"{hub.site.url}/") else hub.answer_store)(request, path)

    with Server(relay) as proxy:
        user.ok("pull", REPO, HTTP_PROXY=proxy.url)
        assert user.files() == MODEL
        assert hub.site.seen == hub.store.seen == []
        proxy.seen.clear()
        user.ok("pull", REPO, http_proxy=proxy.url, no_proxy="127.0.0.1")
        user.ok("pull", REPO, https_proxy=proxy.url)
        assert proxy.seen == []


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate_needs_its_authority(user, hub, variable):
    key, certificate = user.home / "key.pem", user.home / "ca.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Server(hub.answer_site, tls) as site, Server(hub.answer_store, tls) as store:
        assert "certificate" in user.fails("pull", REPO, HF_ENDPOINT=site.url)
        trusting = {"HF_ENDPOINT": f"{site.url}/", variable: str(certificate)}
        assert f"unsafe address: {hub.store.url}" in user.fails("pull", REPO, **trusting)
        hub.store_url = store.url
        user.ok("pull", REPO, **trusting)
    assert user.files() == MODEL
