"""A model in two tapes: the body for all tokens at once, and the head for a few rows of logits at a time."""

from collections.abc import Iterable

from puna.backends.cpu.pool import Pool
from puna.graph import ops
from puna.graph.tensor import Tensor, in_order
from puna.jit.isa import InstructionSet
from puna.train.gradients import RULES
from puna.train.inputs import OUTPUT_ROWS, Example, Inputs
from puna.train.losses import CrossEntropy
from puna.train.parameters import Parameters, require_memory
from puna.train.recording import Buffer
from puna.train.tape import Tape


class Passes:
    def __init__(self, logits: Tensor, parameters: Parameters, inputs: Inputs, isa: InstructionSet) -> None:
        tensors = in_order(logits)
        (outputs,) = (each for each in tensors if each.op == ops.Select("outputs"))
        (states,) = outputs.inputs
        below = in_order(states)
        elsewhere = {*below, outputs}

        body = Tape(below, inputs, parameters)
        body.add_gradient(states, state_gradients := Buffer(inputs.rows["selected"], states.width))
        body.record_backward(RULES)

        few = Buffer(inputs.rows["outputs"], states.width)
        head = Tape([each for each in tensors if each not in elsewhere], inputs, parameters, {outputs: few})
        self._loss = CrossEntropy(head, logits)
        head.record_backward(RULES)

        for buffer in (body.values[states], state_gradients, few, head.gradients[outputs]):
            buffer.is_lasting = True
        size = body.place_buffers() + head.place_buffers()
        require_memory(
            size + parameters.size_bytes * 3 // 4, f"training on {inputs.capacity} tokens at a time"
        )
        self._inputs, self._tapes = inputs, (body, head)
        self._states, self._few = body.view(body.values[states]), head.view(few)
        self._few_gradients = head.view(head.gradients[outputs])
        # If only the head is trained, the body has no way back.
        self._state_gradients = body.view(state_gradients) if states in body.varying else None
        self._body, self._head = body.compile(isa), head.compile(isa)
        self.scratch_bytes = max(program.scratch_bytes for program in self._body + self._head)

    def run(self, pool: Pool, examples: Iterable[Example], *, backward: bool) -> float:
        total, gradients = 0.0, self._state_gradients if backward else None
        for _, targets, weights in self._inputs.passes(examples):
            pool.run(self._body[0])
            for first in range(0, targets.size, OUTPUT_ROWS):
                count = min(targets.size - first, OUTPUT_ROWS)
                rows = slice(first, first + count)
                self._inputs.rows["outputs"].now[0], self._few[:count] = count, self._states[rows]
                self._loss.expect(targets[rows], weights[rows])
                pool.run(self._head[0])
                total += self._loss.total()
                if backward:
                    pool.run(self._head[1])
                if gradients is not None:
                    gradients[rows] = self._few_gradients[:count]
            if gradients is not None:
                pool.run(self._body[1])
        return total
