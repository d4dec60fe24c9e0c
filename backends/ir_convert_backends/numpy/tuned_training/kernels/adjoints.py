"""Winograd's output and filter transforms, run backwards to carry deltas."""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import add

import numpy as np

from ir_convert_backends.numpy.tuned.kernels.maps import Map
from ir_convert_backends.numpy.tuned.kernels.winograd import (
    Spectra,
    Tiling,
    fetch_tile,
    locate,
    square,
    store_square,
)
from ir_convert_backends.numpy.tuned.kernels.winograd_transforms import (
    Line,
    on_both_axes,
    transform_filter,
    transform_products,
)
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.tracing import Floats, loop, smaller, traced
from ir_convert_backends.numpy.tuned.native.vectors import load


def _adjoint(transform: Callable[[Line], Line], inputs: int) -> Callable[[Line], Line]:
    """The transpose of a linear map."""
    matrix = [list(map(float, transform(unit.tolist()))) for unit in np.eye(inputs)]

    def combine(factors: list[float], line: Line) -> object:
        terms = zip(factors, line, strict=True)
        return reduce(add, (x if factor == 1 else x * factor for factor, x in terms if factor))

    return lambda line: [combine(factors, line) for factors in matrix]


@cache
def delta_transform(size: int, side: int) -> Kernel:
    """From the deltas of tiles to those of their products. It is called like `input_transform`."""
    transform = _adjoint(partial(transform_products, outputs=side), size)

    @traced
    def transform_deltas(
        task: int,
        scratch: Floats,
        delta: Map,
        zeros: Floats,
        tiles: Tiling,
        first: int,
        count: int,
        out: Spectra,
    ) -> None:
        for slot in loop(task * count, smaller((task + 1) * count, tiles.total - first)):
            image, top, left = locate(tiles, first + slot)
            tile = square(delta, image, top, left, side, zeros)
            for channel in loop(0, delta.channels, LANES):
                fetch_tile(delta, image, top + side, left, channel, side)
                target = out.data + slot * out.pitch + channel
                values = ([load(at + channel) for at in row] for row in tile)
                store_square(on_both_axes(transform, values), target, out.stride)

    return Kernel(transform_deltas, size, side)


@cache
def filter_delta_transform(size: int, taps: int) -> Kernel:
    """From deltas by (position, input, output) to those by (input, filter cell, output)."""
    transform = _adjoint(partial(transform_filter, size=size), taps)

    @traced
    def transform_filter_deltas(
        task: int, scratch: Floats, deltas: Spectra, inputs: int, out: Floats
    ) -> None:
        for row in loop(0, inputs):
            for lane in loop(0, deltas.pitch, LANES):
                source = deltas.data + row * deltas.pitch + lane
                target = out + row * taps**2 * deltas.pitch + lane
                values = (
                    [load(source + (i * size + j) * deltas.stride) for j in range(size)]
                    for i in range(size)
                )
                store_square(on_both_axes(transform, values), target, deltas.pitch)

    return Kernel(transform_filter_deltas, size, taps)
