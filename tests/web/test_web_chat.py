"""Talking to a model in the chat page."""

import base64
import io
import json
import os
import random
import re
import subprocess
import sys

import pytest
from assistant import PHOTO, make_assistant
from chat_page import ENDLESS, GREETING, PHONE, PLAIN, THOUGHT, assistant, user
from PIL import Image
from playwright.sync_api import expect
from serving import Server, wait_until

COMPLETIONS = "**/v1/chat/completions"
REPLY = assistant(GREETING, reasoning_content=THOUGHT)


def test_a_reply_has_folded_reasoning_and_its_figures(tab, web_server):
    first = tab.say("Hello")
    assert set(first) == {"model", "messages", "stream", "stream_options"}  # Sampling is the model's own.
    expect(tab.answer.locator("strong")).to_have_text("day")
    expect(tab.page.get_by_text("They want")).to_have_count(0)
    tab.page.get_by_text("Reasoning", exact=True).click()
    expect(tab.page.locator(".reasoning em")).to_have_text("greeting")

    second = tab.say("And then?")
    assert second["messages"] == [user("Hello"), REPLY, user("And then?")]
    usage = web_server.json("/v1/chat/completions", {"messages": second["messages"]})["usage"]
    expect(tab.figures).to_contain_text(f"{usage['total_tokens']} of 500,000 in context")
    cached = int(re.search(r"(\d+) cached", tab.figures.inner_text())[1])
    assert len(PLAIN) < cached < usage["prompt_tokens"]
    assert all(request.url.startswith(f"http://127.0.0.1:{web_server.port}/") for request in tab.requests)


def test_stop_ends_the_request_and_keeps_what_came(tab, web_server):
    tab.configure(ENDLESS)
    tab.begin("Hello")
    expect(tab.figures).to_contain_text("tokens/s")
    expect(tab.answer).to_contain_text("to you.")
    tab.box.fill("typed meanwhile")
    tab.page.keyboard.press("Escape")
    expect(tab.figures).to_contain_text("Stopped")
    wait_until(lambda: web_server.metric("requests_running") == 0)
    expect(tab.box).to_have_value("typed meanwhile")
    assert GREETING in tab.export()["messages"][1]["content"]


def test_stop_before_the_first_token_gives_the_message_back(tab):
    tab.page.route(COMPLETIONS, lambda _: None)
    tab.begin("Hello")
    tab.box.fill("typed meanwhile")
    tab.button("Stop").click()
    expect(tab.box).to_have_value("Hello\n\ntyped meanwhile")
    expect(tab.questions).to_have_count(0)


def test_the_page_works_under_a_proxys_path(tab, web_server):
    root = f"http://127.0.0.1:{web_server.port}"

    def strip_path(route):
        url = route.request.url
        route.continue_(url=url.replace("/under/", "/")) if "/under/" in url else route.abort()

    tab.page.route("**/*", strip_path)
    tab.page.goto(f"{root}/under/")
    tab.say("Hello")
    expect(tab.answer.locator("strong")).to_have_text("day")
    tab.page.get_by_role("link", name="Status").click()
    expect(tab.page.locator("#clients")).to_contain_text(f"{root}/under/v1")
    expect(tab.page.locator("#figures")).to_contain_text("0 waiting")


