"""Compiling with llguidance, which is imported only once a constraint needs it."""

import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLParserLimits, LLTokenizer

Result = TypeVar("Result")

# Compiling takes time in the square of a regex's length, and cannot be interrupted.
LONGEST_REGEX = 20_000
# Otherwise, where only one text can follow, llguidance would also choose its tokens for the model.
_ANY_TOKENIZATION = '%llguidance {"no_forcing": true}'
# Complaints that speak of llguidance's own parts and settings.
_PLAIN_WORDS = {
    "lexer precomputation failed": "it has too many optional or repeated parts",
    "oneOf constraints are not supported": "the branches of oneOf may overlap; use anyOf",
}
_STACK_BYTES = 256 << 20
_STACK_SIZE_LOCK = threading.Lock()


def compile_lark(lark: str, trie: "LLTokenizer") -> "LLMatcher":
    from llguidance import LLMatcher

    return _on_large_stack(
        lambda: LLMatcher(trie, f"{_ANY_TOKENIZATION}\n{lark}", log_level=0, limits=_limits())
    )


def fault_in(lark: str) -> str:
    """Why a grammar without token rules cannot be compiled, or nothing if it can."""
    from llguidance import LLMatcher

    return one_line(_on_large_stack(lambda: LLMatcher.validate_grammar(lark, limits=_limits())))


def one_line(complaint: str) -> str:
    """Without its excerpts and positions, which are of Lark text that the user never saw."""
    if found := re.search(r"regex parse error:\n(.*)\n( *)\^+\nerror: (.*)", complaint):
        return f"{found[3]}, at {found[1][len(found[2]) :][:30]}"
    if plain := next((words for sign, words in _PLAIN_WORDS.items() if sign in complaint), None):
        return plain
    complaint = re.sub(r"^at \d+\(\d+\): |^ *\d+ \| .*|^ *\^+$", "", complaint, flags=re.M)
    complaint = " ".join(re.split(r"<non-verbose/>|<backtrace>|; either increase", complaint)[0].split())
    return complaint if len(complaint) <= 300 else f"{complaint[:150]} ... {complaint[-150:]}"


def _limits() -> "LLParserLimits":
    from llguidance import LLParserLimits

    # Its defaults refuse a grammar that has to be parsed a character at a time.
    return LLParserLimits(
        max_items_in_row=50_000,
        step_max_items=20_000_000,
        initial_lexer_fuel=10_000_000,
        step_lexer_fuel=10_000_000,
        verbose_errors=False,
    )


def _on_large_stack(compile: Callable[[], Result]) -> Result:
    """llguidance recurses through rules and `$ref`s, and a usual stack overflows after a few hundred."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        with _STACK_SIZE_LOCK:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                result = thread.submit(compile)
            finally:
                threading.stack_size(usual)
        return result.result()
