"""The three products of a linear layer, `y = x @ weight.T`."""

from puna.formats.blocks import FORMATS
from puna.formats.tensor import StoredTensor
from puna.kernels.training.product import MOST_RUN, product
from puna.kernels.training.tiles import SIDE
from puna.train.parameters import Array
from puna.train.recording import Buffer, Recording, count_of

NARROW, SHORT_RUN = 4 * SIDE, 48  # A narrow result has too few panels for all threads, so its rows are cut.


def apply_weight(
    recording: Recording, out: Buffer, rows: Buffer, weight: StoredTensor, *, backward: bool, adds: bool
) -> None:
    """`y` from `x`, or `backward`, the gradient of `x` from that of `y`."""
    kernel = product(weight.format, left_transposed=False, right_transposed=not backward)
    run, row_bytes = _run(out.width), weight.format.row_bytes(weight.shape[1])
    recording.call(
        kernel, out, out.stride, rows, rows.stride, weight.data, row_bytes,
        out.rows.now, count_of(rows.width), out.width, run, int(adds),
        tasks=out.rows.now, grain=run, repeat=-(-out.width // SIDE),
    )  # fmt: skip


def add_weight_gradient(recording: Recording, sums: Array, gradient: Buffer, x: Buffer) -> None:
    kernel = product(FORMATS["F32"], left_transposed=True, right_transposed=False)
    run, rows = _run(x.width), count_of(gradient.width)
    recording.call(
        kernel, sums, x.width, gradient, gradient.stride, x, 4 * x.stride,
        rows, x.rows.now, x.width, run, 1,
        tasks=rows, grain=run, repeat=-(-x.width // SIDE),
    )  # fmt: skip


def _run(width: int) -> int:
    return SHORT_RUN if width <= NARROW else MOST_RUN
