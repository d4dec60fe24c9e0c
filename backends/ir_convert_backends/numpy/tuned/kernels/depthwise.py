"""Convolution with one filter for each channel."""

from functools import cache
from typing import Any

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.finish import Finish, finish_pixels
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, pixel, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import aligned_zeros
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Variable,
    larger,
    loop,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import load, splat

_STRIP = 7  # outputs of one row that are summed at once, so that each input is loaded once


@cache
def _depthwise(taps: int, stride: int, dilation: int) -> Kernel:
    """The kernel for filters of this geometry along a row. Their height is free."""
    users: dict[int, list[tuple[int, int]]] = {}  # for each input column: (output, tap)
    for output, tap in np.ndindex(_STRIP, taps):
        users.setdefault(output * stride + tap * dilation, []).append((output, tap))

    def add_row(sums: list[Variable], x: Map, at: Floats, left: Any, filters: Floats) -> None:
        weights = [load(filters + tap * LANES) for tap in range(taps)]
        for column in sorted(users):
            with when((left + column >= 0) & (left + column < x.width)):
                value = load(at + column * x.pitch)
                for output, tap in users[column]:
                    sums[output].set(value * weights[tap] + sums[output])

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
        for index in loop(task * each, smaller((task + 1) * each, y.images * y.height)):
            image = index // y.height
            top = (index - image * y.height) * window.stride_y - window.top
            first = (larger(0 - top, 0) + window.dilation_y - 1) // window.dilation_y
            end = (larger(x.height - top, 0) + window.dilation_y - 1) // window.dilation_y
            for column in loop(0, y.width, _STRIP):
                left = column * stride - window.left
                for channel in loop(0, y.channels, LANES):
                    sums = [Variable(splat(0)) for _ in range(_STRIP)]
                    for row in loop(first, smaller(end, window.height)):
                        at = pixel(x, image, top + row * window.dilation_y, left) + channel
                        own = filters + (channel * window.height + row * LANES) * taps
                        add_row(sums, x, at, left, own)
                    finish_pixels(
                        sums, y, index * y.width + column, y.width - column, channel, finish
                    )

    return Kernel(depthwise, taps, stride, dilation)


def pack_filters(weight: Array) -> Array:
    """(channels, 1, height, width) weights as (vector, height, width, lane)."""
    vectors = ceil_div(len(weight), LANES)
    padded = np.zeros((vectors * LANES, *weight.shape[2:]), np.float32)
    padded[: len(weight)] = weight[:, 0]
    packed = aligned_zeros(vectors, *weight.shape[2:], LANES)
    packed[...] = np.moveaxis(padded.reshape(vectors, LANES, *weight.shape[2:]), 1, -1)
    return packed


def depthwise_step(x: Map, y: Map, filters: Array, window: Window, finish: Finish) -> Step:
    tasks, each = split(y.images * y.height, y.width * y.channels)
    kernel = _depthwise(window.width, window.stride_x, window.dilation_x)
    return Step(kernel, tasks, (x, filters, window, y, finish, each))
