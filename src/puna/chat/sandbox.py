"""Jinja as transformers sets it up, reaching only what is listed here and running under a budget."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import Cycler, Joiner, Namespace

from puna.chat import strings
from puna.chat.budget import budget, budgeted
from puna.chat.filters import FILTERS, metered
from puna.chat.formatting import braces
from puna.chat.messages import NoContent, UnfitInputError
from puna.chat.operators import OPERATORS, modulo
from puna.chat.origin import Marked
from puna.chat.rewriting import Rewriter
from puna.errors import TemplateError

LONGEST_SOURCE = 100_000

_STRING_METHODS = {**strings.METHODS, "format": braces}
_METHODS = {"get", "items", "keys", "values", "count", "index", "copy"}


class Sandbox:
    def __init__(self, source: str) -> None:
        if len(source) > LONGEST_SOURCE:
            raise TemplateError(f"the chat template is longer than {LONGEST_SOURCE} characters")
        environment, rewriter = _Environment(), Rewriter()
        environment.filters |= rewriter.filters
        with _as_template_error(), budgeted(None):
            self._template = environment.from_string(rewriter.visit(environment.parse(source)))

    def render(self, variables: Mapping[str, Any]) -> Marked:
        with _as_template_error(), budgeted(variables):
            return strings.concatenate(self._template.generate(variables))


@contextmanager
def _as_template_error() -> Iterator[None]:
    """A template is a program, so any exception may come of it."""
    try:
        yield
    except TemplateError:
        raise
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"line {error.lineno} of the chat template: {_one_line(error.message)}") from None
    except RecursionError:
        raise TemplateError("the chat template nests or recurses too deeply") from None
    except Exception as error:
        raise UnfitInputError(f"{_place(error)} failed: {type(error).__name__}: {_one_line(error)}") from None


def _place(error: Exception) -> str:
    """Jinja gives a traceback frames with the template's own line numbers."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == "<template>"]
    return f"line {lines[-1]} of the chat template" if lines else "the chat template"


def _one_line(message: object) -> str:
    return " ".join(str(message)[:500].split())


def _raise_exception(message: object) -> NoReturn:
    raise UnfitInputError(f"the chat template refuses the messages: {_one_line(message)}")


def _strftime_now(pattern: str) -> str:
    budget().allow(1024 * len(pattern))  # A field can ask for a width, which Python allows up to about this.
    return datetime.now().strftime(pattern)


def _range(*arguments: int) -> range:
    return safe_range(*map(budget().charge, arguments))


def _dict(*pairs: Any, **named: Any) -> dict[Any, Any]:
    return budget().charge(dict(*pairs, **named))


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # It can change, so the budget cannot know how long its contents would print.


class _Generation(Extension):
    """transformers' `{% generation %}` marks the assistant's text for training, and renders as it is."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


# A finalizer that takes the context also stops Jinja from evaluating output while it compiles.
@jinja2.pass_context
def _printed(context: Context, value: object) -> str:
    return budget().charge(strings.as_text(value))


class _Environment(SandboxedEnvironment):
    intercepted_binops = frozenset(OPERATORS)
    concat = staticmethod(strings.concatenate)

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _Generation],
            optimized=False,
            finalize=_printed,
        )
        self.filters = {name: metered(function) for name, function in FILTERS.items()}
        self.tests |= {
            "none": lambda value: value is None or isinstance(value, NoContent),
            # Jinja's own would run a string's `%` unchecked.
            "even": lambda value: modulo(value, 2) == 0,
            "odd": lambda value: modulo(value, 2) == 1,
            "divisibleby": lambda value, num: modulo(value, num) == 0,
        }
        self.globals = {
            "cycler": Cycler,
            "dict": _dict,
            "joiner": Joiner,
            "namespace": lambda *pairs, **named: _Namespace(_dict(*pairs, **named)),
            "raise_exception": _raise_exception,
            "range": _range,
            "strftime_now": _strftime_now,
        }

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return budget().charge(OPERATORS[operator](left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        # A macro can keep its arguments as one tuple, so together they must be small enough for one value.
        given = [*arguments, *(value for name, value in named.items() if name != "_loop_vars")]
        budget().allow(sum(map(budget().size_of, given)))
        return budget().charge(super().call(context, function, *arguments, **named))

    def call_test(self, *arguments: Any, **named: Any) -> Any:
        budget().tick()
        return super().call_test(*arguments, **named)

    def getitem(self, obj: Any, argument: Any) -> Any:
        budget().tick()
        return super().getitem(obj, argument)

    def wrap_str_format(self, value: Any) -> Callable[..., Any] | None:
        """Jinja shows us each attribute here first, so this is where every string method is replaced."""
        text = getattr(value, "__self__", None)
        if isinstance(text, str) and (method := _STRING_METHODS.get(value.__name__)):
            return lambda *arguments, **named: method(text, *arguments, **named)
        return None

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, dict | list | tuple):
            return attr in _METHODS
        return isinstance(obj, Namespace | LoopContext | Cycler) and not attr.startswith("_")
