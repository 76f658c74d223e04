"""The highest few of many floats, with ties broken by index."""

from puna.jit.arithmetic import any_lane, maximum
from puna.jit.control import loop, when, while_
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Index, Value, Variable, as_index, constant, where


def ordered(floats: Value) -> Value:
    """Integers that sort as the floats do, and that put NaN above them all."""
    bits = floats.view(i32)
    magnitude = bits & 0x7FFFFFFF
    return where((bits < 0) & (magnitude <= 0x7F800000), -magnitude, magnitude)


def from_ordered(keys: Value) -> Value:
    return where(keys < 0, -keys | -(2**31), keys).view(f32)


def rank(values: Pointer, count: Index, best: Pointer, keys: Pointer, kept: Index) -> None:
    """Write to `best` the indices of the `kept` highest values, highest first. `keys` is scratch."""
    for place in loop(kept):
        keys[place] = constant(-(2**31), i32)

    def offer(index: Value) -> None:
        key = ordered(values[index])
        with when(key > keys[kept - 1]):
            place = Variable(as_index(kept - 1))
            for _ in while_(lambda: (place > 0) & (key > keys[maximum(place - 1, 0)])):
                keys[place], best[place] = keys[place - 1], best[place - 1]
                place += -1
            keys[place], best[place] = key, index.to(i32)

    whole = count // LANES * LANES
    for start in loop(0, whole, LANES):
        values.prefetch(start + 32 * LANES)  # Another core has just written them.
        with when(any_lane(ordered(values.vector(start)) > keys[kept - 1])):
            for index in loop(start, start + LANES):
                offer(index)
    for index in loop(whole, count):
        offer(index)
