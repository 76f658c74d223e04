"""What every route is made of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from puna.protocol.call import Call
from puna.protocol.catalog import Served, Task
from puna.protocol.failures import Failure, openai_error
from puna.protocol.requests import Request

Json: TypeAlias = dict[str, Any]


class Event(NamedTuple):
    """One server-sent event. Text is sent as it is, and anything else as JSON."""

    data: Json | str
    name: str | None = None


Answer: TypeAlias = Json | list[Any] | Iterator[Event]


@dataclass(frozen=True)
class Endpoint:
    """`respond` blocks, and raises for a bad request before it returns any events."""

    request: type[Request]
    respond: Callable[[Any, Served, Call], Answer]
    task: Task = "completion"
    runs_model: bool = True
    error: Callable[[Failure], Json] = openai_error
    error_event: str | None = None  # Its name, for a failure in the middle of a stream.
