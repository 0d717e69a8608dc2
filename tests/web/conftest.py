import http.server
import os
import threading

import pytest
from chat_page import ChatPage, write_model
from chromium import find_chromium
from playwright.sync_api import expect, sync_playwright
from serving import Server

PATIENCE_MILLISECONDS = 60_000  # Only so that a hang fails.
expect.set_options(timeout=PATIENCE_MILLISECONDS)

WATCH = """
  const { fetch } = window;
  window.fetch = (path, options) => (options?.body && (window.lastBody = options.body), fetch(path, options));
  addEventListener("securitypolicyviolation", (event) => reportError(new Error(event.violatedDirective)));
"""


@pytest.fixture(scope="module")  # While Playwright runs, no other test could start an event loop.
def browser():
    if not (program := find_chromium()):
        required = "browser" in os.environ.get("INGOT_REQUIRE", "")
        (pytest.fail if required else pytest.skip)("there is no Chromium or Chrome to run the chat page in")
    with sync_playwright() as playwright:
        # A name for loopback that the browser does not trust as such, as it would not a local network's.
        rules = "--host-resolver-rules=MAP gpu.internal 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])


@pytest.fixture(scope="session")
def remote():
    """Stands for another host. It records every connection, also one that sends no request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def setup(self):
            host.connections.append(self.client_address)
            super().setup()

        def do_GET(self):
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        host.connections, host.url = [], f"http://127.0.0.1:{host.server_port}"
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield host
        host.shutdown()


@pytest.fixture(scope="session")
def hostile(remote):
    """The pieces of a reply that tries to run a script, and to make the browser fetch."""
    url, run = remote.url, "window.ran=1"
    return [
        f"<script>{run}</script>\n\n",
        f'<img src="{url}/tag" onerror="{run}"> and <svg onload="{run}"></svg> <b>bold</b>\n\n',
        f"[script](javascript:{run}) [cased](JaVaScRiPt:{run}) ",
        f"[coded](&#106;avascript:{run}) <javascript:{run}>\n\n",
        f"[data](data:text/html,x) [own](/metrics) [bare](//127.0.0.1:{remote.server_port}/bare)\n\n",
        f"![secret]({url}/image?chat=1) ![inline](data:image/svg+xml,x) ![named][picture]\n\n",
        f'[quoted]({url}/"onmouseover="{run} "a\\" onclick=\\"{run}")\n\n',
        f'<link rel="prefetch" href="{url}/prefetch"><link rel="preconnect" href="{url}">\n\n',
        f'<style>@import "{url}/style";</style>\n\n<p style="background: url({url}/css)">styled</p>\n\n',
        f'<form action="{url}/form"><input autofocus onfocus="{run}"></form>\n\n',
        f'<iframe src="{url}/frame"></iframe><video poster="{url}/poster"></video>\n\n',
        f'<meta http-equiv="refresh" content="0;url={url}/away"><base href="{url}">\n\n',
        f'| <img src="{url}/cell"> |\n|---|\n| &lt;img src={url}/entity&gt; |\n\n',
        f'```"><img/src={url}/language>\n</code></pre><img src="{url}/code">\n```\n\n',
        f"[picture]: {url}/named\n",
    ]


@pytest.fixture(scope="session")
def talker(tmp_path_factory, hostile):
    replies = {"attack": hostile}
    return write_model(tmp_path_factory.mktemp("talker"), replies, max_position_embeddings=500_000)


@pytest.fixture(scope="session")
def web_server(talker):
    with Server(talker, "--name", "talker", "--threads", "1") as running:
        yield running


@pytest.fixture
def visit(browser, web_server):
    """Opens a tab, in a new profile or in that of `beside`. An uncaught error in it fails the test."""
    contexts, errors = [], []

    def open_tab(server=web_server, beside=None, host="127.0.0.1", script="", ready=True, **options):
        if not beside:
            contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
            contexts[-1].set_default_timeout(PATIENCE_MILLISECONDS)
        page = (beside.page.context if beside else contexts[-1]).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(WATCH + script)
        tab = ChatPage(page)
        page.goto(beside.page.url if beside else f"http://{host}:{server.port}/")
        if ready:
            tab.wait_for_models()
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def tab(visit):
    return visit()
