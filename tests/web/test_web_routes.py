"""How the chat page is served and built, and the list of routes."""

import re
import subprocess

import pytest
from serving import FIXTURES, ROOT, Server

PAGE = ROOT / "src/server/web/page"
KEY = {"x-api-key": "key"}


@pytest.fixture(scope="module")
def locked():
    with Server(FIXTURES / "llama", "--api-key", "key") as running:
        yield running


def test_every_file_is_served_as_written_without_the_key(locked):
    types = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
    for file in PAGE.glob("[!.]*"):
        response = locked.request("/?from=bookmark" if file.name == "index.html" else f"/web/{file.name}")
        assert (response.status, response.headers.get_content_type()) == (200, types[file.suffix])
        assert response.read() == file.read_bytes()
        assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert b"Permission is hereby granted" in locked.request("/web/marked-license.txt").read()
    assert "/web/" not in locked.log()


def test_nothing_else_is_open(locked):
    for path in ["/v1", "/v1/models", "/metrics", "/web/", "/web/absent.js", "/web/../metrics", "//"]:
        assert locked.request(path).status == 401, path
    assert locked.request("/web/absent.js", headers=KEY).status == 404
    assert locked.request("/", {}).status == 405


@pytest.mark.parametrize("headers", [{"Origin": "https://evil.example"}, {"Host": "evil.example"}], ids=str)
def test_the_page_is_refused_to_foreign_pages_and_names(web_server, headers):
    for path in ["/", "/web/main.js", "/v1"]:
        assert web_server.request(path, headers=headers).status == 403, path


def test_the_policy_allows_only_the_pages_own_files(locked):
    headers = locked.request("/").headers
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert policy == {
        **dict.fromkeys(["default-src", "base-uri", "form-action", "frame-ancestors"], "'none'"),
        **dict.fromkeys(["script-src", "style-src", "connect-src"], "'self'"),
        "img-src": "'self' data:",
        "require-trusted-types-for": "'script'",
        "trusted-types": "entity",
    }
    assert headers["X-DNS-Prefetch-Control"] == "off"


def test_a_file_that_the_browser_has_is_not_sent_again(locked):
    tag = locked.request("/web/main.js", method="HEAD").headers["ETag"]
    same = locked.request("/web/main.js", headers={"If-None-Match": tag})
    assert (same.status, same.headers["Content-Length"]) == (304, None)
    assert locked.request("/web/dom.js", headers={"If-None-Match": tag}).status == 200


def test_v1_lists_the_routes_of_the_manual_and_each_exists(locked):
    listing = locked.json("/v1", headers=KEY)
    assert listing == locked.json("/v1/", headers=KEY)
    names = {"resp_{id}": "ID", "{name}": "NAME"}
    paths = {re.sub(r"[^/]*}$", lambda name: names[name[0]], route["path"]) for route in listing["data"]}
    manual = (ROOT / "docs/server.md").read_text("utf-8").partition("## Routes")[2].partition("\n## ")[0]
    cells = "".join(re.findall(r"^\| (`.*?) \|", manual, re.M))
    assert paths | {"/"} == set(re.findall(r"/[\w/]*", cells))
    for route in listing["data"]:
        refusal = locked.request(route["path"].format(id="1", name="a"), method="PUT", headers=KEY)
        assert route["method"] in refusal.headers["Allow"]


def configure(folder, *settings):
    """Configures and makes the page's source alone. Gives CMake's result, and that source."""
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(page NONE)
        add_custom_target(ingot_server ALL)
        include("{PAGE.parent}/web.cmake")""")
    command = ["cmake", "-G", "Ninja", "-B", "build", *settings]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode == 0:
        subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    source = folder / "build/web_files.cpp"
    return result.returncode, " ".join(result.stderr.split()), source.read_text() if source.exists() else ""


def spelled(text):
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'


def test_a_build_without_marked_says_what_to_install(tmp_path):
    nowhere = [f"-DCMAKE_FIND_USE_{kind}_PATH=OFF" for kind in ["CMAKE_SYSTEM", "CMAKE_ENVIRONMENT"]]
    status, words, source = configure(tmp_path, *nowhere)
    assert status == 0 and "marked was not found" in words and "apt install libjs-marked" in words
    assert re.search(r'"/web/marked.js".*""sv', source)


def test_a_build_finds_homebrews_marked_and_needs_its_licence(tmp_path):
    package = tmp_path / "my brew/opt/marked/libexec/lib/node_modules/marked"
    (package / "lib").mkdir(parents=True)
    (package / "lib/marked.umd.js").write_text("the parser")
    status, words, _ = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path}/my brew")
    assert status != 0 and "INGOT_MARKED_LICENSE is no file" in words
    (package / "LICENSE.md").write_text("the terms")
    status, words, source = configure(tmp_path)
    assert (status, words) == (0, "") and spelled("the parser") in source and spelled("the terms") in source
