"""What a client is told when its request fails."""

import logging
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from puna import errors

logger = logging.getLogger(__name__)

# The first that matches counts.
_KINDS: dict[type[Exception], tuple[int, str | None]] = {
    errors.PromptTooLongError: (400, "context_length_exceeded"),
    errors.InputError: (400, None),
    errors.TemplateError: (400, None),
    errors.UnsupportedError: (400, None),
    errors.ModelNotFoundError: (404, "model_not_found"),
    errors.CancelledError: (503, None),
    errors.PunaError: (500, None),
}
_PLAIN_TYPES = ("str", "int", "float", "bool", "constrained-str", "constrained-int")
_OPENAI_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


@dataclass
class Failure(Exception):
    status: int
    message: str
    code: str | None = None
    param: str | None = None


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, ValidationError):
        return _invalid(error)
    for kind, (status, code) in _KINDS.items():
        if isinstance(error, kind):
            return Failure(status, str(error), code)
    logger.error("a request failed:", exc_info=error)
    return Failure(500, "the request failed on a fault in Puna, which is in the server's log")


def openai_error(failure: Failure) -> dict[str, Any]:
    kind = _OPENAI_TYPES.get(
        failure.status, "invalid_request_error" if failure.status < 500 else "server_error"
    )
    return {"error": {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}}


def _invalid(error: ValidationError) -> Failure:
    # Of a union's members, the one that got furthest is most likely the one that was meant.
    fault = max(error.errors(include_input=False), key=_progress)
    steps = [step for step in fault["loc"] if not _names_a_type(step)]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    message = fault["msg"].removeprefix("Value error, ")
    return Failure(400, f"{place or 'the body':.200}: {message:.400}", param=place[:200] or None)


def _names_a_type(step: int | str) -> bool:
    """Pydantic puts the members of a union among a fault's keys and indexes."""
    return isinstance(step, str) and ("[" in step or step[:1].isupper() or step in _PLAIN_TYPES)


def _progress(fault: ErrorDetails) -> tuple[int, bool]:
    return len(fault["loc"]), not fault["type"].endswith("_type")
