"""Marking parameters and losses on a graph of one's own."""

from contextlib import closing

import numpy as np

from puna.backends.cpu.pool import Pool
from puna.graph.tensor import embed, in_order
from puna.jit.host import selected
from puna.train.gradients import RULES
from puna.train.inputs import Inputs
from puna.train.losses import CrossEntropy
from puna.train.parameters import Parameters
from puna.train.tape import Tape


def test_several_losses_add_up():
    parameters, inputs, tokens = Parameters({"table": (5, 5)}), Inputs(4, 5), [3, 1, 3, 0]
    table = parameters.named(parameters.weights)["table"]
    table[:] = np.random.default_rng(0).normal(size=(5, 5))
    logits = embed(parameters.tensor("table"))
    tape = Tape(in_order(doubled := logits * 2), inputs, parameters)
    losses = [CrossEntropy(tape, each) for each in (logits, logits, doubled)]
    tape.record_backward(RULES)
    tape.place_buffers()
    _, targets, weights = next(inputs.passes([(tokens, [1.0] * 4)]))
    for loss in losses:
        loss.expect(targets, weights)
    with closing(Pool(1, 4096, selected())) as pool:
        for program in tape.compile(selected()):
            pool.run(program)

    wanted = np.zeros((5, 5))
    for factor in (1, 1, 2):
        odds = np.exp(factor * table[tokens[:-1]])
        np.add.at(wanted, tokens[:-1], factor * (odds / odds.sum(1, keepdims=True) - np.eye(5)[targets]))
    np.testing.assert_allclose(parameters.named(parameters.gradients)["table"], wanted, atol=1e-5)
