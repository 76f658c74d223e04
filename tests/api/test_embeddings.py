import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import puna
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.tiny_models import stored, tiny_encoder, tiny_model, write_gguf

RANDOM = random.Random(0)
TEXTS = [RANDOM.choices(range(5, 290), k=length) for length in [1, 2, 300, 31, 32, 33, 257, *range(3, 150)]]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embeddings")
    made = {"encoder": tiny_encoder(), "ranker": tiny_encoder(labels=1), "decoder": tiny_model(context=300)}
    return {name: write_gguf(folder / f"{name}.gguf", *model) for name, model in made.items()}


def interpreted(path, result, tokens, **fields):
    chunk = Chunk(tokens, range(len(tokens)), 0, range(10), 0, states=range(len(tokens)), **fields)
    return Interpreter(build_network(read_gguf(path)).results[result]).run([chunk])


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_each_pooling(files, kind):
    tokens = TEXTS[5]
    states = interpreted(files[kind], "states", tokens)
    wanted = {"none": states, "mean": states.mean(0), "cls": states[0], "last": states[-1]}
    wanted[None] = wanted["mean" if kind == "encoder" else "last"]
    with puna.Model(files[kind]) as model:
        for pooling, rows in wanted.items():
            assert_allclose(model.embed([tokens], pooling=pooling, normalize=False)[0], rows, atol=5e-3)
            unit = rows / np.linalg.norm(rows, axis=-1, keepdims=True)
            assert_allclose(model.embed([tokens], pooling=pooling)[0], unit, atol=1e-3)


def test_the_file_chooses_the_pooling(tmp_path):
    with puna.Model(write_gguf(tmp_path / "m.gguf", *tiny_encoder(pooling=2))) as model:
        assert_array_equal(model.embed("the thing"), model.embed(["the thing"], pooling="cls")[0])


@pytest.mark.parametrize("pooling", ["mean", "cls", "last"])
@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_a_list_gives_the_bits_of_each_text_alone(files, kind, pooling):
    with puna.Model(files[kind], threads=1) as model:
        alone = np.concatenate([model.embed([text], pooling=pooling) for text in TEXTS])
        steps = model.stats.steps
        assert_array_equal(model.embed(TEXTS, pooling=pooling), alone)
        assert kind == "decoder" or model.stats.steps - steps < len(TEXTS) / 5
    with puna.Model(files[kind], batch_size=7, cache_size=300) as model, ThreadPoolExecutor(3) as threads:
        for vectors in threads.map(lambda _: model.embed(TEXTS[:20], pooling=pooling), range(3)):
            assert_array_equal(vectors, alone[:20])


def test_a_decoder_embeds_between_the_tokens_of_a_reply(files):
    with puna.Model(files["decoder"], cache_size=900) as model:
        options = {"max_tokens": 20, "seed": 1, "ignore_eos": True}
        reply, vectors = model.generate(TEXTS[4], **options), model.embed(TEXTS[:9], pooling="mean")
        stream = model.stream(TEXTS[4], **options)
        assert_array_equal(model.embed(TEXTS[:9], pooling="mean"), vectors)
        assert stream.result().tokens == reply.tokens


def test_a_text_is_closed_and_stays_text(files):
    with puna.Model(files["encoder"]) as model:
        for text in ("", "a </s> b"):
            tokens = [1, *model.tokenize(text, add_bos=False), 2]
            assert tokens.count(2) == 1
            assert_array_equal(model.embed(text), model.embed([tokens])[0])
            assert_array_equal(model.embed([text.encode()]), model.embed([tokens]))
        assert model.embed([]).shape == (0, 64)


def test_a_long_text_is_cut_only_on_request(files):
    with puna.Model(files["encoder"], context=4096) as model:
        assert model.context == 300
        with pytest.raises(puna.PromptTooLongError, match=r"text 1 has 402 tokens, but the context is 300"):
            model.embed(["a", "a" + " a" * 399])
        assert_array_equal(model.embed("a" + " a" * 399, truncate=True), model.embed("a" + " a" * 297))


