"""Training of a language model, or of a LoRA adapter over one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from numpy.typing import NDArray

from puna.backends.cpu.machine import default_threads
from puna.backends.cpu.pool import Pool
from puna.errors import InputError
from puna.formats.reader import GGUFFile
from puna.jit.host import selected
from puna.train.graphs import trainable_network, with_adapter, with_all_trained
from puna.train.inputs import Example, Inputs
from puna.train.optimizer import AdamW
from puna.train.parameters import Array
from puna.train.passes import Passes


class Trainer:
    """With a `rank` it trains an adapter of the `targets`, such as "attn_q". With None it trains all weights.

    No example may have more than `longest` tokens. Results do not depend on the number of threads.
    """

    def __init__(
        self, file: GGUFFile, *, rank: int | None, alpha: float, targets: Sequence[str], longest: int,
        threads: int | None, seed: int,
    ) -> None:  # fmt: skip
        network, isa = trainable_network(file), selected()
        if not 1 <= longest <= network.traits.positions + 1:
            raise InputError(f"the model cannot train on examples of {longest} tokens")
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}, but must be at least 1")
        if rank is None:
            logits, self._parameters = with_all_trained(file)
        elif rank < 1 or not 0 < alpha < math.inf:
            raise InputError(f"an adapter's rank and alpha must be positive, not {rank} and {alpha}")
        else:
            logits, self._parameters = with_adapter(
                file, network.results["logits"], rank, alpha, targets, seed
            )
        passes = Passes(logits, self._parameters, Inputs(longest, logits.width), isa)
        self._passes: Passes | None = passes
        self._pool = Pool(threads or default_threads(), passes.scratch_bytes, isa)
        self._optimizer = AdamW(self._parameters, self._pool, isa)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the threads and the passes' memory. The weights can still be read."""
        self._pool.close()
        self._passes = None

    def accumulate(self, examples: Sequence[Example]) -> float:
        """Add the gradient of the weighted sum of the examples' losses, and return that sum."""
        return self._open().run(self._pool, examples, backward=True)

    def loss(self, examples: Sequence[Example]) -> float:
        return self._open().run(self._pool, examples, backward=False)

    def step(self, learning_rate: float, weight_decay: float = 0.0, clip: float | None = None) -> float:
        """Apply AdamW and reset the gradients. Returns their norm, before it was cut to any `clip` but 0."""
        self._open()
        return self._optimizer.step(learning_rate, weight_decay, clip)

    def reset(self) -> None:
        """Drop the gradients that were accumulated."""
        self._parameters.gradients[:] = 0

    def weights(self) -> dict[str, Array]:
        """Copies, by their names in GGUF."""
        return self._copies(self._parameters.weights)

    def gradients(self) -> dict[str, Array]:
        return self._copies(self._parameters.gradients)

    def state(self) -> dict[str, NDArray[Any]]:
        """The weights and the optimizer's state, as of the last step."""
        return self._optimizer.state()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._optimizer.restore(state)

    def _copies(self, flat: Array) -> dict[str, Array]:
        return {name: values.copy() for name, values in self._parameters.named(flat).items()}

    def _open(self) -> Passes:
        if self._passes is None:
            raise InputError("the trainer is closed")
        return self._passes
