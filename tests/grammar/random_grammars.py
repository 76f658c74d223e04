"""Random grammars as tuples, their GBNF, and their languages by brute force. Nothing here is Puna's."""

from itertools import product

# The last two share their first byte.
LETTERS = "abéè"
NAMES = ("root", "x", "y-2")
COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1), "{2}": (2, 2), "{1,2}": (1, 2), "{2,}": (2, None),
          "{0,5}": (0, 5), "{0}": (0, 0)}  # fmt: skip


def random_grammar(rng):
    return {name: _choice(rng, 2) for name in NAMES}


def _choice(rng, depth):
    return "choice", [_sequence(rng, depth) for _ in range(rng.choice([1, 2, 2, 3]))]


def _sequence(rng, depth):
    return "sequence", [_item(rng, depth) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3, 3]))]


def _item(rng, depth):
    kind = rng.choice(
        ["text", "text", "class", "not", "rule", "rule"] + ["repeat", "repeat", "choice"] * depth
    )
    if kind == "choice":
        return _choice(rng, depth - 1)
    if kind == "repeat":
        return kind, (_item(rng, depth - 1), rng.choice([*COUNTS, "*", "+", "?"]))
    if kind == "rule":
        return kind, rng.choice(NAMES)
    return kind, "".join(rng.choices(LETTERS, [3, 2, 1, 1], k=rng.randint(1, 3)))


def as_gbnf(grammar):
    return "".join(f"{name} ::= {_written(body)}\n" for name, body in grammar.items())


def _written(node):
    match node:
        case "text", text:
            return f'"{text}"'
        case "class", letters:
            return f"[{letters}]"
        case "not", letters:
            return f"[^{letters}]"
        case "rule", name:
            return name
        case "repeat", (item, operator):
            return _written(item) + operator
        case "sequence", items:
            return " ".join(map(_written, items))
        case "choice", options:
            return f"({' | '.join(map(_written, options))})"


def all_texts(longest):
    return ["".join(each) for length in range(longest + 1) for each in product(LETTERS, repeat=length)]


def language(grammar, longest):
    """Every text of the LETTERS, up to a length, that `root` derives."""

    def joined(heads, tails):
        fitting = [[tail for tail in tails if len(tail) <= room] for room in range(longest + 1)]
        return {head + tail for head in heads for tail in fitting[longest - len(head)]}

    def texts(node):
        match node:
            case "text", text:
                return {text}
            case "class", letters:
                return set(letters)
            case "not", letters:
                return set(LETTERS) - set(letters)
            case "rule", name:
                return known[name]
            case "choice", options:
                return set().union(*map(texts, options))
            case "sequence", items:
                found = {""}
                for item in items:
                    found = joined(found, texts(item))
                return found
            case "repeat", (item, operator):
                (least, most), once, powers = COUNTS[operator], texts(item), [{""}]
                for _ in range(longest if most is None else most):
                    powers.append(joined(powers[-1], once))
                return set().union(*powers[least:])

    known = {name: set() for name in grammar}
    while (grown := {name: texts(body) for name, body in grammar.items()}) != known:
        known = grown
    return known["root"]
