import numpy as np
import pytest

from puna import InputError
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.graph.batch import Chunk
from puna.jit import host
from puna.jit.pointers import Int, Longs
from puna.kernels.tasks import Task, task_kernel
from tests.kernels.harness import compiled, given


@pytest.mark.parametrize(
    "batch",
    [
        [],
        [Chunk([], [], 0, [0], 0)],
        [Chunk([-1], [0], 0, [0], 0)],
        [Chunk([4], [0], 0, [0], 0)],
        [Chunk([0], [0], 0, [2], 0)],
        [Chunk([0], [0], 0, [-1], 0)],
        [Chunk([0], [0], 32, [0], 0)],
        [Chunk([0], [0], -1, [0], 0)],
        [Chunk([0], [0, 1], 0, [0], 0)],
        [Chunk([0], [0], 0, [0], 2)],
        [Chunk([0], [0], 0, [0], 1, picked=[1])],
        [Chunk([0], [0], 0, [0], 1, picked=[-1])],
        [Chunk([0], [0], 0, [0], 0, states=range(2))],
        [Chunk([0, 0], [0, 1], 0, [0], 1, states=range(1))],
        [Chunk([0], [0], 0, [0], 0, types=[0, 0])],
        [Chunk([0], [0], 0, [0], 0, vectors=np.ones((2, 8)))],
        [Chunk([0] * 9, range(9), 0, [0], 0)],
    ],
)
def test_a_bad_batch_never_reaches_a_kernel(batch):
    with pytest.raises(InputError):
        compiled(given(np.ones((4, 8))), max_tokens=8, page_count=2).run(batch)


@task_kernel("add")
def add_earlier(task: Task, out: Longs, earlier: Longs, size: Int):
    out[task.index] += earlier[size - 1 - task.index % size] + 1


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_task_runs_once_and_after_the_stage_before_it(threads):
    sizes, none = np.random.default_rng(0).integers(2, 40, 200).tolist(), np.zeros(1, np.int64)
    values = np.zeros((len(sizes) + 1, 40), np.int64)
    stages = []
    for index, size in enumerate(sizes):
        out, earlier = values[index + 1].ctypes.data, [values[index].ctypes.data, min([2, *sizes])]
        stages.append(
            [BoundCall(add_earlier, [out, *earlier]), BoundCall(add_earlier, [out + 8, *earlier], size - 1)]
        )
        stages.append([BoundCall(add_earlier, [0, 0, 0], count=none.ctypes.data)])
    program, pool = Program(stages, host.selected()), Pool(threads, 0, host.selected())
    wanted = [[0] * 40] + [[index + 1] * size + [0] * (40 - size) for index, size in enumerate(sizes)]
    for _ in range(300):
        values[:] = 0
        pool.run(program)
        assert values.tolist() == wanted
