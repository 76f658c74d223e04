"""Prints the figures in docs/constraints.md: python -m benchmarks.constraints MODEL.gguf [GBNF_FILE ...]"""

import json
import statistics
import sys
import time
from pathlib import Path

import puna
from puna.formats.reader import read_gguf
from puna.grammar import Masks, grammar_of
from puna.options.constraints import ConstraintOptions
from puna.tokenizers import load_tokenizer

PAIRS, LONGEST_REPLY = 25, 128


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMA = record(
    title={"type": "string", "maxLength": 60},
    summary={"type": "string"},
    difficulty={"enum": ["easy", "medium", "hard"]},
    minutes={"type": "integer", "minimum": 1, "maximum": 600},
    vegetarian={"type": "boolean"},
    ingredients={
        "type": "array",
        "items": record(name={"type": "string"}, grams={"type": "number"}),
        "minItems": 3,
    },
    steps={"type": "array", "items": {"type": "string"}, "minItems": 2},
)
MESSAGES = [{"role": "user", "content": f"Give a soup recipe as JSON with this schema: {json.dumps(SCHEMA)}"}]
# The greedy lexer would misread this one's text, so it has to be parsed a character at a time.
WORST_CASE = 'root ::= .+ ("(" root ")")? "!"'


def milliseconds(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), (time.perf_counter() - start) * 1000


def decoding(model):
    """Each constrained reply is followed by a free one of the same length."""
    speeds = []
    for seed in range(PAIRS + 1):
        shared = {"seed": seed, "lookup": False}
        bound = model.chat(MESSAGES, json_schema=SCHEMA, max_tokens=LONGEST_REPLY, **shared)
        free = model.chat(MESSAGES, max_tokens=len(bound.tokens), ignore_eos=True, **shared)
        speeds.append([(len(each.tokens) - 1) / each.usage.generation_seconds for each in (bound, free)])
    bound, free = map(statistics.median, zip(*speeds[1:], strict=True))
    low, share, high = statistics.quantiles([bound / free for bound, free in speeds[1:]])
    print(f"Free: {free:.0f} tokens/s. Under the schema: {bound:.0f}.")
    print(f"Share of the free speed: {share:.1%}, with quartiles {low:.1%} and {high:.1%}")


def masking(model, masks, label, **options):
    """Replays the model's own replies, so that the masks are those of real use."""
    _, compiling = milliseconds(lambda: masks.start(grammar_of(ConstraintOptions(**options))))
    times = []
    for seed in range(3):
        constraint = masks.start(grammar_of(ConstraintOptions(**options)))
        for token in model.chat(MESSAGES, seed=seed, max_tokens=96, **options).tokens:
            times.append(milliseconds(constraint.mask)[1] + milliseconds(constraint.accept, token)[1])
    print(f"| {label} | {compiling:.1f} | {statistics.median(times):.3f} | {statistics.mean(times):.3f} |")


def main(path, *grammars):
    masks = Masks(load_tokenizer(read_gguf(Path(path)).metadata))
    _, set_up = milliseconds(lambda: masks.start(grammar_of(ConstraintOptions(regex="a"))))
    print(f"Set-up, with imports: {set_up:.0f} ms")
    with puna.Model(path) as model:
        decoding(model)
        print("| Constraint | Compile | Median token | Mean token |\n|---|--:|--:|--:|")
        masking(model, masks, "JSON mode", json_mode=True)
        masking(model, masks, "The schema", json_schema=SCHEMA | {"title": "Not compiled yet"})
        for grammar in map(Path, grammars):
            masking(model, masks, f"`{grammar.name}`", grammar=grammar.read_text("utf-8"))
        masking(model, masks, f"`{WORST_CASE}`", grammar=WORST_CASE)


if __name__ == "__main__":
    main(*sys.argv[1:])
