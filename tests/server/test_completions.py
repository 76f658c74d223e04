"""`/v1/completions`, `/v1/embeddings` and `/v1/models`, through the official client."""

from functools import partial
from itertools import pairwise

import numpy as np
import openai
import pytest

import puna


@pytest.fixture(scope="module")
def model(files):
    with puna.Model(files["chat"], threads=1) as loaded:
        yield loaded


@pytest.fixture
def complete(client):
    return partial(client.completions.create, model="chat", seed=3, max_tokens=8)


def test_prompts_are_texts_or_ids_one_or_many(complete, model):
    texts = ["the cat", "a dog"]
    expected = [model.generate(text, seed=3, max_tokens=8).text for text in texts]
    assert complete(prompt=texts[0]).choices[0].text == expected[0]
    assert complete(prompt=model.tokenize(texts[1])).choices[0].text == expected[1]
    for prompts in (texts, list(map(model.tokenize, texts))):
        reply = complete(prompt=prompts, n=2)
        assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
        assert [choice.text for choice in reply.choices[::2]] == expected
        assert reply.usage.prompt_tokens == sum(len(model.tokenize(text)) for text in texts)


def test_echo_scores_each_token_from_the_position_before_it(complete, model):
    (choice,) = complete(prompt="the cat", echo=True, logprobs=2, max_tokens=0).choices
    odds = choice.logprobs
    assert (choice.text, choice.finish_reason) == ("the cat", "length")
    assert odds.token_logprobs == model.score("the cat").logprobs
    assert odds.token_logprobs[0] is odds.top_logprobs[0] is None
    assert all(token in best for token, best in zip(odds.tokens[1:], odds.top_logprobs[1:], strict=True))
    assert [choice.text[start:end] for start, end in pairwise([*odds.text_offset[2:], None])] == odds.tokens[
        2:
    ]


def test_a_stream_adds_up_to_the_whole(complete):
    fields = {"prompt": ["the cat", "a dog"], "echo": True, "logprobs": 1}
    pieces = [choice for chunk in complete(stream=True, **fields) for choice in chunk.choices]
    for whole in complete(**fields).choices:
        own = [each for each in pieces if each.index == whole.index]
        assert "".join(each.text for each in own) == whole.text
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [whole.finish_reason]
        for name, expected in whole.logprobs.to_dict().items():
            assert [item for each in own for item in getattr(each.logprobs, name)] == expected


def test_a_suffix_asks_for_what_lies_between(complete, model):
    expected = model.generate(puna.Infill("the", "cat"), seed=3, max_tokens=8).text
    assert complete(prompt="the", suffix="cat").choices[0].text == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": []}, "empty"),
        ({"prompt": [[1], []]}, "empty"),
        ({"prompt": [-1]}, "outside the vocabulary"),
        ({"prompt": [1, "a"]}, r"prompt\[1\]"),
        ({"prompt": ["a"] * 100, "n": 2}, "200 replies, and the limit is 128"),
        ({"prompt": "a", "suffix": "b", "echo": True}, "suffix"),
        ({"prompt": "a", "best_of": 2}, "best_of"),
    ],
)
def test_a_bad_prompt_is_refused_and_the_next_works(complete, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        complete(**fields)
    assert complete(prompt="").usage.prompt_tokens == 1


def test_embedding_a_list_equals_embedding_each_item(client, files):
    texts, embed = ["the cat", "", "a dog " * 30], partial(client.embeddings.create, model="encoder")
    with puna.Model(files["encoder"], threads=1) as model:
        expected, ids = model.embed(texts).tolist(), [model.tokenize(text, add_eos=True) for text in texts]
    reply = embed(input=texts)  # The client asks for base64, and decodes it.
    assert [each.embedding for each in reply.data] == expected
    assert [embed(input=text, encoding_format="float").data[0].embedding for text in texts] == expected
    assert [each.embedding for each in embed(input=ids).data] == expected
    assert reply.usage.prompt_tokens == sum(map(len, ids))
    assert isinstance(embed(input="a", encoding_format="base64").data[0].embedding, str)
    short = embed(input=texts[0], dimensions=8).data[0].embedding
    np.testing.assert_allclose(short, expected[0][:8] / np.linalg.norm(expected[0][:8]), rtol=1e-6)


@pytest.mark.parametrize(
    "fields",
    [{"input": []}, {"input": "a" * 400}, {"input": ["a"] * 2049}, {"dimensions": 65}, {"model": "ranker"}],
)
def test_bad_embeddings_are_refused(client, fields):
    with pytest.raises(openai.BadRequestError):
        client.embeddings.create(**{"model": "encoder", "input": "a"} | fields)


def test_models_are_found_by_name_or_by_task(client, server, files):
    assert [each.id for each in client.models.list()] == list(files)
    assert client.models.retrieve("encoder").capabilities == ["embedding"]
    assert server.post("/v1/embeddings", input="a").json()["model"] == "encoder"
    with pytest.raises(openai.NotFoundError, match="the models are chat, thinker") as refusal:
        client.completions.create(model="other", prompt="a")
    assert refusal.value.code == "model_not_found"
