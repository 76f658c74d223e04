import numpy as np
import pytest

from puna.jit import host
from puna.jit.arithmetic import cos_and_sin, exp, from_half, to_half
from puna.jit.compiler import native
from puna.jit.control import loop, tiles
from puna.jit.isa import InstructionSet
from puna.jit.pointers import Bytes, Int, Longs
from puna.jit.types import LANES, f32, f64, u16
from puna.jit.values import Variable

# The last has none of the optional features, like the oldest CPU of this family.
SETS = [*host.supported().values(), InstructionSet(host.selected().triple, "generic", frozenset())]
every_set = pytest.mark.parametrize("isa", SETS, ids=lambda isa: f"{isa.name}-{isa.cpu}")
ELEMENTS = {np.float32: f32, np.float64: f64, np.uint16: u16}


def mapped(function, values, result_type, isa):
    def kernel(source: Bytes, out: Bytes, count: Int):
        for start in loop(0, count, LANES):
            out.view(ELEMENTS[result_type])[start] = function(
                source.view(ELEMENTS[values.dtype.type]).vector(start)
            )

    assert len(values) % LANES == 0
    results = np.zeros(len(values), result_type)
    native(kernel, isa)(values.ctypes.data, results.ctypes.data, len(values))
    return results


@every_set
def test_every_half_widens_exactly(isa):
    bits = np.arange(2**16, dtype=np.uint16)
    np.testing.assert_array_equal(mapped(from_half, bits, np.float32, isa), bits.view(np.float16))


@every_set
def test_floats_narrow_to_the_nearest_half(isa):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.roll(halves, 1)) / 2
    floats = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), halves * 1e3])
    floats = np.concatenate([floats, -floats])
    wanted = floats.clip(-65504, 65504).astype(np.float16).view(np.uint16)
    np.testing.assert_array_equal(mapped(to_half, floats, np.uint16, isa), wanted)


@every_set
def test_exp(isa):
    x = np.linspace(-87, 88, 2**18, dtype=np.float32)
    np.testing.assert_allclose(mapped(exp, x, np.float32, isa), np.exp(x.astype(float)), rtol=3e-7)
    assert (mapped(exp, np.zeros(LANES, np.float32), np.float32, isa) == 1).all()


@every_set
def test_cos_and_sin(isa):
    angles = np.random.default_rng(0).uniform(-(2**24), 2**24, 2**12)
    for index, wanted in enumerate([np.cos(angles), np.sin(angles)]):
        got = mapped(lambda angle, index=index: cos_and_sin(angle)[index], angles, np.float64, isa)
        np.testing.assert_allclose(got, wanted, atol=1e-8, rtol=0)


@pytest.mark.parametrize(("count", "wanted"), [(0, []), (3, [1, 1, 1]), (17, [6, 6, 4, 1])])
def test_tiles_cover_a_count(count, wanted):
    def kernel(out: Longs, count: Int):
        written = Variable(0)
        for _, size in tiles(count, [4, 6]):
            out[written] = size
            written += 1

    sizes = np.zeros(8, np.int64)
    native(kernel, host.selected())(sizes.ctypes.data, count)
    assert sizes[sizes > 0].tolist() == wanted


def test_branching_in_python_on_a_kernel_value_is_refused():
    def kernel(out: Longs, count: Int):
        out[0] = 1 if count > 0 else 0

    with pytest.raises(TypeError, match="use `when`"):
        native(kernel, host.selected())
