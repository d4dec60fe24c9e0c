"""Local response normalisation across channels, for the usual exponent of 3/4, both ways.

With s = bias + share * (the sum of squares over a channel's window), the result is x s^(-3/4).
Window sums are read from lines of scratch that have zeros on either side of the channels.
"""

from typing import NamedTuple

from ir_convert.graph import Call
from ir_convert_backends.numpy.tuned.kernels.layout import clear
from ir_convert_backends.numpy.tuned.kernels.maps import Map, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, jit
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, Vector
from ir_convert_backends.numpy.tuned.native.vectors import load, sqrt, store, store_first

_BATCH = 8  # pixels whose lines are all stored before any is read back out of alignment


class Response(NamedTuple):
    size: int
    share: float
    bias: float
    line: int
    """The floats of scratch that one pixel takes."""
    each: int
    """The pixels of one task."""


@jit
def _store_squares(x: Map, first: int, count: int, how: Response, lines: Floats) -> None:
    for index in range(count):
        squares = lines + index * how.line + (how.size - 1) // 2
        for channel in range(0, x.channels, LANES):
            value = load(x.data + (first + index) * x.pitch + channel)
            store_first(squares + channel, value * value, x.channels - channel)


@jit
def _window_sums(at: Floats, size: int) -> Vector:
    total = load(at)
    for offset in range(1, size):
        total += load(at + offset)
    return total


@jit
def _divisor(base: Vector) -> Vector:
    root = sqrt(base)
    return root * sqrt(root)


@Kernel
def _normalize(task: int, scratch: Floats, x: Map, y: Map, how: Response) -> None:
    end = min((task + 1) * how.each, x.images * x.height * x.width)
    clear(scratch, _BATCH * how.line)
    for first in range(task * how.each, end, _BATCH):
        count = min(_BATCH, end - first)
        _store_squares(x, first, count, how, scratch)
        for index in range(count):
            for channel in range(0, x.channels, LANES):
                total = _window_sums(scratch + index * how.line + channel, how.size)
                value = load(x.data + (first + index) * x.pitch + channel)
                result = value / _divisor(total * how.share + how.bias)
                store(y.data + (first + index) * y.pitch + channel, result)


@Kernel
def _pass_back(task: int, scratch: Floats, x: Map, delta: Map, how: Response) -> None:
    end, pulls = (
        min((task + 1) * how.each, x.images * x.height * x.width),
        scratch + _BATCH * how.line,
    )
    clear(scratch, 2 * _BATCH * how.line)
    for first in range(task * how.each, end, _BATCH):
        count = min(_BATCH, end - first)
        _store_squares(x, first, count, how, scratch)
        for index in range(count):  # the delta through x itself, and each window's pull on its s
            for channel in range(0, x.channels, LANES):
                at = index * how.line + channel
                base = _window_sums(scratch + at, how.size) * how.share + how.bias
                place = delta.data + (first + index) * delta.pitch + channel
                direct = load(place) / _divisor(base)
                pull = direct * load(x.data + (first + index) * x.pitch + channel) / base
                store(place, direct)
                store_first(pulls + at + how.size // 2, pull, x.channels - channel)
        for index in range(count):
            for channel in range(0, x.channels, LANES):
                pull = _window_sums(pulls + index * how.line + channel, how.size)
                value = load(x.data + (first + index) * x.pitch + channel)
                place = delta.data + (first + index) * delta.pitch + channel
                store(place, load(place) - value * pull * (1.5 * how.share))


def _step(kernel: Kernel, call: Call, x: Map, other: Map) -> Step:
    (tasks, each), size = split(x.pixels, x.channels), call.attrs["size"]
    line = x.channels + size + LANES
    how = Response(size, call.attrs["alpha"] / size, call.attrs["bias"], line, each)
    return Step(kernel, tasks, (x, other, how), 2 * _BATCH * line)


def lrn_step(call: Call, x: Map, y: Map) -> Step:
    return _step(_normalize, call, x, y)


def lrn_delta_step(call: Call, x: Map, delta: Map) -> Step:
    """Turn the result's delta into that of x, in place."""
    return _step(_pass_back, call, x, delta)
