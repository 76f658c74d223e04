"""Talking to a model through the page."""

import re

import pytest
from playwright.sync_api import expect

from tests.server.running import serving
from tests.tiny_models import tiny_encoder, tiny_model, write_gguf, write_tiny_model

pytest_plugins = ["tests.server.slow.page_driver"]

LONG = "A line.\n\n" * 60
BELOW = "(node) => node.scrollHeight - node.scrollTop - node.clientHeight"


def test_a_real_reply_streams_with_its_speed_and_outlasts_a_reload(visit):
    tab = visit(scripted=False)
    tab.prompt.press_sequentially("hi")
    tab.prompt.press("Enter")
    expect(tab.page.get_by_role("status")).to_have_text("Hello, plateau ⛰")
    tab.page.reload()
    expect(tab.answers.locator("strong")).to_have_text("plateau")
    expect(tab.figures).to_have_text(re.compile(r"\d+ tokens · [\d.]+ tokens/s · tiny.gguf"))
    expect(tab.page.get_by_label("Model")).to_be_hidden()


def test_settings_reach_the_server_and_pass_to_new_chats(visit):
    tab = visit(scripted=False)
    tab.button("Settings").click()
    expect(tab.page.get_by_label("Top-k")).to_have_attribute("placeholder", "40")
    expect(tab.page.get_by_label("Seed")).to_have_attribute("placeholder", "random")
    tab.page.get_by_label("System prompt").fill("Be brief.")
    sampling = {"temperature": 0, "top_p": 0.5, "top_k": 3, "min_p": 0.1, "repeat_penalty": 1.1, "seed": 7}
    for name, value in (sampling | {"max_tokens": 2}).items():
        tab.page.locator(f"[name={name}]").fill(str(value))
    tab.button("Done").click()
    expect(tab.chats).to_have_count(1)
    tab.button("New chat").click()
    with tab.page.expect_request("**/completions") as sent:
        tab.ask("hi")
    assert sampling.items() <= sent.value.post_data_json.items()
    assert sent.value.post_data_json["messages"][0] == {"role": "system", "content": "Be brief."}
    expect(tab.figures).to_contain_text("Reached the token limit · 2 tokens")


def test_a_key_is_asked_for_and_only_chat_models_are_offered(visit, tmp_path):
    first, second, encoder = (tmp_path / f"{name}.gguf" for name in ["first", "second", "encoder"])
    write_tiny_model(first)
    write_tiny_model(second)
    write_gguf(encoder, *tiny_encoder())
    flags = ["-m", str(encoder), "-m", str(second), "--api-key", "sesame", "--grammar", 'root ::= "ok"']
    with serving(str(first), *flags) as server:
        tab = visit(server.url, scripted=False)
        tab.page.get_by_label("API key").fill("wrong")
        tab.button("Connect").click()
        expect(tab.page.get_by_text("refused that key")).to_be_visible()
        tab.page.get_by_label("API key").fill("sesame")
        tab.page.keyboard.press("Enter")
        expect(tab.page.get_by_role("option")).to_have_text(["first.gguf", "second.gguf"])
        tab.page.reload()
        tab.page.get_by_label("Model").select_option("second.gguf")
        tab.ask("hi")
        expect(tab.figures).to_contain_text("second")
        expect(tab.answers).to_have_text("ok")
        assert "sesame" not in str(tab.stored())


def test_the_page_works_under_a_prefix(visit, page_server):
    tab = visit("about:blank", scripted=False)
    asked = []

    def proxy(route):
        asked.append(route.request.url)
        route.fulfill(response=route.fetch(url=route.request.url.replace("/llm/", "/")))

    tab.page.route("**/*", proxy)
    tab.page.goto(f"{page_server.url}/llm/")
    tab.ask("hi")
    expect(tab.answers).to_have_text("Hello, plateau ⛰")
    assert all(url.startswith(f"{page_server.url}/llm/") for url in asked)


def test_reasoning_is_folded_and_is_not_sent_back(tab):
    tab.ask("why?")
    tab.request()
    tab.say(reasoning_content="Let me see")
    expect(tab.page.get_by_text("Let me see")).to_be_attached()
    expect(tab.page.get_by_text("Let me see")).to_be_hidden()
    tab.page.get_by_text("Thinking…").click()
    tab.finish("Because.")
    expect(tab.page.get_by_text("Let me see")).to_be_visible()
    assert tab.exchange("and?", "So.")["messages"][1] == {"role": "assistant", "content": "Because."}


