"""The tokens that may still be drawn, and what one step leaves for the next."""

import math
from collections.abc import Callable, Iterator
from ctypes import Structure, c_double, c_int64

from puna.jit.arithmetic import any_lane, fold, maximum, minimum
from puna.jit.control import loop, when
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, Type, f32, f64, i32, i64
from puna.jit.values import Index, Operand, Value, Variable, constant, where, zeros

BANNED = -math.inf
LARGEST = 2.0**100  # Steps hold logits within this, so that none can overflow. A float holds it exactly.
NO_TOKEN = -1
ARRAYS = ("logits", "ids", "weights", "spare", "buckets")
PADDING = 256  # Each array is this much longer than the vocabulary, and can hold a count for each byte.


class State(Structure):
    """The memory behind `Candidates`."""

    _fields_ = (
        *[(name, c_int64) for name in (*ARRAYS, "vocabulary", "source", "output", "count", "dense")],
        *[
            (name, c_double)
            for name in ("highest", "total", "log_total", "floor", "mass", "logit", "confidence")
        ],
        *[(name, c_int64) for name in ("scores", "least", "token")],
    )


class Field(Variable):
    """A variable that lives in memory, and so outlasts the kernel."""

    def __init__(self, place: Pointer) -> None:
        Value.__init__(self, place.element, place.name)


class Candidates:
    """A list of ids with their logits. BANNED marks a gap in it, and fills a vector past its end."""

    def __init__(self, state: Pointer) -> None:
        def field(name: str, type: Type = i64) -> Field:
            return Field((state + getattr(State, name).offset).view(type))

        self.logits, self.ids = Pointer.at(field("logits"), f32), Pointer.at(field("ids"), i32)
        self.weights, self.spare = Pointer.at(field("weights"), f32), Pointer.at(field("spare"), f32)
        self.buckets = Pointer.at(field("buckets"), i32)
        self.vocabulary, self.output, self.count = field("vocabulary"), field("output"), field("count")
        self.source = field("source")  # The model's own row, until a first step has filled `logits`.
        self.dense = field("dense")  # While it is 1, a token's place is its id, and `ids` is unset.
        self.highest, self.total = field("highest", f64), field("total", f64)  # Set by `weigh`.
        self.log_total = field("log_total", f64)
        self.scores, self.floor = field("scores"), field("floor", f64)  # These four are read by `cut`.
        self.least, self.mass = field("least"), field("mass", f64)
        self.token, self.logit = field("token"), field("logit", f64)  # Set by `draw`.
        self.confidence = field("confidence", f64)

    def want(
        self, *, floor: Operand = math.inf, least: Index = 1, mass: Operand = 0, by: Pointer | None = None
    ) -> None:
        """Ask the next `cut` for all that score `floor` or more, and for as many of the next best as it
        takes to have `least` of them and `mass` of weight. The scores are `by`, or else the logits.
        """
        self.scores.set((by or self.logits).address)
        self.floor.set(floor)
        self.least.set(least)
        self.mass.set(mass)

    def id_at(self, place: Value) -> Value:
        return where(self.dense.equals(1), place.to(i32), self.ids[place])

    def end_at(self, count: Value, *, dense: bool = False) -> None:
        """Make the list the first `count` of `logits`."""
        self.logits[count] = constant(BANNED, f32 * LANES)
        self.count.set(count)
        self.dense.set(int(dense))
        self.source.set(self.logits.address)

    def vectors(self) -> Iterator[Value]:
        return loop(0, self.count.get(), LANES)

    def places_above(self, values: Pointer, bar: Operand) -> Iterator[Value]:
        for start in self.vectors():
            with when(any_lane(values.vector(start) > bar)):
                for place in loop(start, start + LANES):
                    with when(values[place] > bar):
                        yield place

    def best_logit(self) -> Value:
        best = Variable(constant(BANNED, f32 * LANES))
        for start in self.vectors():
            best.set(maximum(self.logits.vector(start), best))
        return fold(best.get(), maximum)

    def sum(self, term: Callable[[Value], Value]) -> Value:
        """Add up, as doubles and leaving out the gaps, the vector that `term` gives for each start."""
        total = Variable(zeros(f64))
        for start in self.vectors():
            total += where(self.logits.vector(start) > BANNED, term(start), 0).to(f64)
        return fold(total.get())

    def size(self) -> Value:
        """How many there are without the gaps, as a double."""
        return self.sum(lambda _: constant(1, f32 * LANES))

    def mean_depth(self) -> Value:
        """How far below the highest logit a draw is expected to land. It needs the weights."""
        highest = self.highest.to(f32)
        depths = self.sum(lambda start: self.weights.vector(start) * (highest - self.logits.vector(start)))
        return depths / self.total


def changed(old: Value, new: Value) -> Value:
    """The new logit, except that a ban is never lifted, nor made by an overflow."""
    return where(old > BANNED, minimum(maximum(new, -LARGEST), LARGEST), old)
