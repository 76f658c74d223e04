"""llguidance's limits and its complaints. It is imported only once a constraint needs it."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llguidance import LLParserLimits


@cache
def limits() -> "LLParserLimits":
    from llguidance import LLParserLimits

    # Its defaults refuse a grammar that has to be parsed a character at a time.
    return LLParserLimits(
        max_items_in_row=50_000,
        step_max_items=20_000_000,
        initial_lexer_fuel=10_000_000,
        step_lexer_fuel=10_000_000,
        verbose_errors=False,
    )


def fault_in(lark: str) -> str:
    """Why a grammar without token rules cannot be compiled, or nothing if it can."""
    from llguidance import LLMatcher

    return one_line(LLMatcher.validate_grammar(lark, limits=limits()))


def one_line(complaint: str) -> str:
    """Without its excerpts and positions, which are of Lark text that the user never saw."""
    complaint = re.sub(r"^at \d+\(\d+\): |^ *\d+ \| .*|^ *\^+$", "", complaint, flags=re.M)
    complaint = re.split(r"<non-verbose/>|<backtrace>", complaint)[0]
    complaint = " ".join(complaint.split())
    return complaint if len(complaint) <= 300 else f"{complaint[:150]} ... {complaint[-150:]}"
