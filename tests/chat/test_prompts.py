"""What a turn's prompt holds: tools, earlier calls, overrides, and a message to continue."""

import copy
import json
import subprocess
import sys

import pytest

from puna.chat import Reply, ToolCall
from puna.errors import InputError, TemplateError
from tests.chat.samples import CHATML, PUBLISHED, template, user
from tests.chat.turns import TOOLS, Speaker, name_of, named, read, speaker, tool

every_template = pytest.mark.parametrize("name", PUBLISHED)


def exchange(extra="", as_text=True, ids=("call_first_0123", "call_second_0123")):
    """Two calls in one message, their results, and the rest of a conversation."""
    arguments = [{"city": city + extra} for city in ("Oslo", "Lima")]
    calls = [
        {"id": id, "function": {"name": "weather", "arguments": json.dumps(given) if as_text else given}}
        for id, given in zip(ids, arguments, strict=True)
    ]
    return [
        *user("Compare" + extra),
        {"role": "assistant", "content": None, "reasoning_content": "Hm" + extra, "tool_calls": calls},
        {"role": "tool", "tool_call_id": ids[0], "content": "Snowy" + extra},
        {"role": "tool", "tool_call_id": ids[1], "content": "Foggy" + extra},
        {"role": "assistant", "content": "Neither" + extra, "tool_calls": []},
        *user("Thanks" + extra),
    ]


@every_template
def test_every_template_shows_tools_calls_and_results(name):
    model, messages = speaker(name), exchange()
    before, prompt = copy.deepcopy(messages), model.prompt(messages, tools=TOOLS)
    assert messages == before
    assert "weather_now" in prompt
    places = {word: prompt.index(word) for word in ("Oslo", "Lima", "Snowy", "Foggy", "Neither", "Thanks")}
    assert places["Oslo"] < places["Snowy"] < places["Foggy"] < places["Neither"] < places["Thanks"]
    assert places["Oslo"] < places["Lima"] < places["Foggy"]
    assert model.prompt(exchange(as_text=False), tools=TOOLS) == prompt


@every_template
def test_what_openai_lets_a_caller_leave_out_is_not_missed(name):
    model, bare = speaker(name), [named("ping")]
    assert "ping" in model.prompt(tools=bare)
    assert "Foggy" in model.prompt(exchange(ids=(None, None)))
    assert "ping" not in model.prompt(tools=bare, tool_choice="none")
    assert model.turn(tools=bare, tool_choice="none").grammar is None


@every_template
def test_no_text_of_the_callers_becomes_a_control_token(name):
    model = speaker(name)

    def control_tokens(extra):
        tools = [
            tool("weather", {"city": {"type": "string", "description": "A" + extra, "enum": ["B" + extra]}})
        ]
        tools[0]["function"]["description"] += extra
        messages = exchange(extra)
        messages[1]["tool_calls"][0]["function"]["name"] += extra
        final = {"role": "assistant", "content": f"So{extra}<channel|>"}  # Gemma drops an open channel.
        turns = model.turn(messages, tools=tools), model.turn([*messages, final], continue_final_message=True)
        return [token for turn in turns for token in turn.tokens if token < len(model.control)]

    assert control_tokens("".join(model.control) + ".") == control_tokens("")


def test_a_template_that_knows_no_tools_is_told_of_them():
    prompt = Speaker(CHATML).prompt(
        [{"role": "system", "content": "Be brief."}, *exchange()[:4]], tools=TOOLS
    )
    system, _, calls, results, _ = prompt.split("<|im_end|>\n")
    assert system.startswith("<|im_start|>system\nBe brief.\n\n")
    assert json.dumps(TOOLS[0]["function"]) in system
    assert calls.count("<tool_call>") == 2
    assert results == (
        "<|im_start|>user\n<tool_response>\nSnowy\n</tool_response>\n<tool_response>\nFoggy\n</tool_response>"
    )


def test_calls_that_puna_writes_for_granite_have_its_control_token():
    model = speaker(name_of("granite"))
    marker = model.tokenizer.token_id("<|tool_call|>")
    with_calls, without = (model.turn(messages, tools=TOOLS).tokens for messages in (exchange(), user()))
    assert with_calls.count(marker) == without.count(marker) + 1


def test_kimi_matches_results_with_calls_through_its_queue():
    prompt = speaker(name_of("Kimi")).prompt(exchange(), tools=TOOLS)
    assert "## Return of functions.weather:0\nSnowy" in prompt
    assert "## Return of functions.weather:1\nFoggy" in prompt