def test_a_reply_goes_on_while_another_chat_is_shown(tab, web_server):
    tab.configure(ENDLESS)
    tab.begin("First")
    tab.button("New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.say("Second")
    expect(tab.answer).to_have_text("Good day to you.")
    tab.titles.get_by_text("First").click()
    tab.button("Stop").click()
    expect(tab.figures).to_contain_text("Stopped")


def test_retry_replaces_the_last_reply(tab):
    tab.load([user("Hello"), assistant("Old")])
    assert tab.posted_by(tab.button("Retry").click)["messages"] == [user("Hello")]
    tab.wait()
    assert tab.export()["messages"] == [user("Hello"), REPLY]


def test_an_edit_replaces_what_follows_and_can_be_cancelled_or_undone(tab):
    messages = [user("One"), assistant("1"), user("Two"), assistant("2"), user("Three"), assistant("3")]
    tab.load(messages)
    tab.box.fill("half a thought")
    tab.button("Edit").nth(1).click()
    expect(tab.box).to_have_value("Two")
    tab.box.press("Escape")
    expect(tab.box).to_have_value("half a thought")

    tab.button("Edit").nth(1).click()
    assert tab.say("Deux")["messages"] == [*messages[:2], user("Deux")]
    expect(tab.questions).to_have_text(["One", "Deux"])
    expect(tab.box).to_have_value("half a thought")
    tab.button("Undo").click()
    assert tab.export()["messages"] == messages


def test_settings_are_sent_and_may_last(tab):
    sampling = {"temperature": 0, "top_p": 0.9, "top_k": 5, "min_p": 0.05, "max_tokens": 5, "seed": 7}
    tab.configure({"presence_penalty": 0.5, "novelty": 1}, system="Be brief.", **sampling)
    body = tab.say("Hello")
    assert body.items() >= (sampling | {"presence_penalty": 0.5}).items()
    assert body["messages"][0] == {"role": "system", "content": "Be brief."}
    expect(tab.figures.locator("strong")).to_have_text(["Reached the token limit", "Ignored: novelty"])

    tab.button("Settings").click()
    tab.page.get_by_label("Other fields").fill('{"n": 2}')
    tab.button("Save").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text("'n' cannot be a setting")
    tab.page.get_by_label("Other fields").fill("")
    tab.page.get_by_label("Reasoning effort").select_option("none")
    tab.page.get_by_label("Use for new chats too").check()
    tab.button("Save").click()
    tab.page.goto(tab.page.url.partition("#")[0])
    body = tab.say("Again")
    assert body["messages"] == [{"role": "system", "content": "Be brief."}, user("Again")]
    assert (body["seed"], body["reasoning_effort"], body.get("presence_penalty")) == (7, "none", None)


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        (lambda route: route.abort(), "The server cannot be reached"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"), "answered 502"),
        (lambda route: route.fulfill(body=": keep-alive\n\n"), "The connection was lost"),
        (lambda route: route.fulfill(body='data: {"error": {"message": "<b>no</b>"}}\n\n'), "<b>no</b>."),
    ],
    ids=["down", "proxy", "cut", "event"],
)
def test_a_failure_is_told_in_words_and_costs_nothing(tab, fail, words):
    messages = [user("One"), assistant("1"), user("Two"), assistant("2")]
    tab.load(messages)
    tab.page.route(COMPLETIONS, fail)
    tab.say("A long\nmessage")
    expect(tab.problem).to_contain_text(words)
    expect(tab.box).to_have_value("A long\nmessage")
    tab.posted_by(tab.button("Retry").click)
    tab.wait()
    tab.reload()
    expect(tab.box).to_have_value("A long\nmessage")

    tab.button("Edit").first.click()
    tab.say("Edited")
    expect(tab.box).to_have_value("Edited")
    assert tab.export()["messages"] == messages
    tab.page.unroute(COMPLETIONS)
    assert tab.posted_by(tab.button("Send").click)["messages"] == [user("Edited")]
    expect(tab.problem).to_be_empty()


def test_a_server_that_stops_in_mid_reply_leaves_the_part_that_came(visit, talker):
    with Server(talker, "--shutdown-timeout", "0", "--threads", "1") as server:
        tab = visit(server)
        tab.configure(ENDLESS)
        tab.begin("Hello")
        expect(tab.answer).to_contain_text("to you.")
    expect(tab.problem).to_contain_text("The server is shutting down.")
    expect(tab.figures).to_contain_text("Cut short by an error")
    # These words read the same if the reply has outgrown the time for parsing its Markdown.
    expect(tab.answer).to_contain_text("to you.")


def test_a_full_context_offers_a_shorter_copy(visit, talker):
    turns = [message for i in range(4) for message in (user(f"Turn {i} " + "7" * 60), assistant("Yes"))]
    with Server(talker, "--context", "256") as server:
        tab = visit(server)
        tab.load(turns)
        tab.say("More")
        expect(tab.problem).to_contain_text("256")
        body = tab.posted_by(tab.button("Go on in a copy without the older half").click)
        assert body["messages"] == [*turns[4:], user("More")]
        expect(tab.answer).to_have_text("Good day to you.")
        tab.titles.get_by_text("Turn 0").click()
        expect(tab.questions).to_have_count(4)


