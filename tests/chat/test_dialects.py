"""What a published template writes as a reply, the reader gives back and the grammar accepts."""

import json
import random
import re

import pytest

from puna.chat import Reply, ToolCall
from tests.chat.samples import PUBLISHED, user
from tests.chat.turns import TOOLS, Speaker, cuts, name_of, named, read, speaker
from tests.tokenizers.samples import data_path, sentencepiece_keys

AWKWARD = 'Zürich "old" \\ {town}: [a, b]\n <b> 😀 '
ARGUMENTS = {"city": AWKWARD, "days": [0, -1], "exact": True, "near": {"lat": 1.5, "tag": ""}, "zip": "007"}
CALLS = [("weather", ARGUMENTS), ("weather_now", {})]
ONE_AT_A_TIME = ("Llama-3.1-8B-Instruct", "gpt-oss")
# The others drop what is said beside a call, or file it under reasoning.
WRITE_CONTENT = ("SmolLM3", "Kimi", "Qwen2.5", "Qwen3", "V3.1", "gemma-2", "granite", "Phi")
WRITE_REASONING = ("Qwen3-0.6B", "Qwen3.5", "gemma-4", "gpt-oss")
END = re.compile(
    r"(<\|(im_end|eot_id|call|end|end_of_text)\|>|</s>|<｜end▁of|<end_of_turn>|<\|tool_response>).*", re.S
)

every_template = pytest.mark.parametrize("name", PUBLISHED)
both_vocabularies = pytest.mark.parametrize("spelled", [False, True], ids=["control", "spelled"])


def among(words, name):
    return any(word in name for word in words)


