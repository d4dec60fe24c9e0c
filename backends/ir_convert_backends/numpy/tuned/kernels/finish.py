"""What a kernel does to its results while they are in registers: bias, shortcut, activation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ir_convert_backends.numpy.tuned.kernels.maps import Map
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Variable,
    Vector,
    select,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import clamp, exp, load, store

LINEAR, CLAMP, LEAKY, SIGMOID, SWISH, MISH = range(6)
NO_SHORTCUT, ADD_FIRST, ADD_LAST = range(3)


class Activation(NamedTuple):
    kind: int = LINEAR
    slopes: Floats = None
    """LEAKY's, for each channel."""
    low: float = 0.0
    high: float = 0.0
    beta: float = 1.0
    """Multiplies the input of a sigmoid."""


class Finish(NamedTuple):
    """The bias, then the activation, with the pixels of `addend` added before or after that."""

    bias: Floats = None
    activation: Activation = Activation()
    shortcut: int = NO_SHORTCUT
    addend: Floats = None
    pitch: int = 0

    def from_channel(self, first: int) -> Finish:
        """The same for a part of the map."""

        def moved(values: Floats) -> Floats:
            return values[first:] if isinstance(values, np.ndarray) else values and values + first

        activation = self.activation._replace(slopes=moved(self.activation.slopes))
        return self._replace(
            bias=moved(self.bias), activation=activation, addend=moved(self.addend)
        )


def apply_finish(
    how: Finish, values: Sequence[Variable], channels: Sequence[Any], pixels: Sequence[Any]
) -> None:
    """Finish vectors that belong at these channels and pixels. For traced code."""

    def add_shortcut() -> None:
        for value, channel, at in zip(values, channels, pixels, strict=True):
            value.set(value + load(how.addend + at * how.pitch + channel))

    if how.bias is not None:  # a kernel may have started its sums from it instead
        with when(how.bias):
            for value, channel in zip(values, channels, strict=True):
                value.set(value + load(how.bias + channel))
    with when(how.shortcut == ADD_FIRST):
        add_shortcut()
    activate(how.activation, values, channels)
    with when(how.shortcut == ADD_LAST):
        add_shortcut()


def finish_pixels(
    row: Sequence[Vector], y: Map, first: Any, room: Any, channel: Any, how: Finish
) -> None:
    """Finish and store one vector of each pixel from `first` on, as far as there is room."""
    values = list(map(Variable, row))
    pixels = [first + select(room > index, index, 0) for index in range(len(row))]
    apply_finish(how, values, [channel] * len(row), pixels)
    # Those without room land on the first pixel, which is written last.
    for at, value in reversed(list(zip(pixels, values, strict=True))):
        store(y.data + at * y.pitch + channel, value)


def activate(how: Activation, values: Sequence[Variable], channels: Sequence[Any]) -> None:
    with when(how.kind == CLAMP):
        for x in values:
            x.set(select(x < how.low, how.low, x))
        with when(how.high < math.inf):
            for x in values:
                x.set(select(x > how.high, how.high, x))
    with when(how.kind == LEAKY):
        for x, channel in zip(values, channels, strict=True):
            x.set(select(x > 0, x, x * load(how.slopes + channel)))
    with when(how.kind >= SIGMOID):
        # With e = exp(x), a sigmoid is n / (n + 2) for n = 2 e, and so is tanh(softplus(x)) for
        # n = e e + 2 e. One formula keeps the code small.
        square = select(how.kind == MISH, 1.0, 0.0)
        for x in values:
            e = exp(clamp(x * how.beta, -88.0, 20.0))
            n = e * (e * square + 2)
            x.set(n / (n + 2) * select(how.kind == SIGMOID, 1.0, x))
