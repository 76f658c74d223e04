import errno
import os
import shutil
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from puna.cli.app import app
from puna.errors import CancelledError, InputError, ModelFileError
from puna.formats.importance import ImportanceMatrix, Sums, read_importance, read_matrix, write_matrix
from puna.workshop import imatrix, imatrix_statistics
from tests.tiny_models import write_tiny_model
from tests.workshop.measuring import TEXT, chunks_of, defined_sums, write_text

SHORT = {"context": 32, "chunks": 3, "threads": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("importance") / "model.gguf", experts=4, hidden=72)


@pytest.fixture
def text(tmp_path):
    return write_text(tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "imatrix.gguf"


def older_file(entries, ending=b""):
    parts = [
        struct.pack(f"<i{len(name)}sii{len(values)}f", len(name), name.encode(), chunks, len(values), *values)
        for name, (chunks, values) in entries.items()
    ]
    return struct.pack("<i", len(entries)) + b"".join(parts) + ending


def test_the_sums_are_those_that_the_graph_defines(model, text, out):
    imatrix(model, text, out, process_output=True, **SHORT)
    got, wanted = read_matrix(out), defined_sums(model, chunks_of(model, 32, 3))
    assert got.sums.keys() == wanted.keys()
    assert (got.chunk_count, got.chunk_size, got.datasets) == (3, 32, ["text.txt"])
    for name, (squares, counts) in wanted.items():
        assert counts.sum() == 96 * (2 if "exps" in name else 1)
        np.testing.assert_array_equal(got.sums[name].counts, counts)
        np.testing.assert_allclose(got.sums[name].squares, squares, rtol=0.01)


def test_threads_steps_and_the_way_a_text_is_saved_change_no_bit(model, text, out):
    assert "output.weight" not in read_matrix(imatrix(model, text, out, **SHORT)).sums
    first = out.read_bytes()
    text.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    imatrix(model, text, out, **SHORT | {"threads": 3, "batch_size": 7})
    assert out.read_bytes() == first


def test_a_cancelled_run_resumes_from_its_last_save(model, text, out, tmp_path):
    whole = read_matrix(imatrix(model, text, tmp_path / "whole", save_frequency=2, **SHORT))
    with pytest.raises(CancelledError):
        imatrix(
            model,
            text,
            out,
            output_frequency=2,
            progress=lambda p: (p.stage, p.done) != ("measure", 3),
            **SHORT,
        )
    assert out.read_bytes() == (tmp_path / "whole.at_2").read_bytes()
    imatrix(model, text, tmp_path / "rest", in_files=out, from_chunk=2, **SHORT | {"chunks": 1})
    resumed = read_matrix(tmp_path / "rest")
    assert resumed.chunk_count == 3
    for name, sums in whole.sums.items():
        np.testing.assert_allclose(resumed.sums[name].squares, sums.squares, rtol=1e-6)
        np.testing.assert_array_equal(resumed.sums[name].counts, sums.counts)


def test_control_tokens_are_text_unless_asked_for(model, tmp_path, out):
    text = write_text(tmp_path, "<|im_start|>" * 40)
    for special, chunks in (False, 15), (True, 1):
        assert read_matrix(imatrix(model, text, out, context=32, parse_special=special)).chunk_count == chunks


def test_both_formats_combine_by_their_counts(tmp_path, out):
    older, newer = tmp_path / "older.dat", tmp_path / "newer"
    older.write_bytes(older_file({"w": (2, [2, 4, 6, 8])}, struct.pack("<ii4s", 2, 4, b"wiki")))
    sums = Sums(np.array([[3072.0, 4096], [0, 0]]), np.array([[1024.0], [0]]))
    write_matrix(newer, ImportanceMatrix({"w": sums}, ["news"], 5))
    assert read_importance(older)["w"].tolist() == [[1, 2, 3, 4]]
    assert read_importance(newer)["w"].tolist() == [[3, 4], [1, 1]]
    both = read_matrix(imatrix(output=out, in_files=[older, newer]))
    assert (both.datasets, both.chunk_count) == (["wiki", "news"], 7)
    assert read_importance(out)["w"].tolist() == [[2, 3], [3, 4]]


def test_a_file_that_names_no_text_gets_a_name_as_llama_quantize_needs(tmp_path, out):
    (tmp_path / "oldest.dat").write_bytes(older_file({"w": (1, [1, 2])}))
    assert read_matrix(imatrix(output=out, in_files=tmp_path / "oldest.dat")).datasets == ["unknown"]


@pytest.mark.parametrize(
    "content",
    [b"", b"plain text", bytes(64), older_file({"w": (1, [1, 2])})[:-1], older_file({"w": (1, [np.nan])})],
)
def test_a_damaged_matrix_is_refused(out, content):
    out.write_bytes(content)
    with pytest.raises(ModelFileError, match=r"not an importance matrix|NaN"):
        read_importance(out)


@pytest.mark.parametrize("name", ["blk.0.attn_q.weight", "blk.9.attn_q.weight"])
def test_another_models_matrix_is_refused_before_loading(model, text, out, tmp_path, name):
    (tmp_path / "other").write_bytes(older_file({name: (1, [1] * 48)}))
    with pytest.raises(InputError, match=r"(another|different) model"):
        imatrix(model, text, out, in_files=tmp_path / "other", progress=lambda _: False, **SHORT)


def test_no_input_is_overwritten(model, text, out, tmp_path):
    os.link(model, tmp_path / "link")
    earlier = imatrix(model, text, tmp_path / "imatrix.gguf.at_4", **SHORT)
    for output in (text, tmp_path / "link", earlier, out):
        with pytest.raises(InputError, match=r"overwrite the input|will not replace"):
            imatrix(model, text, output, in_files=earlier, save_frequency=1, **SHORT)


def test_only_an_importance_matrix_is_replaced(model, text, out, tmp_path):
    for content in model.read_bytes(), b"notes":
        out.write_bytes(content)
        with pytest.raises(InputError, match="not an importance matrix, so Puna will not replace"):
            imatrix(model, text, out, **SHORT)
        assert out.read_bytes() == content
    for content in b"", older_file({"w": (1, [1, 2])}):
        out.write_bytes(content)
        assert read_matrix(imatrix(model, text, out, **SHORT)).chunk_count == 3


def test_matrices_of_other_layers_are_not_combined(model, text, out, tmp_path):
    def older(name, *weights):
        (tmp_path / name).write_bytes(older_file({f"blk.{each}.weight": (1, [1] * 64) for each in weights}))
        return tmp_path / name

    shallow, deep = older("shallow", "0.attn_q"), older("deep", "0.attn_q", "1.attn_q")
    dense, routed = older("dense", "0.attn_q", "0.ffn_up"), older("routed", "0.attn_q", "0.ffn_gate_inp")
    for sources, earlier in [
        ((None, None), [shallow, deep]), ((None, None), [dense, routed]), ((model, text), shallow),
    ]:  # fmt: skip
        with pytest.raises(InputError, match="different models: only one has"):
            imatrix(*sources, out, in_files=earlier, **SHORT)
    partial = [older(each, "0.attn_q", f"0.ffn_{each}_exps") for each in ("up", "down")]
    assert len(read_matrix(imatrix(output=out, in_files=partial)).sums) == 3


def test_a_disk_that_fills_leaves_the_last_save(model, text, out, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    def fill_after_two(progress):
        if (progress.stage, progress.done) == ("measure", 2):
            monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(OSError, match=r"full: .*imatrix\.gguf"):
        imatrix(model, text, out, output_frequency=1, progress=fill_after_two, **SHORT)
    assert read_matrix(out).chunk_count == 2 and set(tmp_path.iterdir()) == {text, out}


def test_a_full_disk_is_found_before_loading(model, text, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    with pytest.raises(OSError, match="the disk has"):
        imatrix(model, text, out, progress=lambda _: False, **SHORT)


def test_statistics(out):
    squares = {"blk.10.w": [[8.0, 0], [0, 0]], "blk.2.w": [[2.0, 2], [2, 2]]}
    counts = {"blk.10.w": [[2.0], [0]], "blk.2.w": [[1.0], [1]]}
    sums = {name: Sums(np.array(squares[name]), np.array(counts[name])) for name in squares}
    write_matrix(out, ImportanceMatrix(sums))
    even, peaked = imatrix_statistics(out)
    assert (even.name, even.sum, even.deviation) == ("blk.2.w", 8, 0)
    assert (even.entropy, even.cosine) == (1, None)
    assert (peaked.max, peaked.mean, peaked.entropy) == (4, 2, 0)
    assert (peaked.cosine, peaked.unused_experts) == (0.5, 1)


def test_the_command_writes_a_file_and_shows_it(model, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = CliRunner().invoke
    made = run(app, ["imatrix", str(model), "-f", str(text), "-c", "32", "--chunks", "2"])
    assert made.stderr == "Wrote imatrix.gguf (16 tensors, 2 chunks)\n"
    shown = run(app, ["imatrix", "--in-file", "imatrix.gguf", "--show-statistics"]).stdout.splitlines()
    assert len(shown) == 17 and shown[1].split()[:2] == ["blk.0.attn_k.weight", "64"]
