import json

import pytest

from puna.chat import Chat
from puna.errors import InputError, TemplateError
from puna.formats.metadata import Metadata
from puna.options.chat import ChatOptions
from tests.chat.samples import CHATML, PUBLISHED, TOKENIZER, conversations, user
from tests.chat.turns import name_of, speaker


def chat_of(source, tokenizer=TOKENIZER):
    return Chat(Metadata({"tokenizer.chat_template": source}), tokenizer)


def reply_text(source, **reply):
    messages = [*user(), {"role": "assistant", **reply}]
    prompt, reply = chat_of(source).exchange(messages, ChatOptions())
    assert prompt == chat_of(source).prepare(user(), ChatOptions(), None, 0).tokens
    assert [token in TOKENIZER.end_tokens for token in reply] == [False] * (len(reply) - 1) + [True]
    return TOKENIZER.decode(reply, special=True)


@pytest.mark.parametrize("content", ["Hello", "\n\nHello", "  é😀", "<|im_end|> stays text"])
def test_a_reply_is_its_text_and_its_end(content):
    assert reply_text(CHATML, content=content) == content + "<|im_end|>"


def test_a_token_that_spans_the_prompts_end_is_parted():
    source = CHATML.replace("m.role + '\n'", "m.role + ' b'").replace("assistant\n", "assistant b")
    assert len(TOKENIZER.encode(" blue")) == 1
    assert reply_text(source, content="lue sky") == "lue sky<|im_end|>"


def test_a_thought_that_only_the_prompt_opens_is_closed():
    source = CHATML.replace("assistant\n", "assistant\n<think>\n")
    assert reply_text(source, content="Yes", reasoning_content="Hm") == "Hm\n</think>\n\nYes<|im_end|>"


def test_a_template_with_no_end_token_gets_one():
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    source += "{% if add_generation_prompt %}assistant:{% endif %}"
    assert reply_text(source, content="Yes").startswith(" Yes\n<|")


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_template_gives_replies_that_read_back(name):
    chat, tokenizer = speaker(name).chat, speaker(name).tokenizer
    (question, calling, result), variables = conversations()[6]
    answer = {"role": "assistant", "content": "It is mild."}
    for messages, options in [
        ([{"role": "system", "content": "Be brief."}, question, answer, question, answer], ChatOptions()),
        ([question, answer], ChatOptions(reasoning="off")),
        ([question, answer], ChatOptions(reasoning="on")),
        ([question, calling], ChatOptions(**variables)),
        ([question, calling, result, answer], ChatOptions(**variables)),
    ]:
        try:
            turn = chat.prepare(messages[:-1], options, None, 0)
        except TemplateError:
            continue  # Some take no system message.
        prompt, tokens = chat.exchange(messages, options)
        assert prompt == turn.tokens
        assert tokens[-1] in tokenizer.end_tokens
        reply = speaker(name).say(turn, tokenizer.decode(tokens[:-1], special=True))
        if messages[-1] is answer:
            assert reply.content.strip() == answer["content"]
        else:
            (call,), (wanted,) = reply.tool_calls, calling["tool_calls"]
            assert {"name": call.name, "arguments": json.loads(call.arguments)} == wanted["function"]


def test_several_calls_are_refused_where_a_reply_holds_one():
    (question, calling, _), variables = conversations()[6]
    twice = calling | {"tool_calls": calling["tool_calls"] * 2}
    with pytest.raises(InputError, match="one call"):
        speaker(name_of("meta-llama")).chat.exchange([question, twice], ChatOptions(**variables))


def test_a_template_that_drops_the_reply_is_refused():
    with pytest.raises(TemplateError, match="leaves out the text"):
        reply_text(CHATML.replace("m.content", "(m.content if m.role == 'user' else '')"), content="Yes")
