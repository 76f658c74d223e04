import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import puna
from puna.backends.cpu import machine
from puna.cli.app import app
from puna.errors import InputError, ModelFileError, UnsupportedError
from puna.formats.blocks import FORMATS
from puna.formats.importance import ImportanceMatrix, write_matrix
from puna.formats.reader import read_gguf
from puna.workshop import perplexity
from puna.workshop.measuring.soundness import require_finite
from puna.workshop.quality.plotting import captions
from tests.convert.checkpoints import write_checkpoint
from tests.designs import TINY
from tests.tensors import stored
from tests.tiny_models import tiny_encoder, tiny_model, write_gguf, write_tiny_model
from tests.workshop.measuring import chunks_of, write_text

SHORT = {"context": 32, "chunks": 2, "threads": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("quality")


@pytest.fixture(scope="module")
def base(folder):
    return write_tiny_model(folder / "base.gguf")


@pytest.fixture(scope="module")
def model(folder):
    metadata, tensors = tiny_model()
    tensors["output_norm.weight"] = stored(np.ones(64))
    return write_gguf(folder / "model.gguf", metadata, tensors)


@pytest.fixture(scope="module")
def text(folder):
    return write_text(folder)


def never_loads(progress):
    raise AssertionError("the work began")


def logprobs(path, chunks):
    with puna.Model(path, threads=1) as model:
        logits = np.vstack([model.logits(each)[len(each) // 2 : -1] for each in chunks]).astype(float)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_every_figure_follows_from_the_logits(model, base, text):
    chunks = chunks_of(base, 301, 2)  # Each has more rows of logits than a step.
    own, truth = logprobs(model, chunks), logprobs(base, chunks)
    following = range(300), [token for each in chunks for token in each[151:]]
    divergences = (np.exp(truth) * (truth - own)).sum(1)
    result, itself = perplexity([model, base], text, base=base, context=301, chunks=2)
    assert result.tokens == 300
    assert result.perplexity == pytest.approx(np.exp(-own[following].mean()))
    assert result.perplexity_error == pytest.approx(result.perplexity * own[following].std() / 299**0.5)
    compared = result.comparison
    assert compared.base_perplexity == itself.perplexity == pytest.approx(np.exp(-truth[following].mean()))
    assert compared.kl_divergence == pytest.approx(divergences.mean(), rel=1e-5)
    assert compared.kl_divergence_99 == pytest.approx(np.quantile(divergences, 0.99), rel=1e-5)
    assert 0 < compared.top_agreement == np.mean(own.argmax(1) == truth.argmax(1)) < 1
    assert (itself.comparison.kl_divergence, itself.comparison.top_agreement) == (0, 1)


@pytest.mark.parametrize("design", ["gemma3", "granitehybrid"])
def test_windows_and_states_carry_across_steps_but_not_across_chunks(design, text, tmp_path):
    path = TINY[design].write(tmp_path / "model.gguf")
    chunks = chunks_of(path, 64, 2)
    losses = -logprobs(path, chunks)[range(62), chunks[0][33:] + chunks[1][33:]]
    (result,) = perplexity(path, text, context=64, chunks=2, batch_size=24, threads=1)
    assert result.perplexity == pytest.approx(np.exp(losses.mean()))


def test_threads_and_steps_change_no_bit(model, base, text):
    other = SHORT | {"threads": 3, "batch_size": 5}
    assert perplexity(model, text, base=base, **SHORT) == perplexity(model, text, base=base, **other)


@pytest.mark.parametrize(
    ("format", "field", "bits"),
    [("F32", "value", b"\0\0\xc0\x7f"), ("F16", "value", b"\0\x7c"), ("BF16", "value", b"\xc0\xff"),
     ("Q8_0", "d", b"\0\x7e"), ("Q4_1", "m", b"\0\xfc"), ("MXFP4", "e", b"\xff"),
     ("IQ1_M", "scales", b"\0\0\0\0\0\xc0\0\x70")],
)  # fmt: skip
def test_a_weight_that_is_no_number_is_found_where_the_text_never_goes(
    tmp_path, base, text, format, field, bits
):
    metadata, tensors = tiny_model(format=format, width=256, hidden=256, layers=1)
    table = tensors["token_embd.weight"]
    data, (offset, size) = table.data.copy(), table.format.locate(field)
    data.reshape(-1, table.format.size)[0, offset : offset + size] = list(bits)
    path = write_gguf(
        tmp_path / "bad.gguf", metadata, tensors | {"token_embd.weight": replace(table, data=data)}
    )
    require_finite(read_gguf(write_gguf(tmp_path / "sound.gguf", metadata, tensors)), threads=1)
    with pytest.raises(ModelFileError, match=r"token_embd\.weight.* NaN or infinite"):
        perplexity([base, path], text, progress=never_loads, **SHORT)


def test_models_share_the_bases_pass_as_far_as_memory_goes(model, base, text, monkeypatch):
    def measured():
        seen = []
        results = perplexity([model, base, model], text, base=base, progress=seen.append, **SHORT)
        return results, [each.done for each in seen if each.stage == "measure"]

    found = []
    for memory in 10**10, 7 * 10**8, 2 * 10**8:
        monkeypatch.setattr(machine, "available_memory", lambda memory=memory: memory)
        found.append(measured())
    results, counts = zip(*found, strict=True)
    assert counts == ([0, 3, 6], [0, 2, 4, 4, 5, 6], [0, 1, 2, 2, 3, 4, 4, 5, 6])
    assert results[0] == results[1] == results[2]


def test_a_folder_is_quantized_as_a_model_but_not_as_the_base(tmp_path, text):
    folder = write_checkpoint(tmp_path / "tiny")
    small, exact = perplexity([folder, f"{folder}:F16"], text, base=folder, **SHORT)
    assert small.comparison.kl_divergence > exact.comparison.kl_divergence == 0
    assert (small.model, exact.model) == (str(folder), f"{folder}:F16")


@pytest.mark.parametrize(
    ("models", "title", "labels"),
    [
        (["files/tiny-1B-Q4_0.gguf", "files/tiny-1B-Q4_1.gguf"], "tiny-1B", ["Q4_0", "Q4_1"]),
        (["owner/tiny:Q4_0", "owner/tiny:Q8_0"], "tiny", ["Q4_0", "Q8_0"]),
        (["a/model.gguf", "b/model.gguf"], "", ["a/model", "b/model"]),
        (["tiny-1.5B.gguf", "tiny-1.7B.gguf"], "tiny", ["1.5B", "1.7B"]),
    ],
)
def test_a_plots_labels_tell_the_models_apart(models, title, labels):
    assert captions(models) == (title, labels)


def test_logits_that_overflow_are_no_result(tmp_path, text):
    metadata, tensors = tiny_model()
    tensors["output_norm.weight"] = stored(np.full(64, 3e38))
    with pytest.raises(ModelFileError, match="logits are not finite"):
        perplexity(write_gguf(tmp_path / "large.gguf", metadata, tensors), text, **SHORT)


def test_bad_input_is_refused_before_any_work(tmp_path, model, text, monkeypatch):
    def refused(message, models=model, text=text, error=InputError, **keywords):
        with pytest.raises(error, match=message):
            perplexity(models, text, progress=never_loads, **SHORT | keywords)

    refused("has 2 tokens, and needs 32", text=write_text(tmp_path, "the"))
    refused("needs 3232 .* after the 100 that are skipped", from_chunk=100)
    (tmp_path / "wide.txt").write_text("the " * 100, encoding="utf-16")
    refused("not UTF-8", text=tmp_path / "wide.txt")
    refused("is an encoder", write_gguf(tmp_path / "encoder.gguf", *tiny_encoder()))
    metadata, tensors = tiny_model()
    metadata["tokenizer.ggml.tokens"] = [*metadata["tokenizer.ggml.tokens"][:-2], "on", "ong"]
    refused("another vocabulary", base=write_gguf(tmp_path / "other.gguf", metadata, tensors))
    write_matrix(tmp_path / "imatrix.gguf", ImportanceMatrix())
    refused(r"imatrix\.gguf: .*not a model", [model, tmp_path / "imatrix.gguf"], error=ModelFileError)
    metadata, tensors = tiny_model()
    tensors["output.weight"] = replace(tensors["output.weight"], format=FORMATS["I32"])
    strange = write_gguf(tmp_path / "strange.gguf", metadata, tensors)
    refused(r"strange\.gguf: .*does not run", [model, strange], error=UnsupportedError)
    refused("must end in", plot=tmp_path / "plot.gguf")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    refused("needs matplotlib", error=UnsupportedError, plot=tmp_path / "plot.png")


def test_the_command_prints_a_table_or_json(model, base, text):
    arguments = list(
        map(str, ["perplexity", model, base, "--base", base, "-f", text, "-c", 32, "--chunks", 2])
    )
    heading, first, second = CliRunner().invoke(app, arguments).stdout.splitlines()
    result, _ = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert "KL divergence" in heading and second.endswith("100.00%")
    assert f"{result['perplexity']:.4f}" in first and f"{result['comparison']['kl_divergence']:.6f}" in first
