"""Batch norm, shortcut, activation and 2x2 pooling together: two passes over a map each way.

Forwards, `measure` sums the input and `apply` writes the result. Backwards, `gather` sums the delta
and `scatter` writes the input's. Both recompute what they need from the input, so nothing else is
kept. Between the passes, a small kernel turns the tasks' sums into coefficients for each channel.
"""

import math
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from ir_convert_backends.numpy.tuned.kernels.finish import (
    ADD_FIRST,
    CLAMP,
    LEAKY,
    MISH,
    SIGMOID,
    Activation,
    Finish,
    apply_finish,
)
from ir_convert_backends.numpy.tuned.kernels.maps import Map, ceil_div, pixel
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, jit
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, aligned_zeros, round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES, LINE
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
from ir_convert_backends.numpy.tuned.native.vectors import (
    clamp,
    exp,
    load,
    maximum,
    prefetch,
    splat,
    store,
)

_STRIP = 8  # pixels that share one load of a vector's coefficients
_TASK_FLOATS = 1 << 13
_LONGEST_SUM = 1 << 14  # pixels that one task may add up in float32
_LEAST_AHEAD = 1 << 10  # floats
_SPAN = 128  # channels in a task of the small kernels


class Norm(NamedTuple):
    """A layer's vectors and settings. Unless `samples` is set, the stored statistics are used."""

    mean: Floats
    variance: Floats
    gain: Floats
    bias: Floats
    gain_sums: Floats
    bias_sums: Floats
    samples: int = 0
    """How many values each channel has in the mini-batch."""
    rolling_rate: float = 0.0
    epsilon: float = 0.0
    epsilon_outside: int = 0
    gradient_epsilon: float = 0.0
    gradient_epsilon_outside: int = 0


class Coefficients(NamedTuple):
    """With c = x - mean, the result is c factor + bias, and its delta d gives x the delta
    d direct - offset - c tilt."""

    mean: Floats
    variance: Floats
    factor: Floats
    bias: Floats
    direct: Floats
    offset: Floats
    tilt: Floats


class Bands(NamedTuple):
    """The rows of a map, dealt out to tasks. Each task has room for three sums of each channel."""

    size: int
    each: int
    rows: int
    width: int
    channels: int
    pitch: int
    sums: Floats


def identity(channels: int) -> Coefficients:
    """Coefficients that change nothing, until a step fills them."""
    result = Coefficients(*aligned_zeros(len(Coefficients._fields), round_up(channels, LINE)))
    result.factor[:] = result.direct[:] = 1
    return result


