"""Who may use the server: keys, web pages, host names, and the warning of an open port."""

import subprocess
import sys

import pytest
from serving import FIXTURES, HELLO, INGOT, PATIENCE_SECONDS, Server

MODEL = FIXTURES / "llama"
COMPLETIONS, BODY = "/v1/completions", {"prompt": [1, 2], "max_tokens": 1}
ALLOW = "Access-Control-Allow-Origin"
ROUTES = [
    ("POST", COMPLETIONS, BODY),
    ("POST", "/v1/chat/completions/render", {"messages": HELLO}),
    ("POST", "/v1/messages", {"messages": HELLO, "max_tokens": 1}),
    ("POST", "/v1/responses", {"input": "a", "max_output_tokens": 1}),
    ("POST", "/tokenize", {"prompt": "a"}),
    ("DELETE", "/v1/responses/resp_1", None),
    ("OPTIONS", COMPLETIONS, None),
    *(("GET", path, None) for path in ("/v1/models", "/metrics", "/health", "/absent")),
]


def status(server, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.request(COMPLETIONS, BODY, headers={"Content-Type": "text/plain"} | headers).status


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://evil.example"}, {"Host": "evil.example:8000"}], ids=str
)
def test_every_route_refuses_a_foreign_page(server, headers):
    before = server.metric("prompt_tokens_total")
    for method, path, body in ROUTES:
        response = server.request(path, body, method, headers)
        assert (response.status, response.headers[ALLOW]) == (403, None), path
        assert b"evil.example" in response.read()
    assert server.metric("prompt_tokens_total") == before


def test_origins_that_only_look_local_are_foreign(server):
    hosts = [
        "localhost.evil.example",
        "127.0.0.1.evil.example",
        "localhost@evil.example",
        "evil.example#.localhost",
    ]
    hosts += [
        "evillocalhost",
        "203.0.113.7",
        "192.168.1.2:8000",
        "printer.local",
        "[2001:db8::1]",
        "127.evil",
    ]
    others = ["null", "", "chrome-extension://abc", "https://vscode-webview", "tauri.localhost"]
    for origin in [*(f"http://{host}" for host in hosts), *others]:
        assert status(server, Origin=origin) == 403, origin


def test_a_rebound_name_is_refused_though_it_is_the_pages_own(server):
    for host in [
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.nip.example",
        "a.internal.example.",
        "a b",
    ]:
        assert status(server, Host=host, Origin=f"http://{host}", Sec_Fetch_Site="same-origin") == 403, host
    # As a router on loopback would pass it on.
    assert status(server, Origin="http://evil.example:8000") == 403


def test_containers_proxies_and_local_pages_get_through(server):
    hosts = [
        "localhost",
        "LocalHost.:80",
        "[::1]:8000",
        "0.0.0.0:8000",
        "172.17.0.1:8000",
        "10.0.2.2",
        "ingot",
    ]
    hosts += [
        "host.docker.internal:8000",
        "host.containers.internal",
        "docker.for.mac.localhost",
        "mac.local",
    ]
    for host in hosts:
        assert status(server, Host=host) == 200, host
    for origin in ["http://localhost:3000", "http://127.0.0.1:5173", "https://[::1]"]:
        assert status(server, Origin=origin) == 200, origin
    # A page and the API behind one proxy.
    assert status(server, Origin="https://site.example", Sec_Fetch_Site="same-origin") == 200
    assert status(server, Origin="https://site.example", Sec_Fetch_Site="same-site") == 403


@pytest.mark.parametrize(
    "origin", ["vscode-webview://0a1b", "vscode-file://vscode-app", "app://obsidian.md", "tauri://localhost"]
)
def test_web_views_may_call_and_read(server, origin):
    page = {"Origin": origin, "Access-Control-Request-Headers": "authorization, content-type"}
    preflight = server.request(COMPLETIONS, method="OPTIONS", headers=page)
    assert (preflight.status, preflight.headers[ALLOW]) == (204, origin)
    response = server.request(COMPLETIONS, BODY, headers=page)
    assert (response.status, response.headers[ALLOW]) == (200, origin)


