"""The search for a group's scale and offset, while they are free to be any float."""

from collections.abc import Iterator, Sequence

import numpy as np

from puna.jit.arithmetic import maximum, minimum
from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.types import f32, i32
from puna.jit.values import Value, Variable, where, zeros
from puna.kernels.quantize.codebooks import Even
from puna.kernels.quantize.fitting import Best, Group
from puna.kernels.quantize.guesses import OVERHANGS, TARGETS


def fit_group(group: Group, format: str) -> Best:
    """Each guess is rounded to, and then corrected by least squares. The best one gets another such turn."""
    best = Best(zeros(), zeros())
    has_offset = group.scheme.has_offset
    for scale, offset in _spans(group, OVERHANGS[format]) if has_offset else _reaches(group, TARGETS[format]):
        _try(group, scale, offset, best)
    _try(group, best.scale.get(), best.offset.get(), best)
    return best


def _try(group: Group, scale: Value, offset: Value, best: Best) -> None:
    sums = group.measure(scale, offset)
    if not group.scheme.has_offset:
        step = sums.scale_step()
        best.offer(sums.error_after(step, None), scale + step, offset)
        return
    step, shift = sums.joint_step()
    if group.scheme.offset_codes:
        allowed = offset + shift <= 0
        step, shift = where(allowed, step, sums.scale_step()), where(allowed, shift, 0)
    best.offer(sums.error_after(step, shift), scale + step, offset + shift)


def _reaches(group: Group, targets: Sequence[float]) -> Iterator[tuple[Value, Value]]:
    """Scales that put the largest weight at each of the targets."""
    book, largest = group.scheme.codebook, Variable(zeros())
    for value in group.columns():
        largest.set(where(abs(value) > abs(largest), value, largest))
    for target in each_of("targets", targets):
        yield (largest if book.signed else abs(largest)) / target, zeros()


def _spans(group: Group, overhangs: Sequence[tuple[float, float]]) -> Iterator[tuple[Value, Value]]:
    """Scales and offsets that put the least and the greatest weight near the two ends."""
    book, subtracts = group.scheme.codebook, group.scheme.offset_codes is not None
    assert isinstance(book, Even)
    least = Variable(zeros() if subtracts else group.values.vector())
    greatest = Variable(group.values.vector())
    for value in group.columns():
        least.set(minimum(value, least))
        greatest.set(maximum(value, greatest))
    belows, aboves = zip(*overhangs, strict=True)
    for index in loop(len(belows)):
        below, above = _floats("belows", belows)[index], _floats("aboves", aboves)[index]
        scale = (greatest - least) / (book.highest + below + above)
        yield scale, minimum(least + below * scale, 0) if subtracts else least + below * scale


def each_of(name: str, numbers: Sequence[float]) -> Iterator[Value]:
    for index in loop(len(numbers)):
        yield _floats(name, numbers)[index]


def _floats(name: str, numbers: Sequence[float]) -> Pointer:
    return Pointer.to_constants(name, np.array(numbers, np.float32).view(np.int32).tolist(), i32).view(f32)
