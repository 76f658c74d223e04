"""Samplers as objects. Each runs Puna's own steps on a whole row, in which a dropped token is -inf."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np

from puna.errors import InputError
from puna.grammar import Constraint
from puna.jit import host
from puna.kernels.sampling import layout
from puna.kernels.sampling.candidates import LARGEST
from puna.kernels.sampling.program import Step
from puna.llama_cpp._calls.handles import Handle, drawn_seed
from puna.options.sampling import SamplingOptions
from puna.sampling.chain import Link, build_chain, stream_key
from puna.sampling.logits import Logits
from puna.sampling.workspace import Workspace, shared_runner
from puna.tokenizers import Tokenizer

Result = TypeVar("Result")
MOST_TOKENS = 2**24


class Row:
    """Its logits are replaced and never written, since they start as the context's own."""

    def __init__(self, logits: Logits, *, narrowed: bool = False) -> None:
        self._logits, self.size = logits, len(logits)
        self.waiting: list[Step] = []  # They run when a result is needed, as one program.
        self.narrowed = (
            narrowed  # Whether llama.cpp would now have a sorted list of only those that are left.
        )
        self.selected: int | None = None

    @property
    def logits(self) -> Logits:
        if self.waiting:
            self.logits = self.run([], Workspace.row)
        return self._logits

    @logits.setter
    def logits(self, logits: Logits) -> None:
        self._logits, self.waiting = logits, []

    def run(
        self, steps: list[Step], read: Callable[[Workspace], Result], size: int = 0, draw: int = 0
    ) -> Result:
        """The result of the waiting steps and then these, in a vocabulary of at least `size`."""
        isa, padded = host.selected(), np.full(max(size, self.size), -np.inf, np.float32)
        np.minimum(self._logits, LARGEST, out=padded[: self.size])  # +inf forces a token.
        program = b"".join(step.encode(isa) for step in (layout.copy(0), *self.waiting, *steps))
        return shared_runner(len(padded), isa).run(program, padded, draw, read)


class Sampler(Handle):
    """`size` is the vocabulary's, for one that looks tokens up."""

    def __init__(self, name: str, *, size: int | None = None, seed: int = 0) -> None:
        if size is not None and not 0 < size <= MOST_TOKENS:
            raise InputError(f"a vocabulary cannot have {size} tokens")
        self.name, self.size, self._given_seed = name, size or 0, seed
        self.reset()

    def apply(self, row: Row) -> None:
        raise NotImplementedError

    def accept(self, token: int) -> None:
        if self.size:
            if not 0 <= token < self.size:
                raise InputError(f"token id {token} is outside the vocabulary, 0 to {self.size - 1}")
            self.tokens.append(token)

    def reset(self) -> None:
        self.seed = drawn_seed(self._given_seed)
        self.tokens: list[int] = []
        self.draws = 0

    def clone(self) -> Self:
        twin = copy(self)
        twin.tokens = self.tokens.copy()
        return twin

    def _run(self, steps: list[Step], row: Row, read: Callable[[Workspace], Result]) -> Result:
        self.draws += 1
        return row.run(steps, read, self.size, self.draws - 1)


class Stage(Sampler):
    """One of Puna's samplers, such as `top_k`, under these options."""

    def __init__(
        self, name: str, stage: str, *, size: int | None = None, seed: int = 0,
        tokenizer: Tokenizer | None = None, **options: Any,
    ) -> None:  # fmt: skip
        self._options, self._tokenizer = SamplingOptions(samplers=[stage], **options), tokenizer
        self._narrows = stage not in ("temperature", "penalties", "dry", "top_n_sigma")
        # These look tokens up by id, or count their own draws.
        self._runs_alone = stage in ("penalties", "dry", "xtc")
        self._links: dict[tuple[int, int], list[Link]] = {}
        super().__init__(name, size=size, seed=seed)

    def apply(self, row: Row) -> None:
        if (key := (row.size, self.seed)) not in self._links:
            stream = stream_key(self.seed, 0, "xtc")
            self._links = {key: build_chain(self._options, row.size, self._tokenizer, stream)}
        steps = [each if isinstance(each, Step) else each(self.tokens) for each in self._links[key]]
        if steps and self._runs_alone:
            row.logits = self._run(steps, Row(row.logits), Workspace.row)[: row.size]
        else:
            row.waiting += steps
        row.narrowed |= self._narrows and bool(steps)


class Bias(Sampler):
    def __init__(self, size: int, pairs: list[tuple[int, float]]) -> None:
        super().__init__("logit-bias", size=size)
        self._amounts = np.zeros(size, np.float32)
        for token, amount in pairs:
            if not 0 <= token < size or math.isnan(amount):
                raise InputError(f"token {token} cannot take a bias of {amount} in a vocabulary of {size}")
            self._amounts[token] += min(amount, LARGEST)

    def apply(self, row: Row) -> None:
        row.logits = row.logits.copy()
        row.logits[: self.size] += self._amounts[: row.size]


class Grammar(Sampler):
    def __init__(self, size: int, start: Callable[[], Constraint]) -> None:
        self._start = start
        super().__init__("grammar", size=size)

    def apply(self, row: Row) -> None:
        if (mask := self._constraint.mask()) is not None:
            allowed = np.unpackbits(mask.view(np.uint8), count=row.size, bitorder="little")
            row.logits = np.where(allowed, row.logits, np.float32(-np.inf))

    def accept(self, token: int) -> None:
        self._constraint.accept(token)
        super().accept(token)

    def reset(self) -> None:
        super().reset()
        self._constraint = self._start()

    def clone(self) -> Self:
        (twin := copy(self)).reset()
        for token in self.tokens:
            twin.accept(token)
        return twin


class Chain(Sampler):
    def __init__(self) -> None:
        self.samplers: list[Sampler] = []
        super().__init__("chain")

    def apply(self, row: Row) -> None:
        for sampler in self.samplers:
            sampler.apply(row)

    def accept(self, token: int) -> None:
        for sampler in self.samplers:
            sampler.accept(token)

    def reset(self) -> None:
        super().reset()
        for sampler in self.samplers:
            sampler.reset()

    def clone(self) -> Self:
        twin = copy(self)
        twin.samplers = [sampler.clone() for sampler in self.samplers]
        return twin
