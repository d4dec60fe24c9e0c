"""Kernels that work on each pixel by itself."""

from typing import NamedTuple

from ir_convert_backends.numpy.tuned.kernels.finish import Finish, apply_finish
from ir_convert_backends.numpy.tuned.kernels.maps import Map, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Variable,
    loop,
    select,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import load, splat, sqrt, store


class Gains(NamedTuple):
    """A factor for each channel. A stride of 0 shares them between images, or pixels."""

    data: Floats = None
    image_stride: int = 0
    pixel_stride: int = 0

    @classmethod
    def of(cls, factors: Map) -> Gains:
        """A map of factors. If each image has one pixel, that serves for all."""
        plane = factors.height * factors.width
        return cls(factors.data, plane * factors.pitch, factors.pitch if plane > 1 else 0)


class Squash(NamedTuple):
    """What detection heads do last, by channel: result or input, times a factor, plus a shift."""

    activated: Floats = None
    """Above 0 where the activation's result is kept."""
    factors: Floats = None
    shifts: Floats = None


@Kernel
@traced
def _scale(
    task: int,
    scratch: Floats,
    x: Map,
    gains: Gains,
    y: Map,
    finish: Finish,
    squash: Squash,
    each: int,
    parts: int,
) -> None:
    image, plane = task // parts, y.height * y.width
    first = (task - image * parts) * each
    for cell in loop(first, smaller(first + each, plane)):
        at = image * plane + cell
        factors = gains.data + image * gains.image_stride + cell * gains.pixel_stride
        for channel in loop(0, y.channels, LANES):
            given = load(x.data + at * x.pitch + channel)
            value = Variable(given)
            with when(gains.data):
                value.set(value * load(factors + channel))
            apply_finish(finish, [value], [channel], [at])
            with when(squash.activated):
                kept = select(load(squash.activated + channel) > 0, value, given)
                value.set(kept * load(squash.factors + channel) + load(squash.shifts + channel))
            store(y.data + at * y.pitch + channel, value)


def scale_step(x: Map, y: Map, gains: Gains, finish: Finish, squash: Squash | None = None) -> Step:
    """y is x times the gains, if any, and finished."""
    parts, each = split(y.height * y.width, y.channels)
    return Step(_scale, y.images * parts, (x, gains, y, finish, squash or Squash(), each, parts))


@Kernel
def _unit_length(task: int, scratch: Floats, x: Map, y: Map, epsilon: float, each: int) -> None:
    for index in range(task * each, min((task + 1) * each, x.images * x.height * x.width)):
        source, squares, total = x.data + index * x.pitch, splat(0), epsilon
        for channel in range(0, x.channels, LANES):
            squares += load(source + channel) * load(source + channel)
        store(scratch, squares)
        for lane in range(LANES):
            total += scratch[lane]
        factor = 1 / sqrt(splat(total))
        for channel in range(0, x.channels, LANES):
            store(y.data + index * y.pitch + channel, load(source + channel) * factor)


def l2_step(x: Map, y: Map, epsilon: float) -> Step:
    """Scale each pixel to length 1. Its channels must fill whole vectors."""
    tasks, each = split(x.pixels, x.channels)
    return Step(_unit_length, tasks, (x, y, epsilon, each), LANES)