def test_reranking_tells_the_two_texts_apart(files):
    documents = ["the thing", "", "in the inn", "the thing"]
    with puna.Model(files["ranker"]) as model:
        ranked, query = model.rerank("a hat", documents), model.tokenize("a hat", add_eos=True)
        for each in ranked:
            rest = model.tokenize(documents[each.index], add_bos=False, add_eos=True)
            wanted = interpreted(
                files["ranker"], "ranks", query + rest, types=[0] * len(query) + [1] * len(rest)
            )
            assert (each.document, each.score) == (
                documents[each.index],
                pytest.approx(wanted[0, 0], abs=2e-3),
            )
        assert ranked == sorted(ranked, key=lambda each: (-each.score, each.index)) and len(ranked) == 4
        assert model.rerank("a", []) == []
        with pytest.raises(puna.PromptTooLongError, match="document 0"):
            model.rerank("a", [" a" * 400])
        assert len(model.rerank("a", [" a" * 400], truncate=True)) == 1
        with pytest.raises(puna.PromptTooLongError, match="the query has"):
            model.rerank(" a" * 400, ["a"], truncate=True)


def test_a_classifier_of_one_row_may_be_stored_as_a_vector(files, tmp_path):
    metadata, tensors = tiny_encoder(labels=1)
    tensors["cls.output.weight"] = replace(tensors["cls.output.weight"], shape=(64,))
    with (
        puna.Model(write_gguf(tmp_path / "m.gguf", metadata, tensors)) as flat,
        puna.Model(files["ranker"]) as model,
    ):
        assert flat.rerank("a", ["b"]) == model.rerank("a", ["b"])


def test_a_classifier_without_its_pooler_is_reported(files, tmp_path, caplog):
    metadata, tensors = tiny_encoder(labels=1)
    puna.Model(files["ranker"]).close()
    assert "pooler" not in caplog.text
    del tensors["cls.weight"], tensors["cls.bias"]
    puna.Model(write_gguf(tmp_path / "m.gguf", metadata, tensors)).close()
    assert "without the pooler" in caplog.text


def test_damaged_weights_give_an_error_and_no_vector(tmp_path):
    metadata, tensors = tiny_encoder(labels=1)
    tensors["blk.0.ffn_down.bias"] = stored(np.full(64, np.nan))
    with puna.Model(write_gguf(tmp_path / "m.gguf", metadata, tensors)) as model:
        for call in (lambda: model.embed("a", pooling="mean"), lambda: model.rerank("a", ["b"])):
            with pytest.raises(puna.ModelFileError, match="not finite"):
                call()


def test_an_encoder_neither_drafts_nor_takes_a_draft(files):
    with pytest.raises(puna.InputError, match="the draft model is an encoder"):
        puna.Model(files["decoder"], draft_model=files["encoder"])
    with pytest.raises(puna.InputError, match="the model is an encoder"):
        puna.Model(files["encoder"], draft_model=files["decoder"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.generate("a"), "is an encoder"),
        (lambda model: model.logits("a"), "is an encoder"),
        (lambda model: model.sequence(), "is an encoder"),
        (lambda model: model.rerank("a", ["b"]), "no classifier"),
        (lambda model: model.embed("a", pooling="max"), "pooling must be"),
        (lambda model: model.embed(None), "must be a list"),
        (lambda model: model.embed(["a", None]), "text 1 must be a string or a list of ids, not None"),
        (lambda model: model.embed([[]]), "text 0 is empty"),
        (lambda model: model.embed([[5, 999]]), "outside the vocabulary"),
    ],
)
def test_faults(files, call, cause):
    with puna.Model(files["encoder"]) as model:
        with pytest.raises(puna.InputError, match=cause):
            call(model)
        assert model.embed("a").shape == (64,)