def test_the_key_is_asked_for_and_kept_only_as_long_as_wanted(visit, talker):
    with Server(talker, "--api-key", "sesame") as server:
        tab = visit(server, ready=False)
        field, dialog = tab.page.get_by_label("API key"), tab.page.get_by_role("dialog")
        for key, words in [("wrong", "refused that key"), ("sésame", "only ASCII")]:
            field.fill(key)
            field.press("Enter")
            expect(dialog).to_contain_text(words)
        field.press("Escape")
        tab.box.fill("Hello")
        tab.box.press("Enter")
        field.fill(" sesame ")
        field.press("Enter")
        expect(tab.answer).to_have_text("Good day to you.")
        expect(tab.notices).to_be_empty()
        tab.reload()

        other = visit(beside=tab, ready=False)
        other.page.get_by_label("API key").fill("sesame")
        other.page.get_by_label("Remember it").check()
        other.button("Connect").click()
        other.wait_for_models()
        third = visit(beside=tab)
        third.page.get_by_role("link", name="Status").click()
        expect(third.page.locator("#clients")).to_contain_text("Bearer KEY")
        assert "sesame" not in third.page.content() + json.dumps(third.store("getAll"))
        third.button("Forget the key in this browser").click()
        expect(third.button("Enter the key")).to_be_visible()
        assert third.page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_a_model_is_chosen_and_its_loading_shown(tab):
    models = [{"id": "large", "status": "unloaded"}, {"id": "talker", "status": "loaded"}]
    tab.page.route("**/v1/models", lambda route: route.fulfill(json={"data": models}))
    held = []
    tab.page.route(COMPLETIONS, lambda route: held.append(route))
    tab.reload()
    choice = tab.page.get_by_label("Model", exact=True)
    expect(choice).to_have_value("talker")
    choice.select_option(label="large (unloaded)")
    assert tab.begin("Hello")["model"] == "large"
    expect(tab.figures).to_have_text("Loading large…")
    models[0]["status"] = "loading"
    expect(choice).to_contain_text("large (loading)")

    models[0] |= {"status": "loaded", "max_model_len": 4096}
    usage = {"prompt_tokens": 9, "completion_tokens": 1}
    chunk = {
        "model": "large",
        "choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}],
        "usage": usage,
    }
    held[0].fulfill(body=f"data: {json.dumps(chunk)}\r\n\r\ndata: [DONE]\r\n\r\n")
    expect(tab.figures).to_contain_text(re.compile("^large.*10 of 4,096 in context"))
    expect(choice.locator("option")).to_have_text(["large", "talker"])


def hand_over(tab, event, data, name, kind):
    """Pastes or drops a file."""
    tab.box.evaluate(
        """(box, [type, data, name, kind]) => {
          const files = new DataTransfer();
          const bytes = Uint8Array.from(atob(data), (byte) => byte.charCodeAt());
          files.items.add(new File([bytes], name, { type: kind }));
          const options = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
          box.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
        }""",
        [event, base64.b64encode(data).decode(), name, kind],
    )


def test_images_are_pasted_and_dropped(visit, tmp_path):
    # Large, and stored on its side as a phone does.
    large, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.frombytes("L", (3000, 1500), random.Random(0).randbytes(3000 * 1500)).save(
        large, "JPEG", quality=95, exif=exif
    )
    with Server(make_assistant(tmp_path / "assistant")) as server:
        tab = visit(server)
        tab.configure(max_tokens=2)
        hand_over(tab, "paste", PHOTO.read_bytes(), "image.png", "image/png")
        hand_over(tab, "drop", b"words", "notes.txt", "text/plain")
        hand_over(tab, "drop", large.getvalue(), "large.jpg", "image/jpeg")
        tab.page.set_input_files("#image-file", PHOTO)
        tab.button("Remove image 3").click()
        expect(tab.notices).to_contain_text("notes.txt was not added: it is not an image")
        small, scaled, text = tab.say("Which?")["messages"][0]["content"]
        assert server.metric("encoded_images_total") == 2
    assert (
        small["image_url"]["url"] == "data:image/png;base64," + base64.b64encode(PHOTO.read_bytes()).decode()
    )
    assert Image.open(io.BytesIO(base64.b64decode(scaled["image_url"]["url"].split(",")[1]))).size == (
        1280,
        2560,
    )
    assert text == {"type": "text", "text": "Which?"}
    expect(tab.page.locator("article img")).to_have_count(2)


def test_an_image_that_the_model_refuses_comes_back(tab):
    tab.page.set_input_files("#image-file", PHOTO)
    tab.say("What is it?")
    expect(tab.problem).to_contain_text("This model cannot take images")
    tab.button("Remove image 1").click()
    assert tab.posted_by(tab.button("Send").click)["messages"] == [user("What is it?")]