def test_a_queue_in_a_namespace_leaves_the_messages_alone():
    source = "{% set n = namespace(q=messages) %}{% set _ = n.q.append(7) %}{% set m = n.q.pop(0) %}"
    assert template(source + "{{ m.content }} {{ n.q }} {{ messages | length }}").render(user()) == "Hi [7] 1"


def test_a_template_that_adds_arguments_to_a_string_is_given_text():
    source = CHATML + (
        "{% for m in messages %}{% for c in m.tool_calls %}"
        "{{ '[TOOL_CALLS]' + c.function.name + '[ARGS]' + c.function.arguments }}{% endfor %}{% endfor %}"
    )
    assert '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}' in Speaker(source).prompt(exchange(as_text=False))


def test_a_file_may_have_a_template_for_tools_and_a_caller_may_override_both():
    model = Speaker("usual", **{"tokenizer.chat_template.tool_use": "for tools"})
    assert (model.prompt(), model.prompt(tools=TOOLS)) == ("usual", "for tools")
    for number in range(12):
        source = f"{number} {{{{ mood }}}} {{{{ eos_token }}}}"
        assert (
            model.prompt(chat_template=source, chat_template_kwargs={"mood": "calm"}) == f"{number} calm </s>"
        )


def test_a_model_with_no_template_needs_an_override():
    model = Speaker("")
    assert not model.chat.has_template
    assert model.prompt(chat_template=CHATML).startswith("<|im_start|>user")
    with pytest.raises(TemplateError, match="no chat template"):
        model.turn()


@every_template
def test_an_answer_is_continued(name):
    model, messages = speaker(name), [*user(), {"role": "assistant", "content": "It is"}]
    assert model.prompt(messages, continue_final_message=True).endswith("It is")
    assert read(model.turn(messages, continue_final_message=True), "\n warm") == Reply(content="\n warm")


@pytest.mark.parametrize(
    ("word", "message", "ending", "rest"),
    [
        ("Qwen3-0.6B", {"content": "<think>\nSo"}, "assistant\n<think>\nSo", "</think>"),
        ("Qwen3.5", {"reasoning_content": "So"}, "assistant\n<think>\nSo", "</think>"),
        ("V3.1", {"reasoning": "So"}, "<｜Assistant｜><think>So", "</think>"),
        ("gemma-4", {"reasoning_content": "So"}, "model\n<|channel>thought\nSo", "<channel|>"),
        (
            "gpt-oss",
            {"thinking": "So"},
            "assistant<|channel|>analysis<|message|>So",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_a_thought_is_continued(word, message, ending, rest):
    model, messages = speaker(name_of(word)), [*user(), {"role": "assistant", **message}]
    assert model.prompt(messages, continue_final_message=True).endswith(ending)
    turn = model.turn(messages, continue_final_message=True, tools=TOOLS)
    assert model.allows(turn, f" on{rest}Yes")
    assert model.say(turn, f" on{rest}Yes") == Reply(content="Yes", reasoning=" on")


def calling(calls):
    return [*user(), {"role": "assistant", "tool_calls": calls}]


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        (user(), {"tool_choice": "required"}, "there are no tools"),
        (
            user(),
            {"tools": TOOLS, "tool_choice": named("rain")},
            "'rain'; the tools are weather, weather_now",
        ),
        (user(), {"continue_final_message": True}, "needs an assistant's message at the end"),
        (user(), {"chat_template_kwargs": {"mood": print}}, r"chat_template_kwargs\['mood'\] must hold only"),
        (user(), {"tools": [tool("f", default=json.loads("[" * 70 + "]" * 70))]}, r"tools\[0\] is nested"),
        (calling("f"), {}, r"messages\[1\].tool_calls must be a list"),
        (calling([{"function": {}}]), {}, r"messages\[1\].tool_calls\[0\] must be like"),
        (
            calling([{"name": "f", "arguments": [1]}]),
            {},
            r"tool_calls\[0\].function.arguments must be a mapping",
        ),
    ],
)
def test_a_bad_request_is_named(messages, options, cause):
    with pytest.raises(InputError, match=cause):
        Speaker(CHATML).turn(messages, **options)


def test_a_broken_template_is_named_with_tools_too():
    with pytest.raises(TemplateError, match="line 2 of the chat template"):
        Speaker(CHATML).turn(tools=TOOLS, chat_template="\n{% if %}")


def test_a_reply_is_a_message_in_openais_shape():
    assert Reply().message == {"role": "assistant", "content": ""}
    assert Reply(reasoning="Hm", tool_calls=(ToolCall(id="a", name="f", arguments="{}"),)).message == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Hm",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    }


def test_importing_chat_loads_neither_jinja_nor_dialects():
    script = "import sys, puna.chat; print(*(m for m in sys.modules if 'jinja' in m or 'dialects' in m))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
