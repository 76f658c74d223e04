"""How encoders' checkpoints vary. `tests/reference` checks what their conversions compute."""

import json

import numpy as np
import pytest

import puna
from puna.errors import ModelFileError, UnsupportedError
from tests.convert.checkpoints import CONFIG, HIDDEN, VOCABULARY, WIDTH, random, write_checkpoint

BERT = CONFIG | {"architectures": ["BertModel"], "model_type": "bert"}


def bert_tensors(prefix="", norm=("weight", "bias")):
    layer, tensors = "encoder.layer.0", {"embeddings.position_ids": np.arange(256)}
    for name, rows in [("word", VOCABULARY), ("position", 256), ("token_type", 2)]:
        tensors[f"embeddings.{name}_embeddings.weight"] = random(rows, WIDTH)
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        tensors |= {f"{name}.LayerNorm.{part}": random(WIDTH) for part in norm}
    shapes = {
        f"{layer}.attention.{name}": (WIDTH, WIDTH)
        for name in ("self.query", "self.key", "self.value", "output.dense")
    }
    shapes |= {
        f"{layer}.intermediate.dense": (HIDDEN, WIDTH),
        f"{layer}.output.dense": (WIDTH, HIDDEN),
        "pooler.dense": (WIDTH, WIDTH),
    }
    for name, shape in shapes.items():
        tensors |= {f"{name}.weight": random(*shape), f"{name}.bias": random(shape[0])}
    return {prefix + name: values for name, values in tensors.items()}


def write_encoder(folder, pooling, modules=("Transformer", "Pooling", "Normalize")):
    listed = [{"type": f"sentence_transformers.models.{name}"} for name in modules]
    write_checkpoint(folder, bert_tensors(), BERT, {"modules.json": json.dumps(listed)})
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    return folder


def test_a_folder_converts_to_f16_with_its_pooling(tmp_path):
    for pooling, number in [
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, 2),
        ({"pooling_mode": "mean"}, 1),
    ]:
        with puna.Model(write_encoder(tmp_path, pooling)) as model:
            assert (model.metadata["bert.pooling_type"], model.metadata["general.file_type"]) == (number, 1)
            assert model.embed("the").shape == (WIDTH,)


def test_an_old_checkpoint_with_a_training_head(tmp_path):
    tensors = bert_tensors("bert.", ("gamma", "beta")) | {"cls.predictions.bias": random(VOCABULARY)}
    write_checkpoint(tmp_path, tensors, BERT | {"architectures": ["BertForMaskedLM"]})
    with puna.Model(tmp_path) as model:
        assert "bert.pooling_type" not in model.metadata and model.embed("the").shape == (WIDTH,)


def test_what_would_change_the_vectors_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="max_tokens"):
        puna.Model(write_encoder(tmp_path, {"pooling_mode_max_tokens": True}))
    with pytest.raises(UnsupportedError, match="'Dense' module"):
        puna.Model(write_encoder(tmp_path, {"pooling_mode": "mean"}, ["Transformer", "Pooling", "Dense"]))
    (tmp_path / "modules.json").write_text("{")
    with pytest.raises(ModelFileError, match=r"modules\.json is not valid JSON"):
        puna.Model(tmp_path)
