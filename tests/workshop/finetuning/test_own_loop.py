"""The public trainer."""

import numpy as np
import pytest

import puna
from puna.errors import InputError
from puna.formats.reader import read_gguf
from puna.workshop import Trainer, finetune
from tests.convert.checkpoints import write_checkpoint

TEXT = "the thing is in the water"


@pytest.fixture(scope="module")
def example(model):
    with puna.Model(model, vocab_only=True) as vocabulary:
        tokens = vocabulary.tokenize(TEXT, add_bos=True)
    return tokens, np.ones(len(tokens))


@pytest.mark.parametrize("options", [{}, {"full": True, "targets": ["ffn_down"]}])
def test_what_is_saved_has_the_loss_that_was_trained(model, example, tmp_path, options):
    with Trainer(model, threads=1, **options) as trainer:
        first = trainer.loss([example])
        for _ in range(3):
            trainer.accumulate([example])
            trainer.step(2e-3)
        last = trainer.loss([example])
    trainer.save(output := tmp_path / "out.gguf")
    with puna.Model(output, threads=1) if options else puna.Model(model, lora=[output], threads=1) as trained:
        assert -trained.score(example[0]).total == pytest.approx(last, rel=1e-2)
    assert last < 0.9 * first


def test_saving_spares_the_model_and_refuses_ruined_weights(model, example, tmp_path):
    with Trainer(model, threads=1) as trainer:
        with pytest.raises(InputError, match="overwrite the input"):
            trainer.save(model)
        trainer.step(1e30, weight_decay=1e6)
        trainer.step(1e30, weight_decay=1e6)
        with pytest.raises(InputError, match="not finite"):
            trainer.save(tmp_path / "out.gguf")
    assert not [*tmp_path.iterdir()]


def test_full_training_takes_a_checkpoint_as_floats(tmp_path):
    folder, own, run = write_checkpoint(tmp_path / "tiny"), tmp_path / "own.gguf", tmp_path / "run.gguf"
    with Trainer(folder, full=True, threads=1) as trainer:
        trainer.save(own)
    (data := tmp_path / "data.txt").write_text(TEXT)
    finetune(folder, data, run, full=True, epochs=1, held_out=0, threads=1)
    for path in (own, run):
        assert {each.format.name for each in read_gguf(path).tensors.values()} == {"F16", "F32"}


def test_a_copy_of_the_state_goes_on_in_another_trainer(model, example):
    def learn(trainer):
        trainer.accumulate([example])
        trainer.step(2e-3)
        return trainer.loss([example])

    with Trainer(model, threads=1) as first, Trainer(model, threads=1) as second:
        learn(first)
        for name, values in second.state().items():
            values[:] = first.state()[name]
        assert learn(first) == learn(second)
