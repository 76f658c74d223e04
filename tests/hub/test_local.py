from pathlib import Path

import pytest

from puna.errors import ModelNotFoundError, UnsupportedError
from puna.formats.reader import read_gguf
from puna.hub import resolve
from puna.hub.cache import list_entries, remove_model
from puna.hub.variants import choose_variant, find_variants
from tests.convert.checkpoints import write_checkpoint
from tests.formats.raw_gguf import raw_gguf


def test_a_path_that_exists_wins_over_a_repository(tmp_path, monkeypatch, hub):
    monkeypatch.chdir(tmp_path)
    Path("owner").mkdir()
    Path("owner/repo").write_bytes(raw_gguf())
    assert resolve("owner/repo") == resolve("owner") == Path("owner/repo")
    assert not hub.requests


@pytest.mark.parametrize(
    "source", ["", "llama", "models/x.gguf", "./a/b", "a/b/c", Path("a/b"), "\0", "x" * 5000]
)
def test_a_missing_path_is_not_looked_for_on_the_hub(source, hub):
    with pytest.raises(ModelNotFoundError):
        resolve(source)
    assert not hub.requests


def test_a_folder_of_ggufs(tmp_path):
    with pytest.raises(ModelNotFoundError, match="holds neither"):
        resolve(tmp_path)
    for name in ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf", "mmproj-F16.gguf", "._m.gguf"]:
        (tmp_path / name).write_bytes(raw_gguf())
    assert resolve(tmp_path).name == "m-Q8_0-00001-of-00002.gguf"
    (tmp_path / "other.q4_k_m.gguf").write_bytes(raw_gguf())
    with pytest.raises(ModelNotFoundError, match=r"several models.*Q8_0, Q4_K_M"):
        resolve(tmp_path)
    assert resolve(f"{tmp_path}:Q4_K_M").name == "other.q4_k_m.gguf"


def test_a_checkpoint_is_converted_once_and_again_when_it_changes(tmp_path):
    folder, reports = write_checkpoint(tmp_path / "tiny"), []
    first = resolve(folder)
    assert read_gguf(first).tensors["output.weight"].format.name == "Q8_0"
    (folder / "README.md").write_text("A conversion does not read this.")
    assert resolve(folder, reports.append) == first and not reports
    (folder / "chat_template.jinja").write_text("new")
    assert read_gguf(resolve(folder)).metadata["tokenizer.chat_template"] == "new"
    assert len(list_entries()) == 1
    assert read_gguf(resolve(f"{folder}:f16")).tensors["output.weight"].format.name == "F16"
    with pytest.raises(ModelNotFoundError, match="could mean"):
        remove_model(str(folder))
    assert remove_model(f"{folder}:F16")[0] == f"{folder}:F16"
    assert remove_model(str(folder))[0] == f"{folder}:Q8_0" and not list_entries()


def test_a_failed_conversion_leaves_no_entry(tmp_path):
    with pytest.raises(UnsupportedError):
        resolve(write_checkpoint(tmp_path / "tiny", config={"hidden_act": "gelu"}))
    assert not list_entries()


@pytest.mark.parametrize(
    ("files", "tag", "expected"),
    [
        ("m-f16 m-Q8_0 m-Q4_K_M m-Q2_K", None, "m-Q4_K_M"),
        ("m-f16 m-Q8_0 m-IQ2_XS", None, "m-Q8_0"),
        ("model mmproj-model-f16 imatrix", None, "model"),
        ("m-Q4_K_M m-Q4_K", "q4_k", "m-Q4_K"),
        ("m-BF16 m-F16", "F16", "m-F16"),
        ("m-IQ4_XS m-UD-IQ4_XS", "IQ4_XS", "m-IQ4_XS"),
        ("m-Q4_0_4_4 m-Q4_0", "Q4_0", "m-Q4_0"),
        ("m-bf16-q8_0 m-Q6_K", "Q8_0", "m-bf16-q8_0"),
        ("m_Q8_0 m_Q6_K", "Q8_0", "m_Q8_0"),
        ("Q8_0/m Q6_K/m", "Q8_0", "Q8_0/m"),
        ("m-q8_0-00001-of-00001 m-q8_0", "Q8_0", "m-q8_0"),
        ("a-Q8_0 b-Q8_0", "b-Q8_0.gguf", "b-Q8_0"),
    ],
)
def test_which_file_a_tag_means(files, tag, expected):
    variants = find_variants([f"{name}.gguf" for name in files.split()], config=None)
    assert choose_variant(variants, tag, "here").files == (f"{expected}.gguf",)


@pytest.mark.parametrize("tag", [None, "Q8_0"])
def test_two_models_of_one_type_are_not_guessed_between(tag):
    with pytest.raises(ModelNotFoundError, match="a-Q8_0, b-Q8_0"):
        choose_variant(find_variants(["a-Q8_0.gguf", "b-Q8_0.gguf"], config=None), tag, "here")
