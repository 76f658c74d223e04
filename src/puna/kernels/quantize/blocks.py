"""The search over a whole block, whose groups' scales must be whole multiples of one half."""

from collections.abc import Iterator, Sequence

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import from_half, maximum, minimum, to_half
from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Operand, Value, Variable, where, zeros
from puna.kernels.quantize.codebooks import inverse, rounded
from puna.kernels.quantize.fitting import Best, Group, Sums
from puna.kernels.quantize.groups import each_of, fit_group
from puna.kernels.quantize.schemes import SCHEMES

_ALMOST_HALF = 0.49999997  # With 0.5 itself, adding and truncating would take this very number to 1.


class Blocks:
    """Sixteen blocks. `search` takes `values` and `weights`, and fills in all the rest."""

    def __init__(self, format: BlockFormat, scratch: Pointer) -> None:
        self.format, self.scheme = format, SCHEMES[format.name]
        parts = [scratch.view(f32) + index * format.columns * LANES for index in range(5)]
        self.values, self.weights, self.scales, self.offsets = parts[:4]
        self.codes = parts[4].view(i32)
        self.d, self.m = Variable(zeros()), Variable(zeros())

    @staticmethod
    def scratch_bytes(format: BlockFormat) -> int:
        return 5 * format.columns * LANES * f32.size

    def search(self) -> None:
        if self.format.name == "Q8_0":
            self._round_plainly()
            return
        for place, group in self._groups():
            best = fit_group(group, self.format.name)
            self.scales[place], self.offsets[place] = best.scale, best.offset
        if self.scheme.scale_codes:
            self._choose_units()
            self._refit_units(self._choose_multiples())
        else:
            self.d.set(_halved(self.scales.vector()))
            self.m.set(_halved(self.offsets.vector()))
            self.scales[0] = self.offsets[0] = zeros() + 1
        for place, group in self._groups():
            self._measure(group, self.scales.vector(place), self.offsets.vector(place), keep_codes=True)

    def _groups(self) -> Iterator[tuple[Value, Group]]:
        for place in loop(0, self.format.columns // self.scheme.group * LANES, LANES):
            first = place * self.scheme.group
            yield place, Group(self.scheme, self.values + first, self.weights + first, self.codes + first)

    def _measure(self, group: Group, scale: Value, offset: Value, keep_codes: bool = False) -> Sums:
        return group.measure(self.d * self.scheme.unit * scale, self.m * offset, keep_codes)

    def _choose_units(self) -> None:
        """The largest scale and offset take the largest multiples."""
        scale, offset = Variable(zeros()), Variable(zeros())
        for place, _ in self._groups():
            scale.set(where(abs(self.scales.vector(place)) > abs(scale), self.scales.vector(place), scale))
            offset.set(minimum(self.offsets.vector(place), offset))
        furthest = max(self.scheme.scales, key=abs)
        self.d.set(_halved(scale / (furthest * self.scheme.unit)))
        self.m.set(_halved(offset / furthest))

    def _choose_multiples(self) -> Sums:
        """Try those around each group's own choice. Returns the block's sums, for `d` and `m`."""
        scheme, allowed = self.scheme, self.scheme.scales
        totals = [Variable(zeros()) for _ in Sums._fields]
        for place, group in self._groups():
            wanted = self.scales.vector(place) * inverse(self.d * scheme.unit)
            best, number = Best(zeros(), zeros()), (wanted - allowed.start) / allowed.step
            for step in each_of("steps", (0, -1, 1)):
                scale = rounded(number + step, 0, len(allowed) - 1) * allowed.step + allowed.start
                for offset in self._offsets_to_try(place):
                    best.offer(self._measure(group, scale, offset).rr, scale, offset)
            scale, offset = best.scale.get(), best.offset.get()
            self.scales[place], self.offsets[place] = scale, offset
            sums, scale = self._measure(group, scale, offset), scale * scheme.unit
            factors: Sequence[Operand] = (1, scale, offset, scale * scale, scale * offset, offset * offset)
            for total, term, factor in zip(totals, sums, factors, strict=True):
                total += term * factor
        return Sums(*totals)

    def _offsets_to_try(self, place: Value) -> Iterator[Value]:
        if not self.scheme.has_offset:
            yield zeros()
            return
        wanted = self.offsets.vector(place) * inverse(self.m)
        for step in each_of("steps", (0, -1, 1)):
            yield rounded(wanted + step, 0, self.scheme.scales[-1])

    def _refit_units(self, sums: Sums) -> None:
        step, shift = sums.joint_step() if self.scheme.has_offset else (sums.scale_step(), zeros())
        d, m = _halved(self.d + step), _halved(self.m + shift)
        better = sums.error_after(d - self.d, m - self.m if self.scheme.has_offset else None) < sums.rr
        self.d.set(where(better, d, self.d))
        self.m.set(where(better, m, self.m))

    def _round_plainly(self) -> None:
        """Eight bits leave a search little to gain, and this way the bytes are those of every other tool."""
        largest = Variable(zeros())
        for place in loop(0, self.format.columns * LANES, LANES):
            largest.set(maximum(abs(self.values.vector(place)), largest))
        self.d.set(largest / 127)
        factor = where(self.d > 2.0**-128, 1 / self.d, 0)
        for place in loop(0, self.format.columns * LANES, LANES):
            scaled = self.values.vector(place) * factor
            self.codes[place] = where(scaled < 0, scaled - _ALMOST_HALF, scaled + _ALMOST_HALF).to(i32)


def _halved(x: Value) -> Value:
    """As a half would store it."""
    return from_half(to_half(x))
