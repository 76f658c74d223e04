import json

import pytest

from puna.tools.batch import lines
from puna.tools.batch.lines import BadLine, Request, read_lines
from tests.batch_files import request

ONE, TWO = (json.dumps(request(index), ensure_ascii=False).encode() for index in (1, 2))
BOM = "\ufeff".encode()


@pytest.fixture
def read(tmp_path):
    def read(content, settings=""):
        (tmp_path / "in.jsonl").write_bytes(content)
        return list(read_lines(tmp_path / "in.jsonl", settings))

    return read


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        (BOM + ONE + b"\r\n" + TWO + b"\r\n", [1, 2]),
        (ONE + b"\r" + TWO, [1, 2]),
        (b"\n  \n" + ONE + b" \t\n\n" + TWO + b"\n\n", [3, 5]),
        (BOM + ONE + b"\n" + BOM + TWO, [1, 2]),
    ],
)
def test_files_work_as_people_save_them(read, content, numbers):
    plain, saved = read(ONE + b"\n" + TWO + b"\n"), read(content)
    assert [(each.id, each.text) for each in saved] == [(each.id, each.text) for each in plain]
    assert [each.number for each in saved] == numbers


def test_only_newlines_end_a_line(read):
    text = "a\u2028b\x85c"
    [line] = read(json.dumps(request(1, custom_id=text), ensure_ascii=False).encode())
    assert isinstance(line, Request)
    assert line.custom_id == text


@pytest.mark.parametrize(
    ("bad", "code", "words"),
    [
        (b"{oops", "invalid_json", "column 2"),
        (b"[1]", "invalid_json", "one JSON object"),
        (b"[" * 100_000, "invalid_json", "cannot be read"),
        (b"9" * 5000, "invalid_json", "cannot be read"),
        (ONE.decode().encode("latin-1"), "invalid_encoding", "UTF-8"),
        (request(3, custom_id=None), "invalid_custom_id", "missing"),
        (request(3, custom_id=7), "invalid_custom_id", "not 7"),
        (request(3, custom_id="r1"), "duplicate_custom_id", "line 1"),
        (request(3, method="GET"), "invalid_method", "'GET'"),
        (request(3, url="/v1/images"), "invalid_url", "'/v1/images'"),
        (request(3, url=[]), "invalid_url", "[]"),
        (request(3, body="text"), "invalid_body", "object"),
        (request(3, body={"stream": True}), "invalid_body", "stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_harms_no_other(read, bad, code, words):
    first, line, last = read(
        b"\n".join([ONE, bad if isinstance(bad, bytes) else json.dumps(bad).encode(), TWO])
    )
    assert (type(first), type(line), type(last)) == (Request, BadLine, Request)
    assert (line.number, line.code) == (2, code)
    assert words in line.message


@pytest.mark.parametrize("excess", [1, 2, 1000])
def test_a_line_past_the_limit_counts_as_one(read, monkeypatch, excess):
    monkeypatch.setattr(lines, "LONGEST_LINE", limit := len(ONE.decode()))
    first, long, last = read(b"\n".join([ONE, b"x" * (limit + excess), TWO]))
    assert (type(first), long.code, last.number, type(last)) == (Request, "line_too_long", 3, Request)


def test_an_id_depends_on_the_text_and_the_settings(read):
    ids = [read(*each)[0].id for each in [(ONE,), (ONE.replace(b"thing", b"other"),), (ONE, "other")]]
    assert len(set(ids)) == 3