def settings(name):
    return {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": among(WRITE_REASONING, name)}}


def model_reply(name, content=""):
    calls = CALLS[:1] if among(ONE_AT_A_TIME, name) else CALLS
    return Reply(
        content=content if among(WRITE_CONTENT, name) else "",
        reasoning="Hm, 1 < 2?\nYes." if among(WRITE_REASONING, name) else "",
        tool_calls=tuple(ToolCall(id="", name=tool, arguments=json.dumps(given)) for tool, given in calls),
    )


def written(name, reply):
    """The text between the prompt and the end of the turn, when the template renders this reply."""
    model, options = speaker(name), settings(name)
    whole = model.prompt([*user(), reply.message], **options)
    prompt = model.prompt(**options)
    if not whole.startswith(prompt):  # The prompt has an empty thought that history leaves out.
        prompt = prompt[: prompt.rindex("<think>")]
    assert whole.startswith(prompt)
    text = whole.removeprefix(prompt)
    return text[: text.index("<|call|>")] if "gpt-oss" in name else END.sub("", text)


def essence(reply):
    return (
        reply.content,
        reply.reasoning,
        [(call.name, json.loads(call.arguments)) for call in reply.tool_calls],
    )


@every_template
@both_vocabularies
@pytest.mark.parametrize("content", ["", "Let me <b>look</b>."])
def test_a_rendered_reply_comes_back(name, spelled, content):
    model, expected, rng = speaker(name, spelled), model_reply(name, content), random.Random(1)
    text, turn = written(name, expected), model.turn(**settings(name))
    assert model.allows(turn, text)
    reply = model.say(turn, text)
    assert essence(reply) == essence(expected)
    for _ in range(3):
        assert read(model.turn(**settings(name)), cuts(text, rng)) == reply


@every_template
@both_vocabularies
def test_the_grammar_enforces_the_choice_and_the_schema(name, spelled):
    model, reply = speaker(name, spelled), model_reply(name)
    first = Reply(reasoning=reply.reasoning, tool_calls=reply.tool_calls[:1])
    every_call, one_call = written(name, reply), written(name, first)
    answer = "<|channel|>final<|message|>Warm." if "gpt-oss" in name else "Warm."
    answer = "Hm.</think>" * ("Qwen3.5" in name) + answer

    def allowed(text, **options):
        return model.allows(model.turn(**settings(name), **options), text)

    assert allowed(answer)
    assert not allowed(answer, tool_choice="required")
    assert allowed(every_call, tool_choice="required")
    assert allowed(one_call, tool_choice=named("weather"))
    assert not allowed(one_call, tool_choice=named("weather_now"))
    assert allowed(every_call, parallel_tool_calls=False) == (every_call == one_call)
    assert not allowed(one_call.replace("city", "town"))
    assert not allowed(one_call.replace("-1", "1.5"))
    if "Llama-3.1-8B-Instruct" not in name:  # There, JSON with another name is an answer.
        assert not allowed(one_call.replace("weather", "climate"))


@every_template
def test_a_reply_that_is_cut_anywhere_keeps_its_text_and_can_be_answered(name):
    model, options = speaker(name), settings(name)
    text = written(name, model_reply(name, "Let me look."))
    for end in range(0, len(text), 7):
        reply = read(model.turn(**options), [text[:end]])
        kept = reply.reasoning + reply.content + "".join(call.arguments for call in reply.tool_calls)
        assert all(
            word in kept for word in ("Hm", "look", "Zürich", "😀", "1.5", "007") if word in text[:end]
        )
    reply = read(model.turn(**options), [text[: text.index("rich")]])
    assert reply.tool_calls[0].arguments == '{"city": "Zü'
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Not JSON"}
    assert "Zü" in model.prompt([*user(), reply.message, result], **options)


@every_template
def test_damaged_text_reads_the_same_however_it_is_cut(name):
    model, options, rng = speaker(name), settings(name), random.Random(2)
    pieces = re.findall(r"<[^<>]*>|\w+|.", written(name, model_reply(name, "Let me look.")), re.S)
    for _ in range(15):
        text = "".join(rng.choice(["", *pieces]) if rng.random() < 0.04 else piece for piece in pieces)
        assert read(model.turn(**options), text) == read(model.turn(**options), [text])


@pytest.mark.parametrize(
    "text",
    [
        'Use <tool_call> tags, as in <tool_call>{"name": 7}</tool_call>',
        '<tool_call>\n{"name": "unknown", "arguments": {}}\n</tool_call>',
        '<tool_call>\n{"name": "weath',
        " a <tool_ \n",
    ],
)
def test_what_is_no_call_is_content(text):
    assert read(speaker(name_of("Qwen2.5")).turn(tools=TOOLS), text) == Reply(content=text)


@pytest.mark.parametrize(
    ("word", "text", "content"),
    [
        ("Qwen2.5", '<tool_call>{"name":"weather_now","arguments":{}}</tool_call>', ""),
        ("granite", '<tool_call>[{"name": "weather_now", "arguments": {}}]', ""),
        ("Small-3.2", "Well. [TOOL_CALLS]weather_now[ARGS]{}", "Well."),
        ("Nemo", '[TOOL_CALLS] [{"name": "weather_now", "arguments": {}}]', ""),
        ("8B-Instruct", '<|python_tag|>{"type": "function", "name": "weather_now", "parameters": {}}', ""),
        ("gpt-oss", "<|channel|>commentary to=functions.weather_now <|constrain|>json<|message|>{}", ""),
        (
            "gpt-oss",
            "<|channel|>commentary<|message|>Well.<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.weather_now json<|message|>{}",
            "Well.",
        ),
    ],
)
def test_models_have_forms_that_their_templates_never_write(word, text, content):
    model = speaker(name_of(word))
    turn = model.turn(tools=TOOLS)
    assert model.allows(turn, text)
    assert essence(model.say(turn, text)) == (content, "", [("weather_now", {})])


def test_llama_may_answer_in_json():
    model, text = speaker(name_of("8B-Instruct")), '{"name": "Ada", "parameters": {}}'
    turn = model.turn(tools=TOOLS)
    assert model.allows(turn, text)
    assert model.say(turn, text) == Reply(content=text)


@pytest.mark.parametrize("word", ["Qwen2.5", "Coder", "gemma-4"])
def test_a_long_argument_streams_as_it_arrives(word):
    name = name_of(word)
    text, reader = written(name, model_reply(name)), speaker(name).turn(**settings(name)).reader
    reader.push(text[: text.index("rich")])
    for _ in range(5000):
        (delta,) = reader.push("la ")
        assert delta.tool_call.arguments == "la "


def test_ids_follow_from_the_seed_and_differ_between_calls_and_turns():
    name = name_of("Qwen2.5")
    text = written(name, model_reply(name))

    def ids(messages, seed):
        return [
            call.id for call in read(speaker(name).turn(messages, seed=seed, tools=TOOLS), [text]).tool_calls
        ]

    assert ids(user(), 1) == ids(user(), 1)
    assert len({*ids(user(), 1), *ids(user(), 2), *ids(user() * 3, 1)}) == 6


@pytest.mark.parametrize("word", ["Nemo", "Phi"])
def test_a_sentencepiece_model_calls_tools(word):
    source = data_path(f"templates/{name_of(word)}").read_text(encoding="utf-8")
    model = Speaker(source, vocabulary=sentencepiece_keys)
    reply = model.babble(model.turn(tools=TOOLS, tool_choice=named("weather_now")), random.Random(6))
    assert essence(reply) == ("", "", [("weather_now", {})])
