"""`imatrix` and `perplexity` beside llama.cpp's programs."""

from pydoc_data.topics import topics

import numpy as np
import pytest

from benchmarks.files import model_file
from benchmarks.measuring import figure, find, run
from puna.formats.importance import read_importance, read_matrix
from puna.formats.reader import read_gguf
from puna.workshop import imatrix, perplexity
from tests.designs import TINY
from tests.tiny_models import write_tiny_model
from tests.workshop.measuring import write_text

CHUNKS, FLAGS = {"context": 128, "chunks": 2}, ["-c", 128, "-b", 128, "--chunks", 2, "-t", 1]


def llama(tool, *arguments, until=""):
    program = find(tool) or pytest.skip(f"llama-{tool} is neither on PATH nor beside LLAMA_SERVER")
    return run(program, *arguments, until=until)


@pytest.fixture
def text(tmp_path):
    return write_text(tmp_path, topics["execmodel"])


@pytest.fixture
def experts(tmp_path):
    return write_tiny_model(tmp_path / "experts.gguf", experts=4, width=256, hidden=256)


def check_same_sums(model, text, folder):
    """Caches round differently, which may turn a close choice of experts."""
    llama("imatrix", "-m", model, "-f", text, "-o", folder / "theirs.gguf", "--process-output", *FLAGS)
    ours = read_matrix(imatrix(model, text, folder / "ours.gguf", process_output=True, **CHUNKS))
    theirs = read_matrix(folder / "theirs.gguf")
    # Older builds of llama.cpp leave out an output matrix that is also the embedding.
    assert ours.sums.keys() - {"token_embd.weight"} == theirs.sums.keys() - {"token_embd.weight"}
    errors = []
    for name, wanted in theirs.sums.items():
        got = ours.sums[name]
        assert got.counts.sum() == wanted.counts.sum()
        assert np.abs(got.counts - wanted.counts).max() <= 1
        errors.append(np.abs(got.squares - wanted.squares).sum() / wanted.squares.sum())
    print(f"\n{model.name}: the sums differ by {np.median(errors):.3%}, and at most by {max(errors):.3%}")
    assert max(errors) < 0.01


def test_a_real_models_sums_agree(text, tmp_path):
    check_same_sums(model_file("SmolLM2-135M", "F16"), text, tmp_path)


def test_the_sums_of_experts_agree(experts, text, tmp_path):
    check_same_sums(experts, text, tmp_path)


@pytest.mark.parametrize("design", ["phi3", "gpt2", "gpt-oss", "deepseek2", "gemma4", "qwen35moe", "llada"])
def test_the_sums_of_fused_latent_and_recurrent_layers_agree(design, text, tmp_path):
    check_same_sums(TINY[design].write(tmp_path / f"{design}.gguf"), text, tmp_path)


def test_llama_cpp_uses_our_file_and_we_read_its_older_format(experts, text, tmp_path):
    ours, older = tmp_path / "ours.gguf", tmp_path / "older.dat"
    imatrix(experts, text, ours, **CHUNKS)
    llama("imatrix", "-m", experts, "--in-file", ours, "-o", older, "--output-format", "dat")
    converted = read_importance(older)
    for name, means in read_importance(ours).items():
        np.testing.assert_allclose(converted[name].ravel(), means.ravel(), rtol=1e-5)
    llama("quantize", "--imatrix", ours, experts, tmp_path / "small.gguf", "Q2_K_S", 1)  # It needs a matrix.
    assert read_gguf(tmp_path / "small.gguf").metadata["quantize.imatrix.entries_count"] == 16


def test_perplexity_and_divergence_agree(text, tmp_path):
    base, model = (model_file("SmolLM2-135M", each) for each in ("F16", "Q8_0"))
    saved = ["--kl-divergence-base", tmp_path / "logits", *FLAGS]
    alone = llama("perplexity", "-m", base, "-f", text, *saved, until="PPL =")
    # In steps of 32 tokens or more, a build with BLAS would not round activations as llama.cpp usually does.
    compared = llama("perplexity", "-m", model, "--kl-divergence", "-ub", 16, *saved, until="Same top p:")
    (result,) = perplexity(model, text, base=base, **CHUNKS)
    pairs = [
        (result.comparison.base_perplexity, figure("PPL =", alone), 0.001),
        (result.perplexity, figure(r"Mean PPL\(Q\) +:", compared), 0.01),
        # Each engine's own rounding is about as large as Q8_0's, and there are few tokens.
        (result.comparison.kl_divergence, figure(r"Mean +KLD:", compared), 0.1),
        (100 * result.comparison.top_agreement, figure("Same top p:", compared), 0.05),
    ]
    print("\n", pairs)
    for ours, theirs, tolerance in pairs:
        assert ours == pytest.approx(theirs, rel=tolerance)


def test_divergence_agrees_where_rounding_is_no_part_of_it(text, tmp_path):
    base, model = (write_tiny_model(tmp_path / f"{seed}.gguf", seed=seed) for seed in (0, 1))
    saved = ["--kl-divergence-base", tmp_path / "logits", *FLAGS]
    llama("perplexity", "-m", base, "-f", text, *saved)
    compared = llama("perplexity", "-m", model, "--kl-divergence", *saved, until="Same top p:")
    (result,) = perplexity(model, text, base=base, **CHUNKS)
    assert result.perplexity == pytest.approx(figure(r"Mean PPL\(Q\) +:", compared), rel=0.001)
    assert result.comparison.kl_divergence == pytest.approx(figure(r"Mean +KLD:", compared), rel=0.001)


def test_a_plot_names_each_model(text, tmp_path):
    base, *models = (
        write_tiny_model(tmp_path / f"tiny-${each}$.gguf", format=each) for each in ("F32", "F16", "Q8_0")
    )
    perplexity(models, text, base=base, plot=tmp_path / "plot.svg", **CHUNKS)
    drawn = (tmp_path / "plot.svg").read_text()
    assert all(each in drawn for each in ("$F16$", "$Q8_0$", "KL divergence"))
    assert drawn.count("tiny") == 1
