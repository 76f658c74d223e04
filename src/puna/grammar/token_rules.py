"""Token rules, which can be resolved only once the vocabulary is known."""

import re
from bisect import bisect_left
from itertools import pairwise

from puna.errors import InputError
from puna.grammar.alphabet import other_token
from puna.tokenizers import Tokenizer

TOKEN_IDS = r"<\[[0-9]{1,10}(?:-[0-9]{1,10})?(?:,[0-9]{1,10}(?:-[0-9]{1,10})?)*\]>"
# Each use of a range may come to list every other.
MOST_RANGE_PAIRS = 1_000_000
# Strings, regexes and comments are matched only to be skipped.
_LARK = re.compile(r'"(?:[^"\\]|\\.)*+"|(?:#|//).*|/(?:[^/\\]|\\.)++/|(?P<rule>!?<[^>]*>)')


def resolve_token_rules(lark: str, tokenizer: Tokenizer) -> tuple[str, frozenset[int]]:
    """The grammar with token rules that llguidance reads, and the tokens that they name.

    Of several token ranges that fit, llguidance follows only the first. So each rule becomes a choice
    among ranges that do not overlap.
    """
    uses = [found["rule"] for found in _LARK.finditer(lark) if found["rule"]]
    spans = {rule: _spans(rule, tokenizer) for rule in dict.fromkeys(uses)}
    if sum(len(spans[rule]) for rule in uses) * len(set().union(*spans.values())) > MOST_RANGE_PAIRS:
        raise InputError("grammar has too many token ids and ranges")
    cuts = sorted({edge for own in spans.values() for span in own for edge in (span.start, span.stop)})
    between = [range(start, stop) for start, stop in pairwise(cuts)]
    parts = {
        rule: {
            part
            for span in own
            for part in between[bisect_left(cuts, span.start) : bisect_left(cuts, span.stop)]
        }
        for rule, own in spans.items()
    }
    named = set().union(*parts.values())
    other = range(other_token(tokenizer), other_token(tokenizer) + 1)

    def expression(rule: str) -> str:
        chosen = named - parts[rule] | {other} if rule.startswith("!") else parts[rule]
        return f"({' | '.join(sorted(f'<[{part[0]}-{part[-1]}]>' for part in chosen))})"

    resolved = _LARK.sub(lambda found: expression(found["rule"]) if found["rule"] else found[0], lark)
    return resolved, frozenset(token for part in named for token in part)


def _spans(rule: str, tokenizer: Tokenizer) -> list[range]:
    name = rule.removeprefix("!")
    if re.fullmatch(TOKEN_IDS, name):
        ends = [each.split("-") for each in name[2:-2].split(",")]
        spans = [range(int(each[0]), min(int(each[-1]) + 1, tokenizer.size)) for each in ends]
        if not all(spans):
            raise InputError(
                f"grammar has {rule}, but token ids and ranges must rise from 0 to {tokenizer.size - 1}"
            )
    elif (token := tokenizer.token_id(name)) is not None:
        spans = [range(token, token + 1)]
    else:
        raise InputError(f"grammar has {name!r}, which is not a token of this model")
    if name == rule and all(token in tokenizer.end_tokens for span in spans for token in span):
        raise InputError(f"grammar has {rule}, which ends a reply; leave it out, and end the grammar there")
    return spans
