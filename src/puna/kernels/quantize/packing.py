"""From what a search has chosen to the bytes of its sixteen blocks."""

from puna.jit.arithmetic import to_half
from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, i32
from puna.jit.values import Value
from puna.kernels.panels import unit_of
from puna.kernels.quantize.blocks import Blocks
from puna.kernels.quantize.schemes import Bits


def pack(blocks: Blocks, out: Pointer) -> None:
    format, scheme = blocks.format, blocks.scheme
    words: dict[tuple[str, int], Value] = {}  # By field and index.

    def put(number: Value, places: list[Bits]) -> None:
        for count, field, byte, bit in places:
            index, shift = divmod(8 * byte + bit, 32)
            bits, number = (number & (1 << count) - 1) << shift, number >> count
            words[field, index] = words[field, index] | bits if (field, index) in words else bits

    put(to_half(blocks.d).to(i32), [Bits(16, "d", 0)])
    if scheme.has_offset:
        field, m = ("dmin", -blocks.m) if scheme.offset_codes else ("m", blocks.m)
        put(to_half(m).to(i32), [Bits(16, field, 0)])
    for column in range(format.columns):
        put(blocks.codes.vector(column * LANES), scheme.codes(column))
    for group in range(format.columns // scheme.group):
        if scheme.scale_codes:
            first = 0 if scheme.signed_scale_codes else scheme.scales.start
            number = (blocks.scales.vector(group * LANES) - first) / scheme.scales.step
            put(number.to(i32), scheme.scale_codes(group))
        if scheme.offset_codes:
            put(blocks.offsets.vector(group * LANES).to(i32), scheme.offset_codes(group))

    held = {key: Pointer.holding(word) for key, word in words.items()}
    for lane in loop(LANES):
        for (field, index), lanes in held.items():
            offset, size = format.locate(field)
            (out + lane * format.size + offset).view(unit_of(size))[index] = lanes[lane].to(unit_of(size))
