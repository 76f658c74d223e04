from itertools import pairwise

import numpy as np
import pytest

from puna import InputError
from puna.graph.batch import Chunk, Leg
from tests.kernels.harness import agree, compiled
from tests.kernels.recurrences import COUNT, random_recurrence


def chunk(start, end, *legs):
    return Chunk(range(start, end), range(start, end), start, [0, 1], 0, legs=legs)


@pytest.mark.parametrize("size", [64, 20])
@pytest.mark.parametrize("kind", ["convolution", "plain", "delta", "bonus"])
def test_a_state_passes_from_slot_to_slot_with_the_same_bits(kind, size):
    result = random_recurrence(kind, size)
    batch = [chunk(0, COUNT, Leg(9, None, 0), Leg(COUNT - 9, 0, 1)), chunk(3, 5, Leg(2, None, 2))]
    together, plan = agree(result, batch, state_count=3), compiled(result, state_count=3)
    for start, end in pairwise([0, 1, 2, 17, 18, COUNT]):
        rows = plan.run([chunk(start, end, Leg(end - start, 2 if start else None, 1))])
        np.testing.assert_array_equal(rows, together[start:end])
        plan.states.write(2, plan.states.read(1))


@pytest.mark.parametrize("legs", [(), [Leg(1, None, 0)], [Leg(2, None, 3)], [Leg(2, -1, 0)]])
def test_bad_legs_never_reach_a_kernel(legs):
    with pytest.raises(InputError, match="leg"):
        compiled(random_recurrence("plain", 64), state_count=3).run([chunk(0, 2, *legs)])
