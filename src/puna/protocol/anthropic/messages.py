"""`/v1/messages` and `/v1/messages/count_tokens`"""

from puna.protocol.anthropic.reply import MessageWriter
from puna.protocol.anthropic.request import MessageRequest
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint, Json
from puna.protocol.failures import Failure

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def respond(request: MessageRequest, served: Served, call: Call) -> Answer:
    messages, options = request.prompt(served.defaults)
    writer = MessageWriter(served.name, call.generate(served, [messages], options), request.stop_sequences)
    return writer.events() if request.stream else writer.whole()


def count(request: MessageRequest, served: Served, call: Call) -> Answer:
    return {"input_tokens": len(served.prompt_tokens(*request.prompt(served.defaults)))}


def anthropic_error(failure: Failure) -> Json:
    kind = _ERROR_TYPES.get(failure.status, "invalid_request_error" if failure.status < 500 else "api_error")
    # Agents look for these words to know that they must shorten the conversation.
    lead = "prompt is too long: " if failure.code == "context_length_exceeded" else ""
    return {"type": "error", "error": {"type": kind, "message": lead + failure.message}}


ENDPOINT = Endpoint(MessageRequest, respond, error=anthropic_error, error_event="error")
COUNT_ENDPOINT = Endpoint(MessageRequest, count, runs_model=False, error=anthropic_error)
