"""A failure, in llama-server's words."""

from puna.protocol.endpoint import Json
from puna.protocol.failures import Failure, openai_error

_TYPES = {"context_length_exceeded": "exceed_context_size_error"}


def llama_error(failure: Failure) -> Json:
    kind = _TYPES.get(failure.code or "", openai_error(failure)["error"]["type"])
    return {"error": {"code": failure.status, "message": failure.message, "type": kind}}
