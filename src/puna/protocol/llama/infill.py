"""`/infill`"""

from bisect import bisect_left
from functools import cache

from puna.api import Infill
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint
from puna.protocol.llama.completion import ReplyRequest, complete
from puna.protocol.llama.failures import llama_error
from puna.protocol.requests import Many, Shape


class Snippet(Shape):
    text: str
    filename: str = "tmp"  # Only a heading in the prompt.


class InfillRequest(ReplyRequest):
    input_prefix: str
    input_suffix: str
    input_extra: Many[Snippet] = []  # noqa: RUF012
    prompt: str = ""  # The cursor's line, up to the cursor.


def respond(request: InfillRequest, served: Served, call: Call) -> Answer:
    """An editor gathers snippets without knowing the context, so the oldest give way where it is full."""
    files, context = [(each.filename, each.text) for each in request.input_extra], served.model.context
    room = max(min(request.n_predict or 0, context // 2), 1)

    @cache
    def without(count: int) -> list[int]:
        prefix = request.input_prefix + request.prompt
        return served.prompts.encode(Infill(prefix, request.input_suffix, files=files[count:]))

    def fits(count: int) -> bool:
        return len(without(count)) + room <= context

    dropped = 0 if fits(0) else bisect_left(range(len(files)), True, key=fits)
    return complete(request, [without(dropped)], served, call, was_cut=dropped > 0)


ENDPOINT = Endpoint(InfillRequest, respond, error=llama_error)
