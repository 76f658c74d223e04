"""`/rerank`, in Jina's shape and in that of Text Embeddings Inference."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from puna.api import Ranked
from puna.errors import InputError
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint, Json
from puna.protocol.llama.failures import llama_error
from puna.protocol.openai.embeddings import MOST_TEXTS
from puna.protocol.requests import Many, Request, Shape


class Document(Shape):
    unsupported: ClassVar[Mapping[str, str]] = dict.fromkeys(["image", "video"], "Puna reads only text")

    text: str | Many[str]


Documents = Annotated[list[str | Document], Field(max_length=MOST_TEXTS)]


class RerankRequest(Request):
    unsupported: ClassVar[Mapping[str, str]] = {"max_tokens_per_doc": "use truncate"}

    query: str | Document
    documents: Documents | None = None
    texts: Documents | None = None
    top_n: int | None = Field(None, ge=0)
    return_documents: bool = False
    return_text: bool = False
    raw_scores: bool = True
    truncate: bool = False
    truncation_direction: Literal["right", "Right"] = "right"


def respond(request: RerankRequest, served: Served, call: Call) -> Answer:
    if (request.documents is None) == (request.texts is None):
        raise InputError("give either documents or texts")
    embedder = served.embedder(call.is_cancelled, truncate=request.truncate)
    documents = map(_text, request.documents or request.texts or [])
    best = embedder.rerank(_text(request.query), documents)[: request.top_n]
    if request.texts is not None:
        return [_tei_entry(each, request) for each in best]
    return {
        "model": served.name,
        "object": "list",
        "usage": {"prompt_tokens": embedder.tokens_read, "total_tokens": embedder.tokens_read},
        "results": [_jina_entry(each, request) for each in best],
    }


def _text(given: str | Document) -> str:
    return given if isinstance(given, str) else "".join(given.text)


def _tei_entry(ranked: Ranked, request: RerankRequest) -> Json:
    text = {"text": ranked.document} if request.return_text else {}
    return {"index": ranked.index, "score": _score(ranked, request), **text}


def _jina_entry(ranked: Ranked, request: RerankRequest) -> Json:
    document = {"document": {"text": ranked.document}} if request.return_documents else {}
    return {"index": ranked.index, "relevance_score": _score(ranked, request), **document}


def _score(ranked: Ranked, request: RerankRequest) -> float:
    """The logit, or its sigmoid in a form that cannot overflow."""
    return ranked.score if request.raw_scores else (1 + math.tanh(ranked.score / 2)) / 2


ENDPOINT = Endpoint(RerankRequest, respond, task="rerank", error=llama_error)
