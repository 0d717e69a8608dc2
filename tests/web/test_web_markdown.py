"""What the chat page makes of a reply's text."""

import pytest
from chat_page import ENDLESS, assistant, user
from long_replies import SHAPES, TOKENS, play, tokens_of
from playwright.sync_api import expect

TAGS_AND_ATTRIBUTES = """(root) => [...root.querySelectorAll("*:not(button, button *)")]
  .flatMap((node) => [node.localName, ...node.getAttributeNames().map((name) => "@" + name)])"""


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["with the policy", "without it"])
def test_a_hostile_reply_stays_text(visit, remote, hostile, bypass_csp):
    tab = visit(bypass_csp=bypass_csp)
    loading = len(tab.requests)
    tab.say("attack")
    assert [request.url.rpartition("/")[2] for request in tab.requests[loading:]] == ["completions"]
    for words in ["<script>window.ran=1</script>", "<b>bold</b>", "[script](javascript:", "<iframe src="]:
        expect(tab.answer).to_contain_text(words)
    expect(tab.answer.get_by_role("link", name="Image: secret")).to_be_visible()

    # Letter by letter, and in every other place that shows text from a file or a model.
    text = "".join(hostile)
    play(tab.page, list(text), 16)
    image = {"type": "image_url", "image_url": {"url": f"{remote.url}/attached"}}
    call = {"function": {"name": text, "arguments": text}}
    tab.offer([{"role": text, "content": text}])
    expect(tab.notices).to_contain_text("<script>window.ran=1</script>")
    messages = [{"role": "system", "content": text}, user([image, text]), {"role": "tool", "content": text}]
    tab.load(
        {"model": text, "messages": [*messages, assistant(text, reasoning_content=text, tool_calls=[call])]}
    )
    tab.page.get_by_text("Reasoning", exact=True).click()
    expect(tab.page.locator(".reasoning")).to_contain_text("<b>bold</b>")

    found = set(tab.page.locator("#transcript").evaluate(TAGS_AND_ATTRIBUTES))
    tags = "article details summary footer div span p a br pre code table thead tbody tr th td"
    attributes = "class dir open href title target rel aria-label aria-busy"
    assert found <= {*tags.split(), *("@" + name for name in attributes.split())}
    links = tab.page.locator("#transcript a").evaluate_all("(links) => links.map((a) => [a.href, a.rel])")
    assert links and all(href.startswith(remote.url) and "noreferrer" in rel for href, rel in links)
    assert tab.page.evaluate("window.ran") is None
    assert remote.connections == []


def test_the_policy_stops_what_the_page_might_let_through(browser, web_server, remote):
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{web_server.port}/")
    refused = page.evaluate(
        """async (url) => {
          const refused = [];
          addEventListener("securitypolicyviolation", (event) => refused.push(event.effectiveDirective));
          try { document.body.innerHTML = "<b>a</b>"; } catch {}
          new Image().src = url;
          await fetch(url).catch(() => {});
          for (let i = 0; i < 600 && refused.length < 3; ++i) await new Promise(requestAnimationFrame);
          return refused.sort();
        }""",
        remote.url,
    )
    page.close()
    assert refused == ["connect-src", "img-src", "require-trusted-types-for"]
    assert remote.connections == []


CASES = {
    "a < b && c > \"d\" 'e'": "<p>a &lt; b &amp;&amp; c &gt; \"d\" 'e'</p>",
    "&copy; &#65; &amp;lt; &notes; AT&T": "<p>© A &amp;lt; &amp;notes; AT&amp;T</p>",
    '`a<b> &amp; "c"` \\*d\\*': '<p><code>a&lt;b&gt; &amp;amp; "c"</code> *d*</p>',
    "**a *b*** ~~c~~\nd": "<p><strong>a <em>b</em></strong> <del>c</del><br>d</p>",
    "List<String> and <code>a < b</code>": "<p>List&lt;String&gt; and &lt;code&gt;a &lt; b&lt;/code&gt;</p>",
    r"\(a_1 * b_2 * c\)": r'<p><code class="formula">\(a_1 * b_2 * c\)</code></p>',
    r"a $$\{b\}$$ $1 $2": r'<p>a <code class="formula">$$\{b\}$$</code> $1 $2</p>',
    "## A\r\n\r\n---\r\n> b": "<h2>A</h2><hr><blockquote><p>b</p></blockquote>",
    "3. a\n   - b\n4. c": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
    "- [x] a\n- [ ] b": '<ul><li class="task done"><p>a</p></li><li class="task"><p>b</p></li></ul>',
    "| a | b |\n|-|-:|\n| `c\\|d` | e<br>f |": (
        '<div class="table"><table><thead><tr><th>a</th><th class="right">b</th></tr></thead>'
        '<tbody><tr><td><code>c|d</code></td><td class="right">e<br>f</td></tr></tbody></table></div>'
    ),
}


