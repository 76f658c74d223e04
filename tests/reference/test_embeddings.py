"""Encoders beside transformers, sentence-transformers and llama.cpp."""

from pydoc_data.topics import topics

import llama_cpp
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import puna
from puna.convert import convert
from puna.hub import convert_to

EMBEDDER, RANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
PASSAGES = [" ".join(topics[name].split()[20:100]) for name in sorted(topics)[:24]]
TEXTS = ["", "Hi", "Crème BRÛLÉE, naïve 中文 🦙", "x = f(y);\r\n\tz", *PASSAGES]


def cosines(ours, theirs):
    return (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)


@pytest.mark.parametrize("head", ["Model", "ForMaskedLM", "ForSequenceClassification"])
@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta"])
def test_random_encoders(family, head, tmp_path):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        vocab_size=100, hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=2,
        max_position_embeddings=80, num_labels=3,
    )  # fmt: skip
    model = getattr(transformers, family + head)(config).eval()
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("Norm.weight" in name), std=0.15)
    model.save_pretrained(tmp_path)
    convert(tmp_path, tmp_path / "model.gguf", "f32")
    with puna.Model(tmp_path / "model.gguf") as ours, torch.no_grad():
        tokens = torch.randint(3, 100, (2, ours.context))
        wanted = model(tokens, output_hidden_states=True)
        states = ours.embed(tokens.tolist(), pooling="none", normalize=False)
        np.testing.assert_allclose(states, wanted.hidden_states[-1], atol=5e-3)
        if "Classification" in head:
            np.testing.assert_allclose(ours.embed(tokens.tolist()), wanted.logits, atol=5e-3)


def test_the_vectors_of_sentence_transformers():
    wanted = SentenceTransformer(EMBEDDER).encode(TEXTS)
    with puna.Model(EMBEDDER) as model:
        found = cosines(model.embed(TEXTS), wanted)
    assert found.min() > 0.99999


def test_the_ranking_of_a_cross_encoder():
    reference = CrossEncoder(RANKER, activation_fn=torch.nn.Identity())
    with puna.Model(RANKER) as model:
        for query in ("How do I delete a variable?", "what does the break statement do"):
            wanted, ranked = reference.rank(query, PASSAGES), model.rerank(query, PASSAGES)
            assert [each.index for each in ranked] == [each["corpus_id"] for each in wanted]
            assert [each.score for each in ranked] == pytest.approx(
                [each["score"] for each in wanted], abs=0.02
            )


def test_llama_cpp_runs_the_conversion(tmp_path):
    convert_to(EMBEDDER, path := tmp_path / "model.gguf", "f16")
    wanted = np.array(llama_cpp.Llama(str(path), embedding=True, verbose=False).embed(TEXTS))
    with puna.Model(path) as model:
        assert cosines(model.embed(TEXTS), wanted).min() > 0.9999


def test_a_decoders_states():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with puna.Model(f"{name}:F16", context=512) as model, torch.no_grad():
        reference = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        wanted = reference(torch.tensor([model.tokenize(PASSAGES[0])])).last_hidden_state[0].numpy()
        assert cosines(model.embed(PASSAGES[0], pooling="none"), wanted).min() > 0.9999
