"""Reverse-mode differentiation: a forward pass, the gradients of its losses, and the way back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from puna.graph import ops
from puna.graph.tensor import Tensor
from puna.train.forward import Forward
from puna.train.inputs import Inputs
from puna.train.parameters import Array, Parameters
from puna.train.recording import Buffer

# From an operation, its result and that result's gradient, it adds to the gradients of its inputs.
Rule: TypeAlias = Callable[["Tape", Any, Tensor, Buffer], None]


class Tape(Forward):
    """Only what lies between a loss and a trained or given tensor gets a gradient."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        inputs: Inputs,
        parameters: Parameters,
        given: Mapping[Tensor, Buffer] = {},
    ) -> None:
        super().__init__(tensors, inputs, given)
        self._tensors, self._parameters = tensors, parameters
        self.gradients: dict[Tensor, Buffer] = {}
        self.varying = set(given)
        for tensor in tensors:
            if self.sums_of(tensor.op) is not None or not self.varying.isdisjoint(tensor.inputs):
                self.varying.add(tensor)

    def sums_of(self, op: ops.Op) -> Array | None:
        """Where the gradient of an operation's own weights gathers, if they are trained."""
        match op:
            case ops.MatMul(stored) | ops.Embed(stored) | ops.Parameter(stored):
                return self._parameters.gradient_of(stored)
        return None

    def add_gradient(self, tensor: Tensor, gradient: Buffer) -> None:
        """Losses mark their tensors with this, and rules their inputs. All that a tensor gets adds up."""
        if tensor in self.varying:
            earlier = self.gradients.get(tensor)
            self.gradients[tensor] = gradient if earlier is None else self.apply(ops.Add(), earlier, gradient)

    def own_gradient(self, tensor: Tensor) -> Buffer | None:
        """Its gradient so far, provided that no other tensor shares it, so that it may grow in place."""
        gradient = self.gradients.get(tensor)
        return gradient if sum(each is gradient for each in self.gradients.values()) == 1 else None

    def record_backward(self, rules: Mapping[type, Rule]) -> None:
        """Afterwards `gradients` has those of the given tensors."""
        self.turn_back()
        for tensor in reversed(self._tensors):
            if tensor in self.gradients:
                rules[type(tensor.op)](self, tensor.op, tensor, self.gradients[tensor])
                del self.gradients[tensor]