def press_on(tab, name, key="Enter"):
    """Tabs to the control of this name, which must then be visible."""
    label = "(document.activeElement.ariaLabel ?? document.activeElement.textContent).trim()"
    for _ in range(40):
        if tab.page.evaluate(label) == name:
            assert tab.page.evaluate("document.activeElement.checkVisibility({checkOpacity: true})")
            return tab.page.keyboard.press(key)
        tab.page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {name}")


@pytest.mark.parametrize("width", [1200, 400])
def test_the_keyboard_alone_does_everything(visit, width):
    tab = visit(viewport={"width": width, "height": 800})
    keys = tab.page.keyboard
    keys.type("One")
    keys.press("Shift+Enter")
    keys.type("two")
    assert tab.posted_by(lambda: keys.press("Enter"))["messages"] == [user("One\ntwo")]
    tab.wait()
    keys.press("ArrowUp")
    keys.type("!")
    assert tab.posted_by(lambda: keys.press("Enter"))["messages"] == [user("One\ntwo!")]
    tab.wait()
    press_on(tab, "Copy the reply")
    assert tab.clipboard() == GREETING
    press_on(tab, "Reasoning")
    expect(tab.page.locator(".reasoning em")).to_be_visible()
    press_on(tab, "Settings")
    keys.type("Be brief.")
    press_on(tab, "Save")
    assert tab.posted_by(lambda: press_on(tab, "Retry"))["messages"][0]["content"] == "Be brief."
    tab.wait()
    expect(tab.box).to_be_focused()

    def in_the_list(name):
        if width < 760:
            press_on(tab, "Chats")
        press_on(tab, name)

    in_the_list("Delete One two!")
    expect(tab.replies).to_have_count(0)
    expect(tab.button("Undo")).to_be_focused()
    keys.press("Enter")
    expect(tab.replies).to_have_count(1)
    in_the_list("Status")
    expect(tab.page.get_by_role("heading", name="Status")).to_be_focused()
    in_the_list("New chat")
    expect(tab.box).to_be_focused()


def test_a_phone_on_the_local_network(visit, talker, web_server):
    refused = visit(web_server, host="gpu.internal", ready=False, **PHONE)
    expect(refused.page.get_by_text("--allow-host NAME")).to_be_visible()
    with Server(talker, "--allow-host", "gpu.internal") as server:
        tab = visit(server, host="gpu.internal", **PHONE)
        assert not tab.page.evaluate("isSecureContext")
        wide = "w" * 200
        tab.load([user(wide), assistant(f"{wide}\n\n```\n{wide}\n```\n\n| {wide} |\n|-|\n| a |")])
        assert tab.page.evaluate("[document.body, scroller].map((part) => part.scrollWidth)") == [360, 360]
        tab.button("Copy code").tap()
        tab.box.press("Control+V" if "Linux" in tab.page.evaluate("navigator.platform") else "Meta+V")
        tab.box.press("Enter")  # A touch keyboard has no other key for a new line.
        assert tab.posted_by(tab.button("Send").tap)["messages"][-1] == user(wide + "\n")
        expect(tab.answer).to_have_text("Good day to you.")


def test_the_status_view_follows_the_server_and_its_settings_work(visit, talker, tmp_path):
    with Server(talker, "--name", 'it\'s "mine"', "--threads", "1", "--max-running", "1") as server:
        tab = visit(server)
        tab.page.get_by_role("link", name="Status").click()
        figures = tab.page.locator("#figures")
        expect(figures).to_contain_text("0 running0 waiting")
        expect(tab.page.locator("#model-rows td")).to_have_text(['it\'s "mine"', "500,000 tokens", "loaded"])
        meter = tab.page.get_by_role("progressbar", name="Cache memory")
        assert float(meter.get_attribute("max")) == server.metric("cache_capacity_bytes")

        for client, command in [("curl", ["sh", "-c"]), ("Python", [sys.executable, "-c"])]:
            code = tab.page.locator("#clients details", has=tab.page.get_by_text(client, exact=True))
            direct = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
            run = subprocess.run(
                [*command, code.locator("code").text_content()], capture_output=True, env=direct
            )
            assert GREETING.encode() in run.stdout, run.stderr

        endless = {"prompt": "a", "max_tokens": None, "ignore_eos": True}
        connections = [server.begin("/v1/completions", endless) for _ in range(2)]
        expect(figures).to_contain_text("1 running1 waiting")
        expect(figures).to_contain_text(re.compile(r"Generating[1-9][\d,]* tokens/s"))
        for connection in connections:
            connection.close()
    expect(tab.page.locator("#status-problem")).to_contain_text("The server cannot be reached")
