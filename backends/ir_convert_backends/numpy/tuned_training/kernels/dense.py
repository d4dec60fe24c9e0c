"""A large dense layer on a few rows, which takes as long as its weights take to come from memory.

Packing them would cost more than the product, so all three products read them as they lie.
"""

from typing import NamedTuple

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.layout import transpose
from ir_convert_backends.numpy.tuned.kernels.maps import Map, ceil_div
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, round_up
from ir_convert_backends.numpy.tuned.native.processor import CACHE, LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats
from ir_convert_backends.numpy.tuned_training.kernels.outer import Factors, outer_product

_WIDTH = 2 * LANES
_MOST_IMAGES = 64
_ROWS = 24  # of the weights that are read side by side
_COLUMNS = 4096  # of the inputs, which stay in cache for all rows of the sums


class Extent(NamedTuple):
    """How many of something there are, and how many are taken at a time."""

    total: int
    each: int


@Kernel
def _stream(
    task: int,
    scratch: Floats,
    factors: Factors,
    rows: Extent,
    columns: Extent,
    points: Extent,
    width: int,
    target: Floats,
    pitch: int,
    adds: int,
    multiply: int,
) -> None:
    block, band = divmod(task, (rows.total + rows.each - 1) // rows.each)
    row, start = band * rows.each, block * columns.each
    height, own = min(rows.each, rows.total - row), factors.rows + row
    for point in range(0, points.total, points.each):
        depth, offsets = min(points.each, points.total - point), factors.points + point
        for column in range(start, min(start + columns.each, columns.total), width):
            right = factors.right + point * factors.pitch + column
            part = Factors(factors.left, own, offsets, right, factors.pitch, 0, factors.right_ahead)
            place = target + row * pitch + column
            call(multiply, task, scratch, part, height, depth, place, pitch, adds + point)


def _product(
    left: tuple[Floats, int, int],
    right: tuple[Floats, int],
    target: tuple[Floats, int],
    *extents: Extent,
    adds: bool = False,
) -> Step:
    """Each matrix is an address and its strides. The extents are rows, columns and points."""
    (data, *strides), (rows, columns, points) = left, extents
    offsets = (
        np.arange(extent.total, dtype=np.int64) * stride
        for extent, stride in zip((rows, points), strides, strict=True)
    )
    factors = Factors(data, next(offsets), next(offsets), *right, 0, points.each * right[1])
    width = min(_WIDTH, columns.total)
    arguments = factors, *extents, width, *target, adds, outer_product(width // LANES, False)
    tasks = ceil_div(rows.total, rows.each) * ceil_div(columns.total, columns.each)
    return Step(_stream, tasks, arguments)


def suits(weight: Array, x: Map, y: Map) -> bool:
    is_dense = weight.shape[2] == 1 and x.pixels == y.pixels == x.images <= _MOST_IMAGES
    return is_dense and weight.size > CACHE and weight.shape[1] % _WIDTH == 0


def forward_steps(x: Map, weight: Array, y: Map) -> list[Step]:
    """The images take the lanes, so both x and y are transposed."""
    inputs, outputs, lanes = x.channels, y.channels, round_up(x.images, LANES)
    lanes = lanes if lanes < _WIDTH else round_up(lanes, _WIDTH)
    before, after = (Place(Buffer((count, lanes))) for count in (inputs, outputs))
    extents = Extent(outputs, _ROWS), Extent(lanes, lanes), Extent(inputs, inputs)
    return [
        Step(transpose, 1, (x.data, x.pitch, before, lanes, x.images, inputs)),
        _product((weight, inputs, 1), (before, lanes), (after, lanes), *extents),
        Step(transpose, 1, (after, lanes, y.data, y.pitch, outputs, y.images)),
    ]


def input_delta_step(delta: Map, weight: Array, out: Map, threads: int) -> Step:
    inputs, images = out.channels, Extent(out.images, out.images)
    columns = Extent(inputs, round_up(ceil_div(inputs, 2 * threads), _WIDTH))
    matrices = (delta.data, delta.pitch, 1), (weight, inputs), (out.data, out.pitch)
    return _product(*matrices, images, columns, Extent(delta.channels, _ROWS))


def weight_delta_step(x: Map, delta: Map, sums: Array) -> Step:
    matrices = (delta.data, 1, delta.pitch), (x.data, x.pitch), (sums, x.channels)
    rows, columns = Extent(delta.channels, _ROWS), Extent(x.channels, _COLUMNS)
    return _product(*matrices, rows, columns, Extent(x.images, x.images), adds=True)
