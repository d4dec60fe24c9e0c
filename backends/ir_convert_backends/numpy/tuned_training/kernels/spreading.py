"""Kernels that spread a delta over the pixels that it came from."""

from functools import cache
from typing import Any

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.maps import (
    Map,
    Window,
    ceil_div,
    per_channel,
    pixel,
    split,
)
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES, LINE
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Variable,
    larger,
    loop,
    select,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import load, store, store_first


@Kernel
@traced
def _place(
    task: int, scratch: Floats, x: Map, y: Map, down: int, across: int, adds: int, each: int
) -> None:
    for index in loop(task * each, smaller((task + 1) * each, x.images * x.height)):
        image = index // x.height
        for column in loop(0, x.width):
            source = pixel(x, 0, index, column)
            target = pixel(y, image, (index - image * x.height) * down, column * across)
            for channel in loop(0, x.channels, LANES):
                value = Variable(load(source + channel))
                with when(adds):
                    value.set(value + load(target + channel))
                store_first(target + channel, value, x.channels - channel)


def place_step(
    x: Map, y: Map, *, adds: bool, first: tuple[int, ...] = (0, 0), steps: tuple[int, ...] = (1, 1)
) -> Step:
    """Copy or add x to the pixels of y that lie `steps` apart, from the `first` on."""
    y = y._replace(data=y.data + (first[0] * y.width + first[1]) * y.pitch)
    tasks, each = split(x.images * x.height, x.width * x.channels)
    return Step(_place, tasks, (x, y, *steps, adds, each))


def clear_step(y: Map) -> Step:
    return place_step(y._replace(data=per_channel(0, y.channels), pitch=0), y, adds=False)


@cache
def _unpool(average: bool) -> Kernel:
    def inside(start: Any, length: Any, size: Any) -> Any:
        return loop(larger(start, 0), smaller(start + length, size))

    @traced
    def unpool(
        task: int,
        scratch: Floats,
        x: Map,
        y: Map,
        delta: Map,
        window: Window,
        out: Map,
        row_shares: Floats,
        column_shares: Floats,
        slices: int,
        span: int,
    ) -> None:
        image = task // slices
        first = (task - image * slices) * span
        for row in loop(0, delta.height):
            for column in loop(0, delta.width):
                top = row * window.stride_y - window.top
                left = column * window.stride_x - window.left
                for channel in loop(first, smaller(first + span, out.channels), LANES):
                    share = load(pixel(delta, image, row, column) + channel)
                    if average:
                        share *= row_shares[row] * column_shares[column]
                    else:
                        best = load(pixel(y, image, row, column) + channel)
                        waiting = Variable(share)
                    for i in inside(top, window.height, out.height):
                        for j in inside(left, window.width, out.width):
                            if not average:
                                wins = load(pixel(x, image, i, j) + channel) == best
                                share = select(wins, waiting, 0.0)
                                waiting.set(select(wins, 0.0, waiting))
                            place = pixel(out, image, i, j) + channel
                            store(place, load(place) + share)

    return Kernel(unpool, average)


def unpool_step(
    x: Map,
    y: Map,
    delta: Map,
    window: Window,
    out: Map,
    threads: int,
    shares: tuple[Array, Array] | None = None,
) -> Step:
    """Add each delta to the first maximum of its window in x, or else to all by the `shares`.

    Windows may overlap, so tasks divide the images and the channels.
    """
    span = round_up(ceil_div(out.channels, ceil_div(2 * threads, out.images)), LINE)
    slices = ceil_div(out.channels, span)
    arguments = x, y, delta, window, out, *(shares or (None, None)), slices, span
    return Step(_unpool(shares is not None), out.images * slices, arguments)
