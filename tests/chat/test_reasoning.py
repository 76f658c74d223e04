"""Reasoning is split from content or left inline, and a constraint holds only for the content."""

import json
import random

import pytest

from puna.chat import Reply
from puna.errors import InputError
from puna.grammar import Grammar, grammar_of
from puna.options.constraints import ConstraintOptions
from tests.chat.samples import CHATML, user
from tests.chat.turns import TOOLS, Speaker, cuts, name_of, read, speaker, streamed

THOUGHT, ANSWER = "Two\n\nand </two>.", " Four <think>.\n"
# A template, its variables, and what its model writes around a thought and an answer.
FAMILIES = [
    ("Qwen3-0.6B", {}, "<think>\n{}\n</think>\n\n{}"),
    ("Qwen3.5", {}, "{}\n</think>\n\n{}"),
    ("SmolLM3", {}, "<think>\n{}\n</think>\n{}"),
    ("R1", {"enable_thinking": True}, "{}\n</think>\n\n{}"),
    ("V3.1", {"thinking": True}, "{}</think>{}"),
    ("gemma-4", {"enable_thinking": True}, "<|channel>thought\n{}\n<channel|>{}"),
    ("granite", {"thinking": True}, "<think>{}</think>{}"),
    ("gpt-oss", {}, "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}"),
]
every_family = pytest.mark.parametrize(
    ("word", "variables", "form"), FAMILIES, ids=[each[0] for each in FAMILIES]
)
both_vocabularies = pytest.mark.parametrize("spelled", [False, True], ids=["control", "spelled"])
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def constraint(**options):
    return grammar_of(ConstraintOptions(**options))


@every_family
@both_vocabularies
def test_reasoning_is_split_however_it_is_cut(word, variables, form, spelled):
    model, text, rng = speaker(name_of(word), spelled), form.format(THOUGHT, ANSWER), random.Random(4)
    expected, turn = Reply(content=ANSWER, reasoning=THOUGHT), model.turn(chat_template_kwargs=variables)
    assert turn.grammar is None
    assert model.say(turn, text) == expected
    for pieces in [text, cuts(text, rng)]:
        assert read(model.turn(chat_template_kwargs=variables), pieces) == expected
    unfinished = read(model.turn(chat_template_kwargs=variables), text[: text.index("two>")])
    assert unfinished == Reply(reasoning="Two\n\nand </")


@every_family
def test_reasoning_may_stay_inline(word, variables, form):
    model, text = speaker(name_of(word)), form.format(THOUGHT, ANSWER)
    inline = "<think>\n" * form.startswith("{}") + text
    if word == "gpt-oss":
        inline = f"<think>{THOUGHT}</think>{ANSWER}"
    always = read(model.turn(chat_template_kwargs=variables, reasoning_format="none"), text)
    assert always == Reply(content=inline)
    assert model.turn([*user(), always.message, *user()]).tokens

    turn = model.turn(chat_template_kwargs=variables, reasoning_format="deepseek-legacy")
    assert streamed(turn, text) == always
    assert turn.reader.reply() == Reply(content=ANSWER, reasoning=THOUGHT)


@pytest.mark.parametrize("word", ["Qwen3-0.6B", "Qwen3.5", "SmolLM3", "R1", "V3.1", "gemma-4", "Qwen2.5"])
def test_after_a_prompt_that_closes_the_thought_all_is_content(word):
    turn = speaker(name_of(word)).turn(chat_template_kwargs={"enable_thinking": False})
    assert read(turn, "<think>a</think>b") == Reply(content="<think>a</think>b")


def test_the_blank_line_that_a_prompt_leaves_to_the_model_is_dropped():
    assert read(speaker(name_of("R1")).turn(), "\n\nHi") == Reply(content="Hi")


@pytest.mark.parametrize("text", ["\n\nNo <think> here", "<thin", "", " "])
def test_a_model_may_answer_without_thinking(text):
    assert read(speaker(name_of("Qwen3-0.6B")).turn(), text) == Reply(content=text)


def test_a_message_cannot_open_the_thought():
    turn = Speaker("{# </think> #}{{ messages[0].content }}").turn(user("<think>"))
    assert read(turn, "Hi") == Reply(content="Hi")


def test_granite_wraps_its_answer():
    reply = read(speaker(name_of("granite")).turn(), "<think>Hm.</think><response>Yes.</response>")
    assert reply == Reply(content="Yes.", reasoning="Hm.")


def test_magistral_thinks_between_control_tokens():
    model = Speaker("{# [THINK] [/THINK] #}" + CHATML)
    assert model.say(model.turn(), "[THINK]Hm.[/THINK]Yes.") == Reply(content="Yes.", reasoning="Hm.")


def test_a_call_inside_a_thought_is_only_thought():
    model = speaker(name_of("Qwen3-0.6B"), spelled=True)
    call = '<tool_call>\n{"name": "weather_now", "arguments": {}}\n</tool_call>'
    turn, text = model.turn(tools=TOOLS), f"<think>{call} <tool_call>?</think>No."
    assert model.allows(turn, text)
    assert model.say(turn, text) == Reply(content="No.", reasoning=f"{call} <tool_call>?")


@every_family
@both_vocabularies
@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        ({"json_schema": NUMBER}, '{"n": 4}', '{"n": "4"}'),
        ({"grammar": 'root ::= [ a-z]+ "ing"'}, " sining", "sin"),
    ],
    ids=["schema", "gbnf"],
)
def test_a_model_thinks_freely_before_it_obeys_a_constraint(
    word, variables, form, spelled, options, good, bad
):
    model = speaker(name_of(word), spelled)
    turn = model.turn(constraint=constraint(**options), chat_template_kwargs=variables)
    assert model.allows(turn, form.format(THOUGHT, good))
    assert not model.allows(turn, form.format(THOUGHT, bad))
    assert not model.allows(turn, form.split("{}")[0] + THOUGHT)
    assert model.say(turn, form.format(THOUGHT, good)) == Reply(content=good, reasoning=THOUGHT)


@pytest.mark.parametrize("word", ["Qwen3-0.6B", "Qwen3.5", "R1"])
def test_a_constraint_leaves_no_room_for_inline_reasoning(word):
    model = speaker(name_of(word))
    turn = model.turn(constraint=constraint(choices=["\nyes"]), reasoning_format="none")
    assert model.babble(turn, random.Random(5)) == Reply(content="\nyes")


@both_vocabularies
@pytest.mark.parametrize(
    ("word", "call"),
    [
        ("Qwen2.5", '<tool_call>\n{"name": "weather_now", "arguments": {}}\n</tool_call>'),
        ("8B-Instruct", '<|python_tag|>{"name": "weather_now", "parameters": {}}'),
    ],
)
def test_with_tools_and_a_constraint_a_reply_is_one_or_the_other(word, call, spelled):
    model = speaker(name_of(word), spelled)
    turn = model.turn(constraint=constraint(json_schema=NUMBER), tools=TOOLS)
    assert [model.allows(turn, text) for text in (call, json.dumps({"n": 1}), "Hi")] == [True, True, False]


def test_a_constraint_that_needs_nothing_added_is_handed_back():
    strict, lazy = constraint(json_mode=True), Grammar('start: "a"', ("a",))
    assert Speaker(CHATML).turn(constraint=strict).grammar is strict
    assert Speaker("{# <think> #}" + CHATML).turn(constraint=lazy).grammar is lazy
    with pytest.raises(InputError, match="grammar_triggers cannot be used with tools"):
        Speaker(CHATML).turn(constraint=lazy, tools=TOOLS)
