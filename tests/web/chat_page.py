"""Drives the chat page as a user would, by the names that it gives its controls."""

import json

from playwright.sync_api import expect
from scripted import TEMPLATE, write_scripted_model

PLAIN = ["<think>", "They want", " a *greeting*.", "</think>", "Good", " **day**", " to you."]
GREETING, THOUGHT = "Good **day** to you.", "They want a *greeting*."
ENDLESS = {"ignore_eos": True, "reasoning_effort": "none"}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def write_model(folder, replies, **config):
    """It answers a message that is a key of `replies` with those pieces, and any other with PLAIN."""
    cues = "{%- if messages[-1].content in " + json.dumps(list(replies)) + " -%}"
    cues += "{{- '<cue ' + messages[-1].content + '>' -}}{%- endif -%}"
    scripts = [PLAIN, *([f"<cue {name}>", *pieces] for name, pieces in replies.items())]
    return write_scripted_model(folder, scripts, TEMPLATE + cues, **config)


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **members):
    return {"role": "assistant", "content": content, **members}


class ChatPage:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.questions = page.locator("article.user > p")
        self.replies = page.get_by_role("article", name="Reply", exact=True)
        self.answer = self.replies.last.locator("> .markdown")
        self.figures = self.replies.last.locator(".figures")
        self.problem = page.locator("#problems")
        self.notices = page.locator("#notices")
        self.titles = page.locator("#chat-list a")
        self.requests = []
        page.on("request", lambda request: self.requests.append(request))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def wait_for_models(self):
        expect(self.page.get_by_label("Model", exact=True)).to_be_enabled()

    def reload(self):
        self.page.reload()
        self.wait_for_models()

    def begin(self, text):
        """Returns the body of the request."""
        self.box.fill(text)
        return self.posted_by(lambda: self.box.press("Control+Enter"))

    def posted_by(self, action):
        # Playwright cannot see a body that is a blob, so the page's own fetch reports it.
        with self.page.expect_request("**/v1/chat/completions"):
            action()
        return json.loads(self.page.evaluate("lastBody.text()"))

    def wait(self):
        expect(self.button("Send")).to_be_visible()

    def say(self, text):
        body = self.begin(text)
        self.wait()
        return body

    def configure(self, others=None, **fields):
        self.button("Settings").click()
        for name, value in (fields | ({"others": json.dumps(others)} if others is not None else {})).items():
            self.page.locator(f"#settings [name={name}]").fill(str(value))
        self.button("Save").click()

    def offer(self, content, name="chat.json"):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.page.set_input_files("#import-file", {"name": name, "mimeType": "text/plain", "buffer": data})

    def load(self, content):
        before = self.page.url
        self.offer(content)
        expect(self.page).not_to_have_url(before)
        address = "#" + self.page.url.partition("#")[2]
        expect(self.page.locator("#chat-list [aria-current=page]")).to_have_attribute("href", address)

    def show(self, markdown):
        self.load([user("Hello"), assistant(markdown)])

    def export(self):
        with self.page.expect_download() as download:
            self.page.locator("#export").click()
        return json.loads(download.value.path().read_bytes())

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def store(self, method, argument=None):
        """Calls a method of the page's object store, behind its back."""
        return self.page.evaluate(
            """async ([method, argument]) => {
              const outcome = (of) => new Promise((done) => (of.onsuccess = () => done(of.result)));
              const database = await outcome(indexedDB.open("ingot"));
              const chats = database.transaction("chats", "readwrite").objectStore("chats");
              return outcome(chats[method](argument));
            }""",
            [method, argument],
        )