def test_markdown_becomes_these_elements(tab):
    tab.load([assistant(source) for source in CASES])
    made = tab.replies.locator("> .markdown").evaluate_all("(all) => all.map((node) => node.innerHTML)")
    assert [html.replace(' dir="auto"', "") for html in made] == list(CASES.values())

    url = "https://a.example/?b=1&c=2"
    tab.show(f"[one]({url}) <{url}> {url} [two][n] me@a.example\n\n[n]: {url}")
    links = tab.answer.get_by_role("link").evaluate_all("(links) => links.map((a) => [a.text, a.href])")
    assert links == [
        ["one", url],
        [url, url],
        [url, url],
        ["two", url],
        ["me@a.example", "mailto:me@a.example"],
    ]


def test_code_that_is_still_open_is_code(tab):
    tab.load([assistant("```sh\n# a\n\nb"), assistant("1. c\n   ```\n   # d")])
    assert tab.page.locator("article pre").all_text_contents() == ["# a\n\nb", "# d"]


def test_code_is_copied_as_it_was_written(tab):
    blocks = [
        "all:\n    cc a.c",
        "all:\n\tcc a.c",
        "if a < b && c:\n\n\t\t'&amp;'\t# d",
        "line\n" * 99 + "end",
    ]
    nested = "func a() {\n\treturn\n}"
    tab.show(
        "".join(f"```make\n{code}\n```\n" for code in blocks)
        + f"- a\n```\n{nested}\n```".replace("\n", "\n  ")
    )
    for i, code in enumerate([*blocks, nested]):
        tab.button("Copy code").nth(i).click()
        assert tab.clipboard() == code


@pytest.mark.parametrize("text", ["*a " * 40_000, ">" * 40_000], ids=["quadratic", "nested"])
def test_a_text_that_defeats_the_parser_is_shown_plain(tab, text):
    tab.show(text)
    assert tab.answer.locator(".literal").text_content() == text


def test_without_marked_the_page_works_and_says_so(tab):
    tab.page.route("**/marked.js", lambda route: route.fulfill(body="", content_type="text/javascript"))
    tab.reload()
    expect(tab.notices).to_contain_text("built without the library marked")
    tab.say("Hello")
    expect(tab.answer).to_have_text("Good **day** to you.")


AWKWARD = (
    "Title\n===\n\n1. a\n\n2. b\n\n\tmore\n\n10. c\n\ntext\n| a | b |\n|-|-|\n| 1 | 2 |\n\n"
    "````md\n```\n\n# no\n\n"
    "\ttab\n```\n````\n\n[n]: https://a.example\n\n- a\n\n  ```\n  b\n\n  ```\n- c\n\n\n\n> a\nb\n\n> c\n\n"
    "    one\n\n    two\n\n<div>\n\n*a*\n\n</div>\n\n***\n\n-\n\n"
    "| a |\n|-:|\n| 1 |\n| 2 |\n| 3 |\n4\n| 5 |\n\n"
    "7. a\n8. b\n   - c\n\n\n9. d\n10. e\n\n    f\n11. g\n* h\n * i\n* j\n\n* k\n* * *\n\nThe end."
)


@pytest.mark.parametrize(("line_end", "per_frame"), [("\n", 1), ("\r\n", 5)], ids=["LF", "CRLF"])
def test_streamed_text_looks_as_it_does_whole(tab, line_end, per_frame):
    work = play(tab.page, list(AWKWARD.replace("\n", line_end)), per_frame)
    assert work["streamed"] == work["whole"]
    assert work["mostParsed"] < len(AWKWARD)  # So it was cut on the way.


@pytest.mark.parametrize("shape", SHAPES)
def test_the_work_on_a_long_reply_does_not_grow_with_it(tab, shape):
    tokens = tokens_of(shape)
    size = len("".join(tokens))
    work = play(tab.page, tokens, 200)
    assert work["streamed"] == work["whole"]
    # To do it all in each of the 100 frames would be 50 times the text, and 50 times the elements.
    assert work["added"] < 1.5 * work["elements"]
    if shape in ("mixed", "one list", "one table"):
        assert work["parsed"] < 3 * size and work["mostParsed"] < size / 4
    elif shape == "one paragraph":  # In a block of code there is nothing to parse but its end.
        assert work["parsed"] <= 4096 * len(work["frames"]) + size


def test_a_long_reply_from_the_server_is_followed_until_the_reader_scrolls_away(tab):
    tab.load([user("Hello"), assistant("A line.\n\n" * 100)])
    tab.configure(ENDLESS, max_tokens=2000)
    tab.say("Fill the screen")
    expect(tab.figures).to_be_in_viewport()

    tab.configure(max_tokens=TOKENS)
    held = []
    tab.page.route("**/completions", lambda route: held.append(route))
    tab.begin("Go on")
    expect(tab.figures).to_be_in_viewport()
    tab.page.locator("#scroller").evaluate("(scroller) => scroller.scrollTo(0, 100)")
    expect(tab.button("Go to the end")).to_be_visible()
    held[0].continue_()
    expect(tab.figures).to_contain_text("Reached the token limit")
    assert tab.answer.locator("strong").count() == TOKENS // 8  # The script has seven tokens, and its end.
    assert tab.page.evaluate("scroller.scrollTop") == 100
    tab.button("Go to the end").click()
    expect(tab.figures).to_be_in_viewport()
