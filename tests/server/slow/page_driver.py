"""The chat page in Chromium, from a real server. A test may script the replies, piece by piece."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.running import serving
from tests.tiny_models import write_tiny_model

OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
           "--disable-component-update", "--disable-sync"]  # fmt: skip

# Playwright's routing sends a body whole, so a reply that stays open is made inside the page.
SCRIPTED = """
const realFetch = fetch;
window.requests = [];
window.fetch = async (path, options) => {
  if (!path.endsWith("completions")) return realFetch(path, options);
  const body = new ReadableStream({ start: (controller) => (window.stream = controller) });
  const own = stream;
  options.signal.onabort = () => own.error(options.signal.reason);
  requests.push(JSON.parse(options.body));
  return new Response(body);
};
window.push = (text) => {
  // In pieces that cut through lines and characters.
  const bytes = new TextEncoder().encode(text);
  for (let start = 0; start < bytes.length; start += 7) stream.enqueue(bytes.slice(start, start + 7));
};
"""


class Tab:
    def __init__(self, page):
        self.page = page
        self.prompt = page.get_by_role("textbox", name="Message", exact=True)
        self.questions = page.locator(".bubble")
        self.answers = page.locator(".assistant > .prose")
        self.chats = page.locator("#chats a")
        self.notices = page.locator("#notices")
        self.figures = page.locator(".figures").last

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def ask(self, text):
        self.prompt.fill(text)
        self.button("Send").click()

    def request(self):
        """The body of the next scripted request."""
        return self.page.wait_for_function("() => requests.shift()").json_value()

    def push(self, chunk):
        self.page.evaluate("(text) => push(text)", f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n")

    def say(self, content=None, **delta):
        self.push({"choices": [{"delta": {"content": content, **delta}}]})

    def finish(self, content=None):
        timings = {"prompt_n": 9, "cache_n": 0, "predicted_n": 12, "predicted_per_second": 34.56}
        self.push({"choices": [{"delta": {"content": content}, "finish_reason": "stop"}], "timings": timings})
        self.page.evaluate("() => { push('data: [DONE]\\n\\n'); stream.close() }")
        expect(self.button("Send")).to_be_visible()

    def exchange(self, question, answer):
        self.ask(question)
        request = self.request()
        self.finish(answer)
        return request

    def stored(self):
        return self.page.evaluate("() => ({ ...localStorage })")

    def store(self, entries):
        self.page.evaluate("(entries) => { Object.assign(localStorage, entries) }", entries)
        self.page.reload()

    def export(self):
        with self.page.expect_download() as download:
            self.button("Export").first.click()
        return json.loads(download.value.path().read_text(encoding="utf-8"))

    def import_(self, text):
        with self.page.expect_file_chooser() as chooser:
            self.button("Import").click()
        chooser.value.set_files({"name": "in.json", "mimeType": "application/json", "buffer": text.encode()})


# While Playwright runs, it holds the thread's event loop, which other modules' tests may need.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "these tests need chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture(scope="session")
def page_server(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "tiny.gguf"
    write_tiny_model(path)
    with serving(str(path), "--grammar", 'root ::= "Hello, **plateau** ⛰"') as server:
        yield server


@pytest.fixture
def visit(browser, page_server):
    """Opens tabs of one browser profile. A script error or a breach of the page's policy fails the test."""
    contexts, faults = [], []

    def open_tab(url=page_server.url, *, scripted=True, before="", **device):
        if not contexts:
            contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **device))
        page = contexts[0].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.add_init_script((SCRIPTED if scripted else "") + before)
        page.goto(url)
        return Tab(page)

    yield open_tab
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def tab(visit):
    return visit()
