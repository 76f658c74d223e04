"""Chats kept in the browser."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

pytest_plugins = ["tests.server.slow.page_driver"]

VERSION_1 = Path(__file__).with_name("chats-version-1.json")
TEXT = VERSION_1.read_text(encoding="utf-8")
FILE = json.loads(TEXT)
CHAT = FILE["chats"][0]
FILL = """() => {
  for (let size = 2 ** 23, count = 0; size >= 1; ) {
    try { localStorage[`filler${count++}`] = "x".repeat(size) } catch { size /= 2 }
  }
}"""


@pytest.mark.parametrize("source", ["storage", "file"])
def test_version_1_opens_and_exports_unchanged(tab, source):
    if source == "storage":
        tab.store({f"puna.chat.{CHAT['id']}": json.dumps(CHAT)})
    else:
        tab.import_("\ufeff" + TEXT.replace("\n", "\r\n"))
    tab.page.get_by_role("link", name="Vicuñas").click()
    expect(tab.answers.first).to_have_text("On the puna.")
    assert tab.export() == FILE
    request = tab.exchange("Well?", "High.")
    assert (request["model"], request["seed"]) == ("tiny.gguf", 7)
    assert request["messages"][0]["content"] == "Be brief."


def test_new_switch_rename_delete_and_undo(tab):
    tab.exchange("one", "1")
    tab.button("New chat").click()
    tab.exchange("two", "2")
    tab.page.get_by_label("Chat title").fill("second")
    tab.page.keyboard.press("Enter")
    expect(tab.chats).to_have_text(["second", "one"])
    tab.chats.last.click()
    expect(tab.answers).to_have_text("1")
    tab.button("Delete one").click()
    expect(tab.answers).to_have_count(0)
    assert len(tab.stored()) == 1
    tab.button("Undo").click()
    tab.page.reload()
    expect(tab.answers).to_have_text("1")


def test_a_chat_deleted_during_a_reply_stays_deleted(tab):
    tab.ask("one")
    tab.request()
    tab.say("Half")
    tab.button("Delete one").click()
    tab.exchange("two", "2")
    expect(tab.chats).to_have_text(["two"])


def test_a_reload_during_a_reply_keeps_what_had_come(tab):
    tab.ask("one")
    tab.request()
    tab.say("Half")
    tab.say(" a reply")
    expect(tab.answers).to_have_text("Half a reply")
    tab.page.reload()
    expect(tab.answers).to_have_text("Half a reply")
    expect(tab.figures).to_have_text("Unfinished")


def test_an_import_replaces_nothing_and_repeats_nothing(tab):
    changed = json.dumps(FILE | {"chats": [CHAT | {"title": "Changed"}]})
    for text, said, count in [(TEXT, "Imported 1", 1), (changed, "Imported 1", 2), (changed, "Skipped 1", 2)]:
        tab.import_(text)
        expect(tab.chats).to_have_count(count)
        expect(tab.notices).to_contain_text(said)
    assert len(tab.stored()) == 2


def test_a_bad_file_is_refused_whole_with_the_cause(tab):
    for file, cause in [
        (TEXT[:90], "it is not JSON"),
        ("null", "not an export"),
        (json.dumps(FILE | {"version": 2}), "version 2, from a newer Puna"),
        (json.dumps(FILE | {"chats": [CHAT, CHAT | {"title": 5}]}), '"title" is not text'),
        (json.dumps(FILE | {"chats": [CHAT | {"messages": [None]}]}), "a message is from neither"),
    ]:
        tab.import_(file)
        expect(tab.notices).to_contain_text(cause)
        assert tab.stored() == {}


def test_two_tabs_see_each_other_and_keep_both_sides_of_a_conflict(visit):
    left, right = visit(), visit()
    left.exchange("left", "1")
    right.exchange("right", "2")
    expect(left.chats).to_have_text(["right", "left"])
    right.page.get_by_role("link", name="left").click()
    left.ask("from left")
    left.request()
    expect(right.questions).to_have_text(["left", "from left"])
    right.exchange("from right", "R")
    left.page.wait_for_function("() => Object.values(localStorage).join().includes('\"R\"')")
    left.finish("L")
    expect(left.notices).to_contain_text("Both versions are kept")
    ends = {
        chat["title"]: chat["messages"][-1]["content"] for chat in map(json.loads, left.stored().values())
    }
    assert ends == {"right": "2", "left": "R", "left (copy)": "L"}
    left.page.reload()
    expect(left.answers.last).to_have_text("L")


def test_damaged_and_newer_chats_are_reported_kept_and_exported(tab):
    unreadable = {"puna.chat.a": '{"version": 1, "mess', "puna.chat.b": json.dumps(CHAT | {"version": 2})}
    tab.store(unreadable)
    expect(tab.notices).to_contain_text("1 chat too damaged")
    expect(tab.notices).to_contain_text("A newer Puna saved 1 chat")
    tab.exchange("one", "1")
    assert unreadable.items() < tab.stored().items()
    assert tab.export()["unreadable"] == unreadable
    tab.page.once("dialog", lambda dialog: dialog.accept())
    tab.button("Delete").click()
    assert tab.stored().keys() & unreadable.keys() == {"puna.chat.b"}


def test_a_full_store_says_so_and_saves_once_there_is_room(tab):
    tab.exchange("old", "long " * 500)
    tab.page.evaluate(FILL)
    tab.button("New chat").click()
    tab.exchange("new", "kept")
    expect(tab.notices).to_contain_text("1 chat could not be saved")
    assert [chat["title"] for chat in tab.export()["chats"]] == ["new", "old"]
    tab.button("Delete old").click()
    expect(tab.notices).not_to_contain_text("could not be saved")
    tab.page.reload()
    expect(tab.answers).to_have_text("kept")


def test_the_page_works_with_storage_turned_off(visit):
    refuse = "{ get() { throw new DOMException('off', 'SecurityError') } }"
    tab = visit(before=f"Object.defineProperty(window, 'localStorage', {refuse});")
    tab.exchange("one", "1")
    expect(tab.notices).to_contain_text("could not be saved")
    assert len(tab.export()["chats"]) == 1
