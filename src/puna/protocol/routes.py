"""Every path that takes a request's body."""

import json
from collections.abc import Iterator
from typing import Any

from puna.errors import InputError
from puna.protocol.anthropic import messages
from puna.protocol.call import Call
from puna.protocol.endpoint import Endpoint
from puna.protocol.failures import Failure, failure_of, openai_error
from puna.protocol.llama.routes import LLAMA_ENDPOINTS
from puna.protocol.openai import chat, completions, embeddings, responses

ENDPOINTS: dict[str, Endpoint] = {
    "/v1/chat/completions": chat.ENDPOINT,
    "/chat/completions": chat.ENDPOINT,
    "/v1/completions": completions.ENDPOINT,
    "/v1/embeddings": embeddings.ENDPOINT,
    "/v1/responses": responses.ENDPOINT,
    "/v1/messages": messages.ENDPOINT,
    "/v1/messages/count_tokens": messages.COUNT_ENDPOINT,
    **LLAMA_ENDPOINTS,
}


def answer(call: Call, url: str, body: object) -> tuple[int, Any]:
    """The status and body of the reply to a request that is not streamed."""
    if (endpoint := ENDPOINTS.get(url)) is None:
        return 404, openai_error(Failure(404, f"there is no route {url!r:.100}"))
    try:
        request = endpoint.request.model_validate_json(json.dumps(body))
        result = endpoint.respond(request, call.catalog.choose(request.model, endpoint.task), call)
        if isinstance(result, Iterator):
            raise InputError("stream must be false, since the reply is given whole")
        return 200, result
    except Exception as error:
        failure = failure_of(error)
        return failure.status, endpoint.error(failure)
    finally:
        call.cancel()
