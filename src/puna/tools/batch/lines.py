"""The input file, a line at a time."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from reprlib import repr as brief
from typing import Any

URLS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings")
LONGEST_LINE = 16 * 2**20


@dataclass(frozen=True)
class Request:
    """Its `id` is a hash of the line's text and the job's settings, so an answer fits nothing else."""

    id: str
    number: int
    custom_id: str
    text: str


@dataclass(frozen=True)
class BadLine:
    id: str
    number: int
    custom_id: str | None
    code: str
    message: str


class _Fault(Exception):
    """Holds a code and a message."""


def read_lines(path: Path, settings: str) -> Iterator[Request | BadLine]:
    """One for each line that is not blank."""
    first_uses: dict[str, int] = {}
    salt = _hash(settings)
    for number, text in enumerate(_texts(path), start=1):
        if not text:
            continue
        custom_id = None
        try:
            fields = _fields(text)
            custom_id = _custom_id(fields)
            if (first := first_uses.setdefault(_hash(custom_id), number)) != number:
                raise _Fault("duplicate_custom_id", f"line {first} already has this custom_id")
            _check_request(fields)
        except _Fault as fault:
            yield BadLine(_hash(salt, str(number), text), number, custom_id, *fault.args)
        else:
            yield Request(_hash(salt, text), number, custom_id, text)


def _texts(path: Path) -> Iterator[str]:
    """A line that is too long is cut just past the limit, and the rest of it is never held."""
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        pieces = iter(partial(file.readline, LONGEST_LINE + 1), "")
        for text in pieces:
            if len(text.removesuffix("\n")) > LONGEST_LINE:
                next((piece for piece in pieces if piece.endswith("\n")), None)
                yield text
            else:
                yield text.removeprefix("\ufeff").strip()  # Files that were joined keep their BOMs.


def _fields(text: str) -> dict[str, Any]:
    if len(text) > LONGEST_LINE:
        raise _Fault("line_too_long", f"the line has more than {LONGEST_LINE:,} characters")
    try:
        fields = json.loads(text.encode().decode())
    except UnicodeEncodeError:
        raise _Fault("invalid_encoding", "the line is not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise _Fault("invalid_json", f"the line is not JSON: {error.msg}, column {error.colno}") from None
    except (ValueError, RecursionError) as error:
        raise _Fault("invalid_json", f"the line cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise _Fault("invalid_json", f"each line must be one JSON object, not {brief(fields)}")
    return fields


def _custom_id(fields: dict[str, Any]) -> str:
    if not (isinstance(custom_id := fields.get("custom_id"), str) and custom_id):
        raise _Fault("invalid_custom_id", f"custom_id must be a string with some text, {_given(custom_id)}")
    return custom_id


def _check_request(fields: dict[str, Any]) -> None:
    if (method := fields.get("method", "POST")) not in ("POST", "post"):
        raise _Fault("invalid_method", f"method must be POST, {_given(method)}")
    if (url := fields.get("url")) not in URLS:
        raise _Fault("invalid_url", f"url must be one of {', '.join(URLS)}, {_given(url)}")
    if not isinstance(body := fields.get("body"), dict):
        raise _Fault("invalid_body", f"body must be a JSON object, {_given(body)}")
    if body.get("stream"):
        raise _Fault("invalid_body", "a batch cannot stream; leave out stream")


def _given(value: object) -> str:
    return "and is missing" if value is None else f"not {brief(value)}"


def _hash(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="surrogatepass")).hexdigest()[:32]
