"""Loading a template, and what it is given."""

import enum
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from puna.chat import load_template
from puna.errors import InputError, TemplateError
from puna.formats.metadata import Metadata
from tests.chat.samples import CHATML, TOKENIZER, template, user
from tests.tokenizers.samples import both_schemes, byte_level_keys, load


def test_a_conversation_renders():
    prompt = "<|im_start|>user\nHi<|im_end|>\n"
    assert template(CHATML).render(user()) == prompt + "<|im_start|>assistant\n"
    assert template(CHATML).render(user(), add_generation_prompt=False) == prompt


def test_a_file_may_have_no_template():
    assert load_template(Metadata({}), TOKENIZER) is None


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n{% if %}", "line 2 of the chat template"),
        ("{{ 1 | novel }}", "novel"),
        ("{{ messages[3].content }}", "no element 3"),
        ("{% macro f() %}\n{{ 1 / 0 }}{% endmacro %}\n{{ f() }}", "line 2 .* failed: ZeroDivisionError"),
        ("{{ raise_exception('Roles must\nalternate') }}", "refuses the messages: Roles must alternate"),
        (7, "not text"),
    ],
)
def test_a_broken_template_fails_only_when_used(source, cause):
    broken = template(source)
    with pytest.raises(TemplateError, match=cause):
        broken.encode(user())


def test_variables_and_special_tokens_reach_the_template():
    keys = {"tokenizer.chat_template": "{{ [bos_token, eos_token, unk_token, pad_token, tools, mood] }}"}
    keys |= {"tokenizer.ggml.unknown_token_id": 0, "tokenizer.ggml.padding_token_id": 10**6}
    rendered = load_template(Metadata(keys), TOKENIZER).render(user(), mood="calm")
    assert rendered == "['<s>', '</s>', '<unk>', Undefined, None, 'calm']"


def test_a_template_as_windows_saves_it():
    assert template("\ufeff{% if true %}\r\na\r\n{% endif %}\r\n").render(user()) == "a\n"


def test_the_date_is_available():
    assert re.fullmatch(r"\d{4}-\d\d", template("{{ strftime_now('%Y-%m') }}").render(user()))


@both_schemes
@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<s>{{ bos_token }}", " {{ bos_token }}"])
@pytest.mark.parametrize("content", ["Hi", "<s>Hi", " <s>Hi"])
def test_a_prompt_has_exactly_one_bos(keys, start, content):
    tokenizer = load(keys(add_bos_token=True))
    assert template(start + "{{ messages[0].content }}", tokenizer).encode(user(content)).count(1) == 1


def test_a_model_that_needs_no_bos_gets_none():
    assert 1 not in template(CHATML, load(byte_level_keys())).encode(user())


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({}, ""),
        ({"content": None}, ""),
        ({"content": []}, ""),
        ({"content": [{"type": "text", "text": "a"}, {"text": "b"}, "c"]}, "abc"),
        ({"content": enum.Enum("Word", {"YES": "yes"}, type=str).YES}, "yes"),
    ],
)
def test_content_has_several_forms(message, text):
    assert (
        template("{{ '[' + messages[0].content + ']' }}").render([{"role": "user", **message}]) == f"[{text}]"
    )


def test_a_tool_call_with_no_content_is_both_none_and_empty():
    message = {"role": "assistant", "content": None, "tool_calls": [{"name": "f"}]}
    assert (
        template("{{ messages[0].content is none }}{{ messages[0].content + '.' }}").render([message])
        == "True."
    )
    assert message["content"] is None


def holding_itself():
    message = {"role": "user"}
    message["again"] = message
    return message


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Hi", "messages must be a list"),
        (user()[0], "messages must be a list"),
        ([], "must not be empty"),
        ([*user(), "Hi"], r"messages\[1\] must be a mapping"),
        ([{"content": "Hi"}], r"messages\[0\] needs a role"),
        (user(3), r"messages\[0\].content must be a string"),
        (user([{"type": "image_url"}]), r"messages\[0\].content\[0\] has the type 'image_url'"),
        (user(["Hi", {"type": "text"}]), r"content\[1\] must be like"),
        (user(b"Hi"), r"messages\[0\] must hold only JSON's types"),
        ([holding_itself()], "nested more than"),
    ],
)
def test_a_bad_message_is_named(messages, cause):
    with pytest.raises(InputError, match=cause):
        template(CHATML).encode(messages)


def test_a_variable_cannot_bring_in_an_object():
    with pytest.raises(InputError, match="tools must hold only JSON's types"):
        template(CHATML).encode(user(), tools=[print])


def test_threads_share_a_template():
    shared = template(CHATML)
    chats = [user(str(number)) * 50 for number in range(20)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shared.encode, chats)) == [shared.encode(chat) for chat in chats]