def test_cors_lets_in_only_what_it_names(server):
    page = {"Origin": "http://localhost:3000", "Access-Control-Request-Headers": "authorization"}
    assert ALLOW not in server.request("/v1/models", headers=page).headers
    assert ALLOW not in server.request("/v1/models", method="OPTIONS", headers=page).headers
    with Server(MODEL, "--cors", page["Origin"], "--cors", "moz-extension://*", "--api-key", "k") as shared:
        preflight = shared.request(COMPLETIONS, method="OPTIONS", headers=page)
        assert (preflight.status, preflight.headers[ALLOW]) == (204, page["Origin"])
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
        assert shared.request("/v1/models", headers=page).headers[ALLOW] == page["Origin"]
        for origin in (page["Origin"], "moz-extension://1234", f"http://127.0.0.1:{shared.port}"):
            assert status(shared, Origin=origin, x_api_key="k") == 200
        for origin in ("http://localhost:4000", "http://localhost:30001", "https://evil.example"):
            assert status(shared, Origin=origin, x_api_key="k") == 403


def test_any_origin_does_not_mean_any_host():
    with Server(MODEL, "--cors", "*") as server:
        assert server.request("/v1/models", headers={"Origin": "null"}).headers[ALLOW] == "*"
        assert status(server, Host="evil.example") == 403


def test_a_proxy_may_keep_the_public_name_if_it_is_listed_or_there_is_a_key():
    with Server(MODEL, "--allow-host", "API.example") as server:
        assert status(server, Host="api.example:443") == 200
        assert status(server, Host="api.example", Origin="https://api.example") == 200
        assert status(server, Host="evil.api.example") == 403
    with Server(MODEL, "--api-key", "k") as server:
        assert (status(server, Host="api.example", x_api_key="k"), status(server, Host="a.example")) == (
            200,
            401,
        )


@pytest.mark.parametrize(
    ("options", "env"),
    [(["--api-key", "secret", "--api-key", "other"], {}), ([], {"INGOT_API_KEY": "secret other"})],
)
def test_api_keys(options, env):
    with Server(MODEL, *options, env=env) as server:
        wrong_keys = ["", "secre", "secretsecret", "Secret", "secret other", "secretother"]
        for wrong in ("", "secret", *(f"Bearer {key}" for key in wrong_keys)):
            assert server.error(COMPLETIONS, BODY, 401, {"Authorization": wrong})["code"] == "invalid_api_key"
        assert server.request("/metrics").status == 401
        assert server.request("/health").status == 200
        for key in ("secret", "other"):
            assert (status(server, Authorization=f"bearer {key}"), status(server, x_api_key=key)) == (
                200,
                200,
            )
        assert "secret" not in server.log()


# Runs in a network namespace that has only loopback, so that nobody else can reach the open port.
BEYOND_LOOPBACK = """
import subprocess
from test_access import MODEL, Server, status
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with Server(MODEL, "--host", "0.0.0.0") as server:
    assert "no API key" in server.log(), server.log()
    assert status(server, Host="gpu.example:8000") == 200
    assert status(server, Host="evil.example", Origin="http://evil.example") == 403
with Server(MODEL, "--host", "0.0.0.0", "--api-key", "k") as server:
    assert "no API key" not in server.log()
"""


def test_listening_beyond_loopback_without_a_key_says_so(server):
    assert "no API key" not in server.log()
    unshare = ["unshare", "--net", "--map-root-user"]
    if subprocess.run(" ".join([*unshare, "ip", "link"]), shell=True, capture_output=True).returncode != 0:
        pytest.skip("needs a network namespace")
    command = [*unshare, "env", f"INGOT={INGOT}", sys.executable, "-c", BEYOND_LOOPBACK]
    subprocess.run(command, cwd=FIXTURES.parent / "server", check=True, timeout=PATIENCE_SECONDS)
