"""Fit an image to a network's input, as darknet or Caffe does.

The arithmetic is written once, for NumPy's float32 and for tensors alike, so that a graph with the
resizing inside samples the very same pixels.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.graph import Array

Fit = Literal["stretch", "letterbox", "crop"]
Value = Any
"""A float32 scalar or array, or a tensor."""
Size = tuple[Value, Value]
"""Height and width."""


class Taps(NamedTuple):
    """For each row (or column) of the result, the two of the image that it is mixed from."""

    near: Value
    far: Value
    near_share: Value
    far_share: Value
    inside: Value
    """1 where the image lies, and 0 in a letterbox's margin, where both shares are 0."""


@dataclass(frozen=True)
class Resizing:
    """A bilinear resize without smoothing, and where its result lies in the network's input."""

    fit: Fit = "stretch"
    """A crop takes the shorter side to the network's width, and then the centre."""
    sampling: Literal["darknet", "opencv"] = "darknet"
    """darknet aligns the centres of the corner pixels, and OpenCV their outer edges."""
    canvas: tuple[int, int] | None = None
    """The size to stretch to, if it is larger than the input, which is then its centre."""

    def scaled(self, image: Size, net: Size) -> Size:
        """The size that the whole image is resized to."""
        if self.fit == "stretch":
            return self.canvas or net
        (height, width), (rows, columns) = image, net
        tall = _floor(height * columns / width)
        if self.fit == "crop":
            return _larger(tall, columns), _larger(_floor(width * columns / height), columns)
        return _within(tall, 1, rows), _within(_floor(width * rows / height), 1, columns)

    def taps(self, places: Value, old: Value, new: Value, net: int) -> Taps:
        """Along one axis: `old` pixels become `new`, centred on the input's `places`, 0 to net."""
        at = places - _start(new, net)
        inside = at * 0 + 1
        if self.fit == "letterbox":
            inside = _ones_where(at > -1) * _ones_where(new > at)
        at = _within(at, 0, new - 1)
        if self.sampling == "darknet":
            source = at * ((old - 1) / _larger(new - 1, 1))
        else:
            source = _within((at + 0.5) * (old / new) - 0.5, 0, old - 1)
        near = _smaller(_floor(source), old - 1)
        share = source - near
        return Taps(near, _smaller(near + 1, old - 1), (1 - share) * inside, share * inside, inside)

    def row_taps(self, places: Value, old: Value, new: Value, net: int) -> Taps:
        """`taps` for the height.

        darknet leaves the far tap out of the last row. When rounding puts that row just short of
        the image's last, it comes out black; networks were trained and scored with it so.
        """
        taps = self.taps(places, old, new, net)
        if self.sampling != "darknet":
            return taps
        last = _start(new, net) + new - 1
        return taps._replace(far_share=taps.far_share * _ones_where(last > places))

    def __call__(self, pixels: NDArray[Any], height: int, width: int, fill: float = 127.5) -> Array:
        """(height, width, channels) pixels of any type, as float32 (channels, height, width)."""
        old = np.float32(pixels.shape[0]), np.float32(pixels.shape[1])
        new = tuple(map(np.float32, self.scaled(old, (height, width))))
        rows = self.row_taps(np.arange(height, dtype=np.float32), old[0], new[0], height)
        columns = self.taps(np.arange(width, dtype=np.float32), old[1], new[1], width)
        # Rows go first: they are contiguous, and only those that are sampled become floats.
        planes = _mixed(_mixed(pixels, rows, axis=0).transpose(2, 0, 1), columns, axis=2)
        planes[:, rows.inside == 0] = planes[:, :, columns.inside == 0] = fill
        return planes


def _start(new: Value, net: int) -> Value:
    """Where `new` pixels begin when centred on `net`: after a margin, or before 0 in a crop."""
    return _floor(_larger(net - new, 0) / 2) - _floor(_larger(new - net, 0) / 2)


def _mixed(x: NDArray[Any], taps: Taps, axis: int) -> Array:
    shape = (-1, *[1] * (2 - axis))
    near, far = (x.take(at.astype(np.intp), axis) for at in (taps.near, taps.far))
    mixed: Array = np.multiply(near, taps.near_share.reshape(shape), dtype=np.float32)
    mixed += far * taps.far_share.reshape(shape)
    return mixed


def _floor(x: Value) -> Value:
    return ops.floor(x) if isinstance(x, Tensor) else np.floor(np.float32(x))


def _larger(a: Value, b: Value) -> Value:
    a, b = (b, a) if isinstance(b, Tensor) else (a, b)
    return a.maximum(b) if isinstance(a, Tensor) else np.maximum(a, b, dtype=np.float32)


def _smaller(a: Value, b: Value) -> Value:
    a, b = (b, a) if isinstance(b, Tensor) else (a, b)
    return a.minimum(b) if isinstance(a, Tensor) else np.minimum(a, b, dtype=np.float32)


def _within(x: Value, low: Value, high: Value) -> Value:
    return _smaller(_larger(x, low), high)


def _ones_where(comparison: Value) -> Value:
    return comparison if isinstance(comparison, Tensor) else np.float32(comparison)
