import json

import numpy as np
import pytest

from puna.formats.writer import write_gguf
from tests.tokenizers.samples import byte_level_keys, load

KEYS = byte_level_keys(add_bos_token=True)
TOKENIZER = load(KEYS)


@pytest.fixture
def vocabulary(tmp_path):
    """A file with no tensors, of an architecture that Puna does not run."""
    types = np.array(KEYS["tokenizer.ggml.token_type"], np.int32)
    keys = KEYS | {"general.architecture": "novel", "tokenizer.ggml.token_type": types}
    write_gguf(tmp_path / "vocabulary.gguf", keys, [])
    return tmp_path / "vocabulary.gguf"


def test_each_token_has_one_safe_line(puna, vocabulary):
    status, output, _ = puna("tokenize", vocabulary, "<|im_end|>\né\x1b", "--show-count")
    assert status == 0
    assert output.splitlines() == [
        "     1 -> '<s>'",
        "     4 -> '<|im_end|>'",
        r"    16 -> '\n'",
        r"   201 -> '\xc3'",
        r"   175 -> '\xa9'",
        r"    33 -> '\x1b'",
        "Total number of tokens: 6",
    ]


def test_plain_ids(puna, vocabulary):
    _, output, _ = puna("tokenize", vocabulary, "-p", "<s>red", "--ids", "--no-bos", "--no-parse-special")
    assert json.loads(output) == TOKENIZER.encode("<s>red")


def test_a_file_or_a_pipe_is_read_as_people_save_it(puna, vocabulary, tmp_path):
    saved = "\ufeffred\r\n".encode()
    (tmp_path / "text").write_bytes(saved)
    for flags in (["-f", tmp_path / "text"], ["--stdin"], []):
        _, output, _ = puna("tokenize", vocabulary, "--ids", *flags, stdin=saved)
        assert json.loads(output) == TOKENIZER.encode("red\n", add_bos=True)


def test_faults_take_one_line(puna, vocabulary, tmp_path):
    write_gguf(tmp_path / "bare.gguf", {"general.architecture": "llama"}, [])
    for arguments, cause in [
        ([vocabulary, "a", "--stdin"], "only once"),
        ([vocabulary, "-f", tmp_path / "absent"], "absent"),
        ([tmp_path / "bare.gguf", "a"], "no vocabulary"),
    ]:
        status, output, error = puna("tokenize", *arguments)
        assert (status, output, error.count("\n")) == (1, "", 1) and cause in error
