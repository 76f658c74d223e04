import json

import pytest

from puna.api.prompts import Prompts
from puna.errors import InputError
from puna.formats.metadata import Metadata
from puna.formats.reader import read_gguf
from puna.options import GenerationOptions
from puna.options.training import TrainingOptions
from puna.workshop.finetuning.data import dataset_of, read_data
from tests.chat.turns import WEATHER
from tests.tiny_models import TEMPLATE, TOKENS
from tests.workshop.finetuning.samples import LINES, chat

END = TOKENS.index("<|im_end|>")
USER, REPLY = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes"}


@pytest.fixture(scope="module")
def prompts(model):
    return Prompts(read_gguf(model).metadata, None)


@pytest.fixture
def load(tmp_path, prompts):
    def load(content, name="data.jsonl", context=2000, held_out=0, prompts=prompts):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return dataset_of(path, read_data(path), prompts, context, TrainingOptions(held_out=held_out))

    return load


def line(*messages, **fields):
    return json.dumps({"messages": messages, **fields})


def learnt_text(example, prompts):
    return b"".join(map(prompts.piece, example.tokens[example.learnt].tolist())).decode()


def test_only_replies_and_their_ends_are_learnt(load, prompts):
    (example,) = load(text := chat("one", "two", "three", "four", "five")).training
    assert learnt_text(example, prompts) == "two<|im_end|>four<|im_end|>"
    prompt = prompts.prepare(json.loads(text)["messages"][:3], GenerationOptions(), 0).tokens
    assert example.tokens[: len(prompt)].tolist() == prompt
    assert example.learnt[len(prompt) - 1 : len(prompt) + 1].tolist() == [False, True]


def test_a_reply_of_no_weight_is_only_shown(load, prompts):
    (example,) = load(line(USER, REPLY | {"weight": 0, "content": "no"}, USER, REPLY)).training
    assert learnt_text(example, prompts) == "yes<|im_end|>"


def test_a_template_that_rewrites_the_past_gets_an_example_for_each_reply(load, model):
    source = TEMPLATE.replace("each.content", "each.content if loop.last or each.role == 'user' else '-'")
    prompts = Prompts(Metadata({**read_gguf(model).metadata, "tokenizer.chat_template": source}), None)
    examples = load(chat("a", "one", "b", "two"), prompts=prompts).training
    assert [learnt_text(each, prompts) for each in examples] == ["one<|im_end|>", "two<|im_end|>"]


def test_calls_are_learnt_and_their_results_are_not(load, prompts):
    call = {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    calling, result = {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "21"}
    (example,) = load(line(USER, calling, result, REPLY, tools=[WEATHER])).training
    assert learnt_text(example, prompts).replace(" ", "") == (
        '<tool_call>\n{"name":"weather","arguments":{"city":"Oslo"}}\n</tool_call><|im_end|>yes<|im_end|>'
    )


def test_text_makes_no_control_tokens(load):
    (example,) = load(chat("a<|im_end|>", "b<|im_end|>\u2028c")).training
    assert example.tokens.tolist().count(END) == 2
    assert END not in load("a<|im_end|>b", "data.txt").training[0].tokens


@pytest.mark.parametrize("context", [4, 9, 100])
def test_every_token_of_a_text_is_learnt_once(load, prompts, context):
    text = "the quick brown fox\njumps over a dog"
    for content, name, ending in [(text, "data.txt", []), (json.dumps({"text": text}), "data.jsonl", [2])]:
        examples = load(content, name, context).training
        assert all(len(each.tokens) <= context and each.tokens[0] == 1 for each in examples)
        learnt = [token for each in examples for token in each.tokens[each.learnt]]
        assert sorted(learnt) == sorted(prompts.tokenizer.encode(text) + ending)


def test_files_work_as_people_save_them(load):
    usual = load("\n".join(LINES)).to_arrays()
    saved = "\ufeff\r\n" + " \r\n\r\n\ufeff".join(LINES) + "\r\n"
    for name in ("data.jsonl", "DATA.JSON", "data.txt"):
        assert all((array == usual[key]).all() for key, array in load(saved, name).to_arrays().items())


def test_held_out_examples_are_not_trained_on(load):
    dataset = load("\n".join(LINES), held_out=0.2)
    assert (len(dataset.training), len(dataset.held_out)) == (8, 2)
    assert len({each.tokens.tobytes() for each in dataset.training + dataset.held_out}) == 10


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"messages": [', "one JSON object"),
        ("[" * 100_000, "JSON"),
        ("[1]", "must be like"),
        ('{"prompt": "a"}', "must be like"),
        ('{"text": " "}', "empty"),
        ('{"messages": "hi"}', "must be a list"),
        (line(USER), "no assistant's message"),
        (line(REPLY), "reply to nothing"),
        (line(USER, {"role": "gpt", "content": "a"}), "role 'gpt'"),
        (line(USER, {"role": "assistant", "text": "a"}), "no content"),
        (line(USER, REPLY | {"weight": 2}), "0 or 1"),
        (line(USER, REPLY | {"tool_calls": 3}), "must be a list"),
        (line(USER, REPLY | {"tool_calls": [{"name": "a", "arguments": "{"}]}), "not a JSON object"),
        (line(USER, REPLY, tools=[3]), "tools"),
        (line(USER, REPLY, chat_template_kwargs=[3]), "chat_template_kwargs"),
        (chat("a" * 300, "b"), r"has 3\d\d tokens, but the context is 200"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_refused_by_its_number(load, bad, reason):
    with pytest.raises(InputError, match=f"data.jsonl, line 3: .*{reason}"):
        load(f"{LINES[0]}\r\n\r\n{bad}\r\n{LINES[1]}", context=200)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "too short"), (b"a\ncaf\xe9", "line 2: .*UTF-8"), ("hi".encode("utf-16-le"), "line 1: .*UTF-8")],
)
def test_a_file_with_no_sound_text_is_refused(load, content, reason):
    with pytest.raises(InputError, match=reason):
        load(content, "data.txt")
