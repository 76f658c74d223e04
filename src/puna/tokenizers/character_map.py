"""SentencePiece's compiled normalization rules, each of which replaces some bytes of a text with others.

The map is the size in bytes of a double-array trie, that trie of what to replace, and the replacements,
each closed by a zero byte.
"""

import numpy as np

from puna.errors import ModelFileError
from puna.jit.arithmetic import minimum
from puna.jit.control import when, while_
from puna.jit.pointers import Bytes, Int, Ints, Longs
from puna.jit.types import i64, u32
from puna.jit.values import Value, Variable, as_index, where
from puna.tokenizers.words import run

LONGEST_RULE = 256  # In bytes, on either side. NFKC's longest replacement has 33.

# The fields of the trie's 32-bit units. One that holds a replacement's offset has IS_OFFSET, and no others.
LABEL, ENDS_RULE, FAR_CHILDREN, CHILDREN_SHIFT, IS_OFFSET = 0xFF, 1 << 8, 1 << 9, 10, 1 << 31


class CharacterMap:
    def __init__(self, data: bytes) -> None:
        size = int.from_bytes(data[:4], "little")
        if size % 4 or not 0 < size < len(data) - 4 or data[-1]:
            raise ModelFileError("the normalization map (tokenizer.ggml.precompiled_charsmap) is damaged")
        # The kernel clamps each index to the last entry, which is then harmless: no label, and no text.
        self._units = np.append(np.frombuffer(data, "<u4", size // 4, 4), np.uint32(IS_OFFSET))
        self._replacements = np.frombuffer(data, np.uint8, offset=4 + size)
        if np.diff(np.flatnonzero(self._replacements == 0), prepend=-1).max() > LONGEST_RULE + 1:
            raise ModelFileError(f"the normalization map has a replacement of over {LONGEST_RULE} bytes")

    def apply(self, text: bytes) -> bytes:
        rules = self._units, len(self._units) - 1, self._replacements, len(self._replacements) - 1
        room = 2 * len(text)
        while True:
            output = np.empty(room + 1, np.uint8)
            needed = run(_replace, *rules, np.frombuffer(text, np.uint8), len(text), output, room)
            if needed <= room:
                return output[:needed].tobytes()
            room = needed


def _replace(
    units: Ints,
    last_unit: Int,
    replacements: Bytes,
    last_replacement: Int,
    text: Bytes,
    size: Int,
    output: Bytes,
    room: Int,
    result: Longs,
) -> None:
    """The longest rule wins. Bytes past `room` are only counted."""
    at, count = Variable(0), Variable(0)

    def unit_at(index: Value) -> Value:
        return units.view(u32)[minimum(index, last_unit)].to(i64)

    def children(index: Value, unit: Value) -> Value:
        """A child's index is this xor its label."""
        offset = unit >> CHILDREN_SHIFT
        return index ^ where(unit & FAR_CHILDREN > 0, offset << 8, offset)

    def put(byte: Value) -> None:
        output[minimum(count, room)] = byte
        count.set(count + 1)

    top = children(as_index(0), unit_at(as_index(0)))
    for _ in while_(lambda: at < size):
        rule_end, source = Variable(at + 1), Variable(-1)
        base, end, stop = Variable(top), Variable(at.get()), Variable(minimum(at + LONGEST_RULE, size))
        for _ in while_(lambda: end < stop):
            byte = text[end].to(i64)
            unit = unit_at(base ^ byte)
            base.set(children(base ^ byte, unit))
            end += 1
            goes_on = (unit & (IS_OFFSET | LABEL)).equals(byte) & (byte > 0)
            stop.set(where(goes_on, stop, end))
            with when(goes_on & (unit & ENDS_RULE > 0)):
                rule_end.set(end)
                source.set(minimum(unit_at(base) & (IS_OFFSET - 1), last_replacement))
        with when(source < 0):
            put(text[at])
        with when(source >= 0):
            for _ in while_(lambda: replacements[source] > 0):
                put(replacements[source])
                source += 1
        at.set(rule_end)
    result[0] = count
