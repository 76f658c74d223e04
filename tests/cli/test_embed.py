import json

import pytest

from puna import Model
from tests.tiny_models import tiny_encoder, write_gguf

TEXTS = ["the thing", "", "in an inn"]


@pytest.fixture
def encoder(tmp_path):
    return write_gguf(tmp_path / "encoder.gguf", *tiny_encoder(labels=1, pooling=1))


def test_a_line_for_each_text(puna, encoder, tmp_path):
    with Model(encoder) as model:
        wanted = [{"index": index, "embedding": row.tolist()} for index, row in enumerate(model.embed(TEXTS))]
    saved = ("\ufeff" + "\r\n".join(TEXTS) + "\r\n \r\n\r\n").encode()
    (tmp_path / "texts").write_bytes(saved)
    for flags in (TEXTS, ["-f", tmp_path / "texts"], []):
        _, output, _ = puna("embed", encoder, *flags, stdin=saved)
        assert list(map(json.loads, output.splitlines())) == wanted


def test_a_query_ranks_them(puna, encoder):
    _, output, _ = puna("embed", encoder, "--query", "a", *TEXTS)
    with Model(encoder) as model:
        assert list(map(json.loads, output.splitlines())) == list(map(vars, model.rerank("a", TEXTS)))


def test_faults_take_one_line(puna, encoder):
    for arguments, cause in [
        (["embed", encoder], "no text"),
        (["embed", encoder, " a" * 400], "truncate"),
        (["embed", encoder, "--query", "a", "--pooling", "mean", "b"], "does not apply"),
        (["run", encoder, "-p", "a"], "is an encoder"),
    ]:
        status, output, error = puna(*arguments)
        assert (status, output, error.count("\n")) == (1, "", 1) and cause in error