def _bands(x: Map, threads: int) -> Bands:
    rows, pitch = x.images * x.height, round_up(x.channels, LINE)
    tasks = min(ceil_div(x.pixels * pitch, _TASK_FLOATS), 4 * threads)
    each = ceil_div(rows, max(tasks, round_up(x.pixels // _LONGEST_SUM, threads)))
    size = ceil_div(rows, each)
    return Bands(size, each, rows, x.width, x.channels, pitch, Place(Buffer((size, 3, pitch))))


def _strips(task: Any, bands: Bands) -> Iterator[tuple[Any, Any, Iterator[Any]]]:
    """A task's pixels, as a row, a vector of channels and a few columns. For traced code."""
    for row in loop(task * bands.each, smaller((task + 1) * bands.each, bands.rows)):
        for first in loop(0, bands.width, _STRIP):
            for channel in loop(0, bands.channels, LANES):
                yield row, channel, loop(first, smaller(first + _STRIP, bands.width))


def _summing(task: Any, bands: Bands) -> Iterator[tuple[Any, Any, Iterator[Any], list[Variable]]]:
    """`_strips`, with two variables that end up added to the task's first two sums."""
    rooms = [bands.sums + (3 * task + index) * bands.pitch for index in range(2)]
    for channel in loop(0, bands.channels, LANES):
        for room in rooms:
            store(room + channel, splat(0))
    for row, channel, columns in _strips(task, bands):
        sums = [Variable(splat(0)) for _ in rooms]
        yield row, channel, columns, sums
        for room, total in zip(rooms, sums, strict=True):
            store(room + channel, load(room + channel) + total)


def _window(x: Map, row: Any, column: Any, channel: Any, pooled: bool) -> list[Floats]:
    """The places in x that one output comes from, in row order."""
    side = 2 if pooled else 1
    cells = np.ndindex(side, side)
    return [pixel(x, 0, row * side + i, column * side + j) + channel for i, j in cells]


def _stream(x: Map, places: list[Floats]) -> list[Vector]:
    """Load these places in x, and start fetching those of a later strip."""
    ahead = larger(2 * _STRIP * x.pitch, _LEAST_AHEAD)
    for place in places:
        prefetch(place + ahead)
    return list(map(load, places))


def _slope(how: Activation, x: Vector, channel: Any) -> Vector:
    slope = Variable(splat(1))
    with when(how.kind == CLAMP):
        slope.set(select((x > how.low) & (x < how.high), slope, 0.0))
    with when(how.kind == LEAKY):
        slope.set(select(x > 0, 1.0, load(how.slopes + channel)))
    with when(how.kind >= SIGMOID):
        # As in `activate`, the gate is n / (n + 2).
        square, held = select(how.kind == MISH, 1.0, 0.0), clamp(x * how.beta, -88.0, 20.0)
        e = exp(held)
        n = e * (e * square + 2)
        share = 1 / (n + 2)
        rise = 4 * (e * share) * ((e * square + 1) * share)
        slope.set(select(how.kind == SIGMOID, rise, n * share + held * rise))
    return slope


@Kernel
@traced
def _measure(task: int, scratch: Floats, x: Map, bands: Bands) -> None:
    # Measured from a typical value, the variance survives in float32 however large the mean.
    middle = (task * bands.each + smaller((task + 1) * bands.each, bands.rows)) // 2
    origins = bands.sums + (3 * task + 2) * bands.pitch
    for channel in loop(0, x.channels, LANES):
        store(origins + channel, load(pixel(x, 0, middle, x.width // 2) + channel))
    for row, channel, columns, (total, squares) in _summing(task, bands):
        origin = load(origins + channel)
        for column in columns:
            value = _stream(x, [pixel(x, 0, row, column) + channel])[0] - origin
            total.set(total + value)
            squares.set(value * value + squares)


@cache
def _apply(pooled: bool) -> Kernel:
    @traced
    def apply(
        task: int, scratch: Floats, x: Map, by: Coefficients, finish: Finish, y: Map, bands: Bands
    ) -> None:
        for row, channel, columns in _strips(task, bands):
            mean, factor, bias = (load(at + channel) for at in (by.mean, by.factor, by.bias))
            for column in columns:
                window = _stream(x, _window(x, row, column, channel, pooled))
                value = Variable(reduce(maximum, [(a - mean) * factor + bias for a in window]))
                apply_finish(finish, [value], [channel], [row * y.width + column])
                store(pixel(y, 0, row, column) + channel, value)

    return Kernel(apply, pooled)


@cache
def _gather(pooled: bool) -> Kernel:
    @traced
    def gather(
        task: int,
        scratch: Floats,
        x: Map,
        by: Coefficients,
        finish: Finish,
        delta: Map,
        gates: int,
        bands: Bands,
    ) -> None:
        for row, channel, columns, (total, moment) in _summing(task, bands):
            mean, factor, bias = (load(at + channel) for at in (by.mean, by.factor, by.bias))
            for column in columns:
                centred, *others = (
                    a - mean for a in _stream(x, _window(x, row, column, channel, pooled))
                )
                for other in others:
                    centred = select(
                        other * factor + bias > centred * factor + bias, other, centred
                    )
                value = Variable(centred * factor + bias)
                with when(finish.shortcut == ADD_FIRST):
                    at = (row * delta.width + column) * finish.pitch + channel
                    value.set(value + load(finish.addend + at))
                place = pixel(delta, 0, row, column) + channel
                passed = _stream(delta, [place])[0] * _slope(finish.activation, value, channel)
                total.set(total + passed)
                moment.set(passed * centred + moment)
                with when(gates):
                    store(place, passed)

    return Kernel(gather, pooled)


@cache
def _scatter(pooled: bool) -> Kernel:
    @traced
    def scatter(
        task: int,
        scratch: Floats,
        x: Map,
        by: Coefficients,
        activation: Activation,
        delta: Map,
        out: Map,
        bands: Bands,
    ) -> None:
        for row, channel, columns in _strips(task, bands):
            mean, _, factor, bias, direct, offset, tilt = (load(at + channel) for at in by)
            for column in columns:
                centred = [a - mean for a in _stream(x, _window(x, row, column, channel, pooled))]
                values = [c * factor + bias for c in centred]
                best = reduce(lambda a, b: select(b > a, b, a), values)
                waiting = _stream(delta, [pixel(delta, 0, row, column) + channel])[0] * direct
                waiting *= _slope(activation, best, channel)
                places = _window(out, row, column, channel, pooled)
                for place, c, value in zip(places, centred, values, strict=True):
                    share = select(value == best, waiting, 0.0) if pooled else waiting
                    store(place, share - (c * tilt + offset))
                    waiting = select(value == best, 0.0, waiting)  # the first maximum takes it all

    return Kernel(scatter, pooled)


@jit
def _deviation(variance: float, epsilon: float, outside: int) -> float:
    return math.sqrt(variance) + epsilon if outside else math.sqrt(variance + epsilon)


@Kernel
def _prepare(task: int, scratch: Floats, norm: Norm, bands: Bands, by: Coefficients) -> None:
    for channel in range(task * _SPAN, min((task + 1) * _SPAN, bands.channels)):
        mean, variance = np.float64(norm.mean[channel]), np.float64(norm.variance[channel])
        if norm.samples:
            first = np.float64(bands.sums[2 * bands.pitch + channel])
            total = squares = np.float64(0)
            for band in range(bands.size):
                sums = bands.sums + 3 * band * bands.pitch + channel
                count = min(bands.each, bands.rows - band * bands.each) * bands.width
                shift = sums[2 * bands.pitch] - first
                total += sums[0] + count * shift
                squares += sums[bands.pitch] + shift * (2 * sums[0] + count * shift)
            kept, rate = (mean, variance), norm.rolling_rate
            mean = first + total / norm.samples
            variance = abs(squares - total * total / norm.samples) / (norm.samples - 1)
            norm.mean[channel] = (1 - rate) * kept[0] + rate * mean
            norm.variance[channel] = (1 - rate) * kept[1] + rate * variance
        factor = norm.gain[channel] / _deviation(variance, norm.epsilon, norm.epsilon_outside)
        by.mean[channel], by.variance[channel] = mean, variance
        by.factor[channel], by.direct[channel] = factor, factor
        by.bias[channel] = norm.bias[channel]


@Kernel
def _settle(task: int, scratch: Floats, norm: Norm, bands: Bands, by: Coefficients) -> None:
    for channel in range(task * _SPAN, min((task + 1) * _SPAN, bands.channels)):
        total = moment = np.float64(0)
        for band in range(bands.size):
            total += bands.sums[3 * band * bands.pitch + channel]
            moment += bands.sums[(3 * band + 1) * bands.pitch + channel]
        gain, variance = norm.gain[channel], by.variance[channel]
        norm.bias_sums[channel] += total
        norm.gain_sums[channel] += moment / _deviation(variance, norm.epsilon, norm.epsilon_outside)
        if norm.samples:
            epsilon = norm.gradient_epsilon
            indirect = gain / (norm.samples * math.sqrt(variance + epsilon))
            by.direct[channel] = gain / _deviation(variance, epsilon, norm.gradient_epsilon_outside)
            by.offset[channel] = indirect * total
            by.tilt[channel] = indirect * moment / (variance + epsilon)


def prepare_steps(x: Map, norm: Norm, by: Coefficients, threads: int) -> list[Step]:
    """Fill the coefficients for the way forward, and move any rolling statistics."""
    bands = _bands(x, threads)
    step = Step(_prepare, ceil_div(x.channels, _SPAN), (norm, bands, by))
    return [Step(_measure, bands.size, (x, bands)), step] if norm.samples else [step]


def apply_step(x: Map, by: Coefficients, finish: Finish, y: Map, threads: int) -> Step:
    """If y is smaller than x, it gets the maxima of 2x2 squares. So too with the deltas below."""
    bands = _bands(y, threads)
    return Step(_apply(y.pixels < x.pixels), bands.size, (x, by, finish, y, bands))


def gather_steps(
    x: Map, norm: Norm, by: Coefficients, finish: Finish, delta: Map, threads: int, *, gates: bool
) -> list[Step]:
    """Add to the sums, and fill the other coefficients. `gates` leaves delta times the slope."""
    bands = _bands(delta, threads)
    return [
        Step(_gather(delta.pixels < x.pixels), bands.size, (x, by, finish, delta, gates, bands)),
        Step(_settle, ceil_div(x.channels, _SPAN), (norm, bands, by)),
    ]


def scatter_step(
    x: Map, by: Coefficients, activation: Activation, delta: Map, out: Map, threads: int
) -> Step:
    """Write the delta of x to `out`, which may be x itself."""
    bands = _bands(delta, threads)
    return Step(
        _scatter(delta.pixels < x.pixels), bands.size, (x, by, activation, delta, out, bands)
    )
