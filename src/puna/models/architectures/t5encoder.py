"""T5's encoder alone."""

from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack
from puna.models.t5 import encode


def build(source: Source) -> Results:
    source.skip("output.weight")
    return Results(states=encode(Stack(source), selects=True))