@pytest.mark.parametrize("how", ["button", "escape"])
def test_stop_keeps_the_text_and_regenerate_replaces_it(tab, how):
    tab.ask("go")
    first = tab.request()
    tab.say("Half a")
    expect(tab.answers).to_have_text("Half a")
    tab.button("Stop").click() if how == "button" else tab.page.keyboard.press("Escape")
    expect(tab.figures).to_have_text("Stopped")
    expect(tab.answers).to_have_text("Half a")
    tab.button("Regenerate").click()
    assert tab.request() == first
    tab.finish("Whole.")
    expect(tab.answers).to_have_text(["Whole."])


def test_a_regeneration_that_fails_keeps_the_old_reply(visit):
    tab = visit(scripted=False)
    tab.ask("hi")
    expect(tab.button("Regenerate")).to_be_visible()
    busy = {"status": 429, "headers": {"Retry-After": "3"}, "json": {"error": {"message": "Too busy"}}}
    tab.page.route("**/completions", lambda route: route.fulfill(**busy))
    tab.button("Regenerate").click()
    expect(tab.notices).to_contain_text("Too busy (try again in 3 s)")
    expect(tab.answers).to_have_text(["Hello, plateau ⛰"])


def test_errors_in_a_stream_are_shown_and_the_chat_goes_on(tab):
    tab.ask("one")
    tab.request()
    tab.push({"error": {"message": "Out of memory"}})
    expect(tab.page.locator(".assistant .error")).to_have_text("Out of memory")
    tab.ask("two")
    assert tab.request()["messages"] == [{"role": "user", "content": "one\n\ntwo"}]
    tab.say("Cut")
    tab.page.evaluate("() => stream.close()")
    expect(tab.page.locator(".assistant .error").last).to_contain_text("connection broke")
    expect(tab.answers.last).to_have_text("Cut")


def test_editing_replaces_the_last_turn_and_branches_from_an_earlier_one(tab):
    tab.exchange("one", "1")
    tab.exchange("two", "2")
    for index, text, sent in [(1, "three", ["one", "1", "three"]), (0, "zero", ["zero"])]:
        tab.button("Edit message").nth(index).click()
        tab.page.get_by_label("Edited message").fill(text)
        tab.page.keyboard.press("Enter")
        assert [message["content"] for message in tab.request()["messages"]] == sent
        tab.finish("new")
    expect(tab.chats).to_have_text(["one (edited)", "one"])
    tab.chats.last.click()
    expect(tab.questions).to_have_text(["one", "three"])


def test_enter_neither_sends_a_composition_nor_with_shift(tab):
    tab.prompt.fill("にほん")
    tab.prompt.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    tab.prompt.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    tab.prompt.press("Shift+Enter")
    tab.prompt.press("x")
    tab.prompt.press("Enter")
    assert tab.request()["messages"] == [{"role": "user", "content": "にほん\nx"}]


def test_scrolling_follows_only_from_the_bottom(tab):
    scroller = tab.page.locator("#scroller")
    tab.ask("go")
    tab.request()
    tab.say(LONG + "first")
    expect(tab.page.get_by_text("first")).to_be_in_viewport()
    scroller.evaluate("(node) => { node.scrollTop = 100 }")
    expect(tab.button("Go to the end")).to_be_visible()
    tab.say(LONG + "second")
    expect(tab.page.get_by_text("second")).to_be_attached()
    assert scroller.evaluate("(node) => node.scrollTop") == 100
    tab.button("Go to the end").click()
    tab.finish(LONG)
    assert scroller.evaluate(BELOW) < 2


def test_a_reply_goes_on_while_another_chat_is_open(tab):
    tab.ask("slow")
    tab.request()
    tab.prompt.fill("a draft")
    tab.button("New chat").click()
    expect(tab.prompt).to_have_value("")
    tab.finish("Done.")
    expect(tab.answers).to_have_count(0)
    tab.chats.click()
    expect(tab.answers).to_have_text("Done.")
    expect(tab.prompt).to_have_value("a draft")


