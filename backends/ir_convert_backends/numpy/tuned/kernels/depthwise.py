"""Convolution with one filter for each channel."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from ir_convert.graph import Array
from ir_convert.windows import Ints
from ir_convert_backends.numpy.tuned.kernels.finish import Finish, finish_pixels
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, pixel, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import aligned_zeros
from ir_convert_backends.numpy.tuned.native.processor import LANES, REGISTERS
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Variable,
    loop,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import load, splat

_ROWS = 2  # of outputs that are summed at once


def _users(outputs: int, taps: int, stride: int, dilation: int) -> list[tuple[int, list[Ints]]]:
    """Along one axis, each input that these outputs read, with every (output, tap) that does."""
    users: dict[int, list[Ints]] = {}
    for output, tap in np.ndindex(outputs, taps):
        users.setdefault(output * stride + tap * dilation, []).append((output, tap))
    return sorted(users.items())


@cache
def _depthwise(shape: Window) -> Kernel:
    """The kernel for windows of this size, stride and dilation."""
    columns = 7 if REGISTERS == 32 and shape.stride_x == 1 else 4
    down = _users(_ROWS, shape.height, shape.stride_y, shape.dilation_y)
    across = _users(columns, shape.width, shape.stride_x, shape.dilation_x)

    def block(x: Map, corner: Floats, top: Any, left: Any, filters: Floats) -> list[list[Variable]]:
        """The sums of a block of outputs, for which each input is loaded once."""
        sums = [[Variable(splat(0)) for _ in range(columns)] for _ in range(_ROWS)]
        for row, outputs in down:
            with when((top + row >= 0) & (top + row < x.height)):
                weights = {
                    (i, j): load(filters + (i * shape.width + j) * LANES)
                    for (_, i), j in product(outputs, range(shape.width))
                }
                for column, places in across:
                    with when((left + column >= 0) & (left + column < x.width)):
                        value = load(corner + (row * x.width + column) * x.pitch)
                        for (line, i), (place, j) in product(outputs, places):
                            sums[line][place].set(value * weights[i, j] + sums[line][place])
        return sums

    @traced
    def depthwise(
        task: int,
        scratch: Floats,
        x: Map,
        filters: Floats,
        window: Window,
        y: Map,
        finish: Finish,
        each: int,
    ) -> None:
        bands = (y.height + _ROWS - 1) // _ROWS
        for band in loop(task * each, smaller((task + 1) * each, y.images * bands)):
            image = band // bands
            row = (band - image * bands) * _ROWS
            top = row * shape.stride_y - window.top
            for column in loop(0, y.width, columns):
                left = column * shape.stride_x - window.left
                for channel in loop(0, y.channels, LANES):
                    own = filters + channel * shape.height * shape.width
                    sums = block(x, pixel(x, image, top, left) + channel, top, left, own)
                    for index, line in enumerate(sums):
                        with when(row + index < y.height):
                            first = (image * y.height + row + index) * y.width + column
                            finish_pixels(line, y, first, y.width - column, channel, finish)

    return Kernel(depthwise, *shape)


def pack_filters(weight: Array) -> Array:
    """(channels, 1, height, width) weights as (vector, height, width, lane)."""
    vectors = ceil_div(len(weight), LANES)
    padded = np.zeros((vectors * LANES, *weight.shape[2:]), np.float32)
    padded[: len(weight)] = weight[:, 0]
    packed = aligned_zeros(vectors, *weight.shape[2:], LANES)
    packed[...] = np.moveaxis(padded.reshape(vectors, LANES, *weight.shape[2:]), 1, -1)
    return packed


def depthwise_step(x: Map, y: Map, filters: Array, window: Window, finish: Finish) -> Step:
    tasks, each = split(y.images * ceil_div(y.height, _ROWS), _ROWS * y.width * y.channels)
    kernel = _depthwise(window._replace(top=0, left=0))
    return Step(kernel, tasks, (x, filters, window, y, finish, each))
