"""The function being traced: LLVM's IR, gathered as text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count


class Function:
    def __init__(self) -> None:
        self._declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._body: list[str] = []
        self._numbers = count()

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def compute(self, instruction: str) -> str:
        """Emit an instruction and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def reserve(self, type_name: str) -> str:
        """A stack slot. LLVM moves it to a register, provided that it is made on entry."""
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {type_name}")
        return name

    def declare(self, declaration: str) -> None:
        self._declarations[declaration] = None

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def enter(self, label: str, after: str = "") -> None:
        """End the current block with `after`, or else by going on to `label`, and start `label`."""
        self._body += [after or f"br label %{label}", f"{label}:"]

    def render(self, name: str, parameters: Sequence[str], settings: Mapping[str, str]) -> str:
        # Without the widths, LLVM splits vectors in two on some CPUs that have AVX-512.
        settings = {**settings, "min-legal-vector-width": "512", "prefer-vector-width": "512"}
        attributes = " ".join(f'"{key}"="{value}"' for key, value in settings.items())
        header = f"define void @{name}({', '.join(parameters)}) nounwind {attributes} {{"
        return "\n".join([*self._declarations, header, *self._entry, *self._body, "ret void", "}"])


_current: ContextVar[Function] = ContextVar("function")
current = _current.get


@contextmanager
def tracing() -> Iterator[Function]:
    token = _current.set(Function())
    try:
        yield current()
    finally:
        _current.reset(token)
