"""Feature maps as the tuned kernels hold them, and how work on them is divided."""

from typing import Any, NamedTuple

from ir_convert.graph import Array, Call
from ir_convert.shapes import Shape
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, aligned_zeros, round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.tracing import Floats, traced

TASK_FLOATS = 1 << 12
"""The least that a light kernel's task should cover, to be worth handing out."""


class Map(NamedTuple):
    """A batch of images with channels last, and pixels `pitch` floats apart.

    Kernels write whole vectors, so the lanes after the last channel hold rubbish.
    """

    data: Floats
    images: int
    height: int
    width: int
    channels: int
    pitch: int

    @property
    def pixels(self) -> int:
        return self.images * self.height * self.width

    def part(self, first: int, channels: int) -> Map:
        return self._replace(data=self.data + first, channels=channels)


class Window(NamedTuple):
    """A sliding window. `top` and `left` are its padding."""

    height: int
    width: int
    stride_y: int = 1
    stride_x: int = 1
    top: int = 0
    left: int = 0
    dilation_y: int = 1
    dilation_x: int = 1

    @classmethod
    def of(cls, call: Call) -> Window:
        """The window of a convolution or a pooling."""
        attrs = call.attrs
        size = attrs.get("kernel") or (call.input_shapes[1] or ())[2:]
        return cls(*size, *attrs["strides"], *attrs["pads"][:2], *attrs.get("dilations", ()))


def new_map(shape: Shape, pitch: int = 0) -> Map:
    """A map in a buffer of its own, for a tensor of this channels-first shape."""
    images, channels, height, width = (*shape, 1, 1)[:4]
    pitch = pitch or round_up(channels, LANES)
    data = Place(Buffer((images, height, width, pitch)))
    return Map(data, images, height, width, channels, pitch)


def per_channel(values: Any, channels: int) -> Array:
    """A number, or one for each channel, as whole vectors."""
    padded = aligned_zeros(round_up(channels, LANES))
    padded[:channels] = values
    return padded


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def split(items: int, floats_each: int) -> tuple[int, int]:
    """How many tasks light work on these items makes, and how many items each task takes."""
    each = max(ceil_div(TASK_FLOATS, floats_each), items // 64)
    return ceil_div(items, each), each


@traced
def pixel(x: Map, image: int, row: int, column: int) -> Floats:
    return x.data + ((image * x.height + row) * x.width + column) * x.pitch
