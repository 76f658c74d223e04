"""What a reply's Markdown becomes, and what hostile text does not."""

import json
from pathlib import Path

from playwright.sync_api import expect

pytest_plugins = ["tests.server.slow.page_driver"]

VERSION_1 = Path(__file__).with_name("chats-version-1.json")
RENDER = """async ([pieces, unfinished]) => {
  const { Markdown } = await import("./page/markdown.js");
  const view = new Markdown();
  let text = "";
  for (const piece of pieces) view.show((text += piece), true);
  view.show(text, unfinished);
  for (const bar of view.node.querySelectorAll(".code-bar")) bar.remove();
  return view.node.innerHTML.replace(/ (dir|target|rel|tabindex)="[^"]*"/g, "");
}"""


def code(inside):
    return f'<div class="code"><pre><code>{inside}</code></pre></div>'


FINISHED = {
    "One\n===\na\n== b": "<h3>One</h3><p>a<br>== b</p>",
    "# One\n## Two ##\n#tag": "<h3>One</h3><h4>Two</h4><p>#tag</p>",
    "a\r\nb\r\n\r\n- - -\r\nc": "<p>a<br>b</p><hr><p>c</p>",
    "*a **b** c* ~~d~~ __e__": "<p><em>a <strong>b</strong> c</em> <del>d</del> <strong>e</strong></p>",
    "***a*** *b**c**d*": "<p><em><strong>a</strong></em> <em>b<strong>c</strong>d</em></p>",
    "**Note:** 这是**“重点”**吧": "<p><strong>Note:</strong> 这是<strong>“重点”</strong>吧</p>",
    r"snake_case_name 2*3*4 a * b \(x\) **no": r"<p>snake_case_name 2*3*4 a * b \(x\) **no</p>",
    r"`` a`*b* `` \*c\* `d": "<p><code>a`*b*</code> *c* `d</p>",
    "[*a*](https://a.test/b_(c)) x[0]": '<p><a href="https://a.test/b_(c)"><em>a</em></a> x[0]</p>',
    "(see https://a.test/b_c_).": '<p>(see <a href="https://a.test/b_c">https://a.test/b_c</a>_).</p>',
    "![cat](http://a.test/c.png)": '<p><a href="http://a.test/c.png">cat</a></p>',
    "[a](javascript:b()) [c](//d)": "<p><span>a</span> <span>c</span></p>",
    "> a\n> > b\n\nc": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><p>c</p>",
    "3. a\n  - b\n\t\t- c\n\n4. d\n\ne": '<ol start="3"><li><p>a</p><ul><li><p>b</p><ul><li><p>c</p></li>'
    "</ul></li></ul></li><li><p>d</p></li></ol><p>e</p>",
    "- [x] a": '<ul><li class="task"><input type="checkbox" disabled="" checked=""><p>a</p></li></ul>',
    "- a\n  ```\n  b\n\n  \t- c\n  ```": "<ul><li><p>a</p>" + code("b\n\n\t- c") + "</li></ul>",
    "````\n```\n<b>\n```\n````": code("```\n&lt;b&gt;\n```"),
    "```py\nif f('#'): 1 # c\n```": code(
        '<span class="keyword">if</span> <span class="call">f</span>(<span class="string">\'#\'</span>): '
        '<span class="number">1</span> <span class="comment"># c</span>'
    ),
    "t\n| a | b |\n|---|--:|\n| c\\|d | `e` |": '<p>t</p><div class="table"><table><thead><tr><th>a</th>'
    '<th class="right">b</th></tr></thead><tbody><tr><td>c|d</td><td class="right"><code>e</code></td></tr>'
    "</tbody></table></div>",
}
UNFINISHED = {
    "a **b": "<p>a <strong>b</strong></p>",
    "a **b*": "<p>a <strong>b</strong></p>",
    "a `b": "<p>a <code>b</code></p>",
    "[a](https://a.te": "<p><span>a</span></p>",
    "```\na\n``": code("a"),
    "**a\n\nb": "<p>**a</p><p>b</p>",
}
HOSTILE = (
    '<img src=x onerror="window.ran=1"><script>window.ran=1</script><svg onload="window.ran=1">'
    "</textarea><iframe src=/health></iframe> [a](javascript:window.ran=1) [b](JaVaScRiPt:window.ran=1) "
    '[c](data:text/html,x) ![d](/health) [e](mailto:"onfocus="window.ran=1) <javascript:window.ran=1>'
)


