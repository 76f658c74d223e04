"""A vocabulary as a tree with a symbol on each edge, which every type's kernel walks.

The tree is one array: a header, a hash table from edges to nodes, and the nodes. A node is known by its
place in the array. The table has more slots than there can be edges, so every search of it ends.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from puna.errors import ModelFileError
from puna.jit.control import loop, when, while_
from puna.jit.pointers import Int, Ints, Longs, Pointer
from puna.jit.types import i32, i64
from puna.jit.values import Index, Value, Variable, constant
from puna.tokenizers.words import Words, run

PARENT, SYMBOL, TOKEN, NODE_SIZE = range(4)
# The header. A walk that leaves the tree arrives at the node NOWHERE, which has no token and no edges.
NOWHERE, ROOT, SLOT_MASK, FIRST_FREE, SLOTS = 0, 3, 6, 7, 8
MOST_SYMBOLS = 2**26  # So that 32 bits can number the array's places.
LONGEST_TOKEN = 2**13  # A search may walk this far from each place in a text, and cannot be interrupted.
_SCATTER = 0x2545F4914F6CDD1D


class Trie:
    def __init__(self, words: Words, included: NDArray[np.bool]) -> None:
        """Word `n` is the text of token `n`. Only the `included` tokens can be found."""
        if len(words.symbols) > MOST_SYMBOLS:
            raise ModelFileError(f"the vocabulary's tokens have over {MOST_SYMBOLS:,} characters in all")
        if (too_long := np.diff(words.bounds) > LONGEST_TOKEN).any():
            raise ModelFileError(f"token {too_long.argmax()} has over {LONGEST_TOKEN:,} characters")
        slots = 1 << (len(words.symbols) * 9 // 8).bit_length()
        # Tokens share their starts, so most of the room for nodes is never touched and costs nothing.
        self.array = np.zeros(SLOTS + slots + NODE_SIZE * len(words.symbols), np.int32)
        self.array[[NOWHERE + TOKEN, ROOT + TOKEN, SLOT_MASK, FIRST_FREE]] = -1, -1, slots - 1, SLOTS + slots
        nodes = self._nodes(words, grow=True)
        tokens = np.flatnonzero(included & (nodes != ROOT))
        self.array[nodes[tokens] + TOKEN] = tokens

    def find(self, words: Words) -> NDArray[np.int32]:
        """Each word's token, or -1."""
        return self.array[self._nodes(words, grow=False) + TOKEN]

    def _nodes(self, words: Words, *, grow: bool) -> NDArray[np.int32]:
        nodes = np.empty(len(words.bounds) - 1, np.int32)
        run(_find_nodes, self.array, *words, len(nodes), grow, nodes)
        return nodes


class Walker:
    """A trie inside a kernel."""

    def __init__(self, array: Pointer) -> None:
        self._array = array
        self._mask = array[SLOT_MASK].to(i64)
        self.root = constant(ROOT, i32)

    def token(self, node: Value) -> Value:
        """The token that ends at a node, or -1."""
        return self._array[node + TOKEN]

    def child(self, node: Value, symbol: Value) -> Value:
        return self._array[self._slot(node, symbol)]

    def steps(self, node: Value, text: Pointer, start: Index, stop: Value) -> Iterator[tuple[Value, Value]]:
        """The end and token (or -1) of each longer start of `text[start:stop]` while some token has it."""
        end, reached = Variable(start), Variable(node)
        for _ in while_(lambda: (end < stop) & (reached > NOWHERE)):
            reached.set(self.child(reached.get(), text[end]))
            end += 1
            yield end.get(), self.token(reached)

    def longest(self, node: Value, text: Pointer, start: Value, stop: Value) -> tuple[Value, Value]:
        """The end and token of the longest match. With none, they are `start + 1` and -1."""
        best_end, best = Variable(start + 1), Variable(constant(-1, i32))
        for end, token in self.steps(node, text, start, stop):
            with when(token >= 0):
                best_end.set(end)
                best.set(token)
        return best_end.get(), best.get()

    def descend(self, node: Value, text: Pointer, start: Index, stop: Value) -> Value:
        at, reached = Variable(start), Variable(node)
        for _ in while_(lambda: (at < stop) & (reached > NOWHERE)):
            reached.set(self.child(reached.get(), text[at]))
            at += 1
        return reached.get()

    def grown_child(self, node: Value, symbol: Value, grow: Value) -> Value:
        array, slot = self._array, self._slot(node, symbol)
        with when(grow & array[slot].equals(NOWHERE)):
            array[slot] = new = array[FIRST_FREE]
            array[new + PARENT], array[new + SYMBOL], array[new + TOKEN] = node, symbol, -1
            array[FIRST_FREE] = new + NODE_SIZE
        return array[slot]

    def _slot(self, node: Value, symbol: Value) -> Value:
        """Where this edge is, or else the empty slot where it belongs."""
        array = self._array
        slot = Variable((((node.to(i64) << 21) + symbol.to(i64)) * _SCATTER >> 32) & self._mask)

        def holds_another() -> Value:
            child = array[SLOTS + slot]
            is_ours = array[child + PARENT].equals(node) & array[child + SYMBOL].equals(symbol)
            return (child > NOWHERE) & ~is_ours

        for _ in while_(holds_another):
            slot.set((slot + 1) & self._mask)
        return SLOTS + slot


def _find_nodes(array: Ints, text: Ints, bounds: Longs, count: Int, grow: Int, nodes: Ints, _: Longs) -> None:
    trie = Walker(array)
    for word in loop(count):
        node = Variable(trie.root)
        for at in loop(bounds[word], bounds[word + 1]):
            node.set(trie.grown_child(node.get(), text[at], grow > 0))
        nodes[word] = node
