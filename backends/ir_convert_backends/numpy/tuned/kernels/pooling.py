"""Pooling, one axis at a time: down the window's rows into scratch, then along that line."""

from functools import cache
from typing import Any

import numpy as np

from ir_convert.graph import Array
from ir_convert.ops.spatial import LOWEST
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, pixel, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Variable,
    Vector,
    larger,
    loop,
    select,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import largest, load, maximum, splat, store

_GROUP = 4  # vectors of channels that are reduced side by side


@cache
def _pool(average: bool) -> Kernel:
    def reduce_cells(
        at: Floats, step: Any, count: Any, target: Floats, channels: Any, factor: Any = None
    ) -> None:
        """Reduce `count` pixels that lie `step` floats apart."""
        whole = channels // (_GROUP * LANES) * (_GROUP * LANES)
        for start, stop, vectors in ((0, whole, _GROUP), (whole, channels, 1)):
            for channel in loop(start, stop, vectors * LANES):
                initial = 0.0 if average else select(count > 0, -np.inf, LOWEST)
                totals = [Variable(splat(initial)) for _ in range(vectors)]
                for cell in loop(0, count):
                    for index, total in enumerate(totals):
                        value = load(at + cell * step + channel + index * LANES)
                        total.set(total + value if average else maximum(total, value))
                for index, total in enumerate(totals):
                    result: Vector = total if factor is None else total * factor
                    store(target + channel + index * LANES, result)

    @traced
    def pool(
        task: int,
        scratch: Floats,
        x: Map,
        window: Window,
        y: Map,
        row_shares: Floats,
        column_shares: Floats,
        each: int,
        slices: int,
        span: int,
    ) -> None:
        band = task // slices
        channel = (task - band * slices) * span
        channels = smaller(span, y.channels - channel)
        for index in loop(band * each, smaller((band + 1) * each, y.images * y.height)):
            image = index // y.height
            row = index - image * y.height
            top, rows = _inside(row * window.stride_y - window.top, window.height, x.height)
            reached = Variable(0)
            for column in loop(0, y.width):
                left, columns = _inside(
                    column * window.stride_x - window.left, window.width, x.width
                )
                for fresh in loop(larger(reached, left), left + columns):
                    source = pixel(x, image, top, fresh) + channel
                    reduce_cells(source, x.width * x.pitch, rows, scratch + fresh * span, channels)
                with when(columns > 0):
                    reached.set(left + columns)
                factor = row_shares[row] * column_shares[column] if average else None
                target = pixel(y, image, row, column) + channel
                reduce_cells(scratch + left * span, span, columns, target, channels, factor)

    return Kernel(pool, average)


@cache
def _small_max_pool(side: int) -> Kernel:
    """A cell outside the map is replaced by the nearest inside, which is in the window too."""

    @traced
    def small_max_pool(
        task: int, scratch: Floats, x: Map, window: Window, y: Map, each: int
    ) -> None:
        for index in loop(task * each, smaller((task + 1) * each, y.images * y.height)):
            image = index // y.height
            top = (index - image * y.height) * window.stride_y - window.top
            rows = [smaller(larger(top + i, 0), x.height - 1) for i in range(side)]
            for column in loop(0, y.width):
                left = column * window.stride_x - window.left
                columns = [smaller(larger(left + j, 0), x.width - 1) for j in range(side)]
                cells = [pixel(x, image, i, j) for i in rows for j in columns]
                target = pixel(y, 0, index, column)
                for channel in loop(0, y.channels, LANES):
                    store(target + channel, largest([load(cell + channel) for cell in cells]))

    return Kernel(small_max_pool, side)


def _is_small(x: Map, y: Map, window: Window) -> bool:
    """Whether the windows are squares of 2 or 3, and all touch the map."""
    return (
        window.height == window.width in (2, 3)
        and max(window.top, window.left) < window.height
        and (y.height - 1) * window.stride_y - window.top < x.height
        and (y.width - 1) * window.stride_x - window.left < x.width
    )


def _inside(start: Any, length: Any, size: Any) -> tuple[Any, Any]:
    """The first cell and the count of the part of a window that lies in the map."""
    first = larger(start, 0)
    return first, smaller(start + length, size) - first


def pool_step(x: Map, y: Map, window: Window, shares: tuple[Array, Array] | None = None) -> Step:
    """Each window's maximum, or else its sum times the `shares` of its row and its column."""
    bands, each = split(y.images * y.height, x.width * x.channels * window.stride_y)
    if shares is None and _is_small(x, y, window):
        return Step(_small_max_pool(window.height), bands, (x, window, y, each))
    slices = 1 if bands >= 8 else split(x.channels, x.pixels)[0]
    span = round_up(ceil_div(x.channels, slices), LANES * (_GROUP if slices > 1 else 1))
    slices = ceil_div(x.channels, span)
    arguments = x, window, y, *(shares or (None, None)), each, slices, span
    return Step(_pool(shares is not None), bands * slices, arguments, x.width * span)


def sum_step(x: Map, y: Map, window: Window, factor: float = 1) -> Step:
    """Each window's sum, times the factor."""
    return pool_step(
        x, y, window, (np.full(y.height, factor, np.float32), np.ones(y.width, np.float32))
    )