def test_the_theme_follows_the_system_until_it_is_switched(visit):
    tab = visit(color_scheme="dark")
    body = tab.page.locator("body")
    expect(body).to_have_css("background-color", "rgb(20, 24, 36)")
    tab.button("Switch light and dark").click()
    tab.page.reload()
    expect(body).to_have_css("background-color", "rgb(251, 247, 239)")


def test_a_phone_has_a_drawer_and_nothing_wider_than_its_screen(visit):
    tab = visit(viewport={"width": 320, "height": 568}, is_mobile=True, has_touch=True)
    tab.prompt.press("Enter")
    expect(tab.prompt).to_have_value("\n")
    wide = "w" * 200
    tab.exchange(wide, f"{wide}\n\n```\n{wide}\n```\n\n|{wide}|\n|-|")
    for selector in ["html", "main", "#scroller"]:
        assert tab.page.locator(selector).evaluate("(node) => node.scrollWidth") == 320
    expect(tab.chats).to_be_hidden()
    tab.button("Chats").tap()
    tab.button("New chat").tap()
    expect(tab.chats).to_be_hidden()
    expect(tab.questions).to_have_count(0)


def test_a_phone_cuts_off_neither_the_figures_nor_the_settings_buttons(visit):
    tab = visit(viewport={"width": 320, "height": 568}, is_mobile=True, has_touch=True)
    tab.exchange("hi", "Hello.")
    assert tab.figures.evaluate("(node) => node.scrollWidth - node.clientWidth") == 0
    tab.button("Settings").tap()
    expect(tab.button("Done")).to_be_in_viewport(ratio=1)


def test_every_control_has_a_name_and_the_keyboard_reaches_it(tab):
    tab.exchange("one", "```\ncode\n```")
    assert not re.search(r"- (button|textbox|link)(:|$)", tab.page.locator("body").aria_snapshot(), re.M)
    reached = set()
    for _ in range(25):
        tab.page.keyboard.press("Tab")
        reached.add(tab.page.evaluate("() => document.activeElement.ariaLabel"))
    assert {"Delete one", "Settings", "Edit message", "Copy code", "Regenerate", "Message"} <= reached


def test_a_real_model_s_reasoning_is_folded(visit, tmp_path):
    metadata, tensors = tiny_model()
    metadata["tokenizer.chat_template"] += "{% if add_generation_prompt %}<think>{% endif %}"
    model = write_gguf(tmp_path / "thinker.gguf", metadata, tensors)
    with serving(model, "--logit-bias", "262+100", "-n", 3) as server:
        tab = visit(server.url, scripted=False)
        tab.ask("why?")
        expect(tab.figures).to_contain_text("Reached the token limit")
        expect(tab.page.get_by_text("aaa")).to_be_hidden()
        tab.page.get_by_text("Reasoning").click()
        expect(tab.page.get_by_text("aaa")).to_be_visible()
        expect(tab.answers).to_be_empty()


def test_a_full_server_s_refusal_is_shown_and_stop_frees_a_place(visit, tmp_path):
    model = write_tiny_model(tmp_path / "tiny.gguf", context=200_000)
    with serving(model, "-np", 1, "--max-queue", 0, "--logit-bias", "262+100") as server:
        first, second = visit(server.url, scripted=False), visit(server.url, scripted=False)
        first.ask("go on")
        server.wait_for("llamacpp:requests_processing", 1)
        second.ask("me too")
        expect(second.page.locator(".assistant .error")).to_have_text(re.compile(r"busy.*try again in \d+ s"))
        first.button("Stop").click()
        server.wait_for("llamacpp:requests_processing", 0)
        second.button("Regenerate").click()
        expect(second.answers).to_contain_text("aaa")


def test_an_open_page_follows_a_restart_with_other_models(visit, tmp_path):
    old, new, other = (write_tiny_model(tmp_path / f"{name}.gguf") for name in ["old", "new", "other"])
    with serving(old, "-n", 2) as server:
        tab = visit(server.url, scripted=False)
        expect(tab.page.locator("#only-model")).to_have_text("old.gguf")
    with serving(new, other, "-n", 2, "--port", server.http.base_url.port):
        tab.ask("hi")
        expect(tab.figures).to_contain_text("new.gguf")
        expect(tab.page.get_by_role("option")).to_have_text(["new.gguf", "other.gguf"])
