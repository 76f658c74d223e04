"""Training of a language model, or of a LoRA adapter over one."""

from collections.abc import Iterable
from typing import Any, Self

from numpy.typing import NDArray

from puna.backends.cpu.machine import default_threads
from puna.backends.cpu.pool import Pool
from puna.errors import InputError
from puna.formats.reader import GGUFFile
from puna.jit import host
from puna.options.training import StepOptions, TrainerOptions
from puna.train.graphs import trainable_network, with_adapter, with_own_trained
from puna.train.inputs import Example, Inputs
from puna.train.optimizer import AdamW
from puna.train.parameters import Array
from puna.train.passes import Passes


class Trainer:
    """No example may have more than `longest` tokens. Results do not depend on the number of threads."""

    def __init__(self, file: GGUFFile, options: TrainerOptions, longest: int | None = None) -> None:
        network, isa = trainable_network(file), host.selected()
        longest = longest or options.context_within(network.traits.trained_context)
        if options.full:
            logits, self._parameters = with_own_trained(file, options.targets)
        else:
            logits, self._parameters = with_adapter(file, network.results["logits"], options)
        passes = Passes(logits, self._parameters, Inputs(longest, logits.width), isa)
        self._passes: Passes | None = passes
        self._pool = Pool(options.threads or default_threads(), passes.scratch_bytes, isa)
        self._optimizer = AdamW(self._parameters, self._pool, isa)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the threads and the passes' memory. The weights can still be read."""
        self._pool.close()
        self._passes = None

    def accumulate(self, examples: Iterable[Example]) -> float:
        """Add the gradient of the weighted sum of the examples' losses, and return that sum."""
        return self._open().run(self._pool, examples, backward=True)

    def loss(self, examples: Iterable[Example]) -> float:
        return self._open().run(self._pool, examples, backward=False)

    def step(self, learning_rate: float, *, weight_decay: float = 0.0, clip: float | None = None) -> float:
        """Apply AdamW and reset the gradients. Returns their norm, before it was cut to `clip`."""
        self._open()
        options = StepOptions(learning_rate=learning_rate, weight_decay=weight_decay, clip=clip)
        return self._optimizer.step(options)

    def reset(self) -> None:
        """Drop the gradients that were accumulated."""
        self._parameters.gradients[:] = 0

    def weights(self) -> dict[str, Array]:
        """Copies, by their names in GGUF."""
        return self._copies(self._parameters.weights)

    def gradients(self) -> dict[str, Array]:
        return self._copies(self._parameters.gradients)

    def state(self) -> dict[str, NDArray[Any]]:
        """The weights by their names, and AdamW's state. These are no copies: to restore them, write in."""
        return self._optimizer.state()

    def _copies(self, flat: Array) -> dict[str, Array]:
        return {name: values.copy() for name, values in self._parameters.named(flat).items()}

    def _open(self) -> Passes:
        if self._passes is None:
            raise InputError("the trainer is closed")
        return self._passes