def test_each_construct(tab):
    for cases, unfinished in [(FINISHED, False), (UNFINISHED, True)]:
        assert {text: tab.page.evaluate(RENDER, [[text], unfinished]) for text in cases} == cases


def test_streaming_by_characters_ends_as_the_whole_text_does(tab):
    for gap in ["\n", "\n\n"]:
        text = gap.join([*FINISHED, *reversed(FINISHED)])
        assert tab.page.evaluate(RENDER, [list(text), False]) == tab.page.evaluate(RENDER, [[text], False])


def test_runaway_text_is_shown_to_its_end(tab):
    units = [
        "*a ",
        "a* ",
        "[",
        "[a](",
        "`a``",
        "> ",
        "- ",
        " ",
        "|",
        "#",
        "http://",
        "<http:",
        "_",
        "\\",
        "a",
    ]
    for unit in units:
        for opening in ["", "```css\n", "```js\n"]:
            assert "END" in tab.page.evaluate(RENDER, [[f"{opening}{unit * 20_000} END"], False])


def test_streaming_keeps_a_selection_and_code_is_copied_exactly(tab):
    tab.ask("go")
    tab.request()
    tab.say("Chosen words")
    tab.page.get_by_text("Chosen words").evaluate(
        "({ firstChild: text }) => getSelection().setBaseAndExtent(text, 0, text, 6)"
    )
    tab.finish(" and more\n\n```sh\n\techo '<é>'  \n```\n\nOne\n\nTwo")
    assert tab.page.evaluate("() => `${getSelection()}`") == "Chosen"
    tab.button("Copy code").click()
    expect(tab.page.get_by_role("status")).to_have_text("Copied")
    assert tab.page.evaluate("() => navigator.clipboard.readText()") == "\techo '<é>'  "


def test_copying_works_on_plain_http(visit):
    tab = visit(before="window.real = navigator.clipboard; delete Navigator.prototype.clipboard;")
    tab.exchange("go", "**a**")
    tab.button("Copy reply").click()
    assert tab.page.evaluate("() => real.readText()") == "**a**"


def test_hostile_text_stays_text_even_without_the_content_policy(visit):
    tab = visit(bypass_csp=True)

    def assert_inert():
        assert tab.page.evaluate("() => window.ran") is None
        expect(tab.page.locator("body :is(script, iframe, [onerror], [onload], [onfocus])")).to_have_count(0)
        expect(tab.page.locator("main img, main a:not([href^='mailto:'])")).to_have_count(0)

    tab.ask(HOSTILE)
    tab.request()
    tab.say(reasoning_content=HOSTILE)
    tab.say(f"{HOSTILE}\n# {HOSTILE}\n|{HOSTILE}|\n|-|\n```{HOSTILE}\n```\n```html\n{HOSTILE}")
    tab.push({"error": {"message": HOSTILE}})
    expect(tab.page.locator(".assistant .error")).to_have_text(HOSTILE)
    expect(tab.questions).to_have_text(HOSTILE)
    tab.button("Edit message").click()
    expect(tab.page.get_by_label("Edited message")).to_have_value(HOSTILE)
    assert_inert()

    file = json.loads(VERSION_1.read_text(encoding="utf-8"))
    file["chats"][0] |= dict.fromkeys(["title", "system", "model"], HOSTILE)
    for message in file["chats"][0]["messages"]:
        message |= dict.fromkeys(["content", "reasoning", "model", "ending", "error"], HOSTILE)
    tab.import_(json.dumps(file))
    tab.page.get_by_role("link", name=HOSTILE).click()
    expect(tab.questions).to_have_count(2)
    assert_inert()
    tab.button(f"Delete {HOSTILE}").click()
    expect(tab.notices).to_contain_text(HOSTILE)
    assert_inert()
