"""The two passes over pixels that augmentation needs, compiled so that they free the GIL.

They run beside the training step, on the same cores, so each touches a pixel once.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from ir_convert.graph import Array

F = TypeVar("F", bound=Callable[..., object])
Pixels = NDArray[np.uint8]
Level = np.uint8 | np.float32
Rectangle = tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""
Affine = tuple[float, float, float, float, float, float]
"""(a, b, c, d, e, f) takes the point (x, y) to (ax + by + c, dx + ey + f)."""

_f32 = np.float32
_UNIT = _f32(1 / 255)


def _compiled(function: F) -> F:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # there is nowhere to keep the cache
        return cast(F, numba.njit(**options)(function))


def warp(pixels: Pixels, canvas: Array, area: Rectangle, to_source: Affine, fill: Array) -> None:
    """Paint an area of a (C, H, W) canvas with bilinear samples of (H, W, C) pixels, over 255.

    Pixel i covers i to i + 1. What falls outside the source gets the colour `fill`.
    """
    is_turned = to_source[1] or to_source[3]
    (_warp_turned if is_turned else _warp_upright)(pixels, canvas, area, to_source, fill)


@_compiled
def _neighbours(place: float, size: int) -> tuple[np.uint32, np.uint32, np.float32]:
    """The pixels on either side, unsigned to spare a test for negatives, and the second's share."""
    place = min(max(place - 0.5, 0.0), size - 1.0)
    first = int(place)
    return np.uint32(first), np.uint32(min(first + 1, size - 1)), _f32(place - first)


@_compiled
def _between(first: Level, second: Level, share: np.float32) -> np.float32:
    return _f32(first) + share * (_f32(second) - _f32(first))


@_compiled
def _warp_turned(
    pixels: Pixels, canvas: Array, area: Rectangle, to_source: Affine, fill: Array
) -> None:
    height, width, channels = pixels.shape
    a, b, c, d, e, f = to_source
    for row in range(area[1], area[3]):
        for column in range(area[0], area[2]):
            x = a * (column + 0.5) + b * (row + 0.5) + c
            y = d * (column + 0.5) + e * (row + 0.5) + f
            inside = 0 <= x < width and 0 <= y < height
            left, right, across = _neighbours(x, width)
            top, bottom, down = _neighbours(y, height)
            for k in range(channels):
                upper = _between(pixels[top, left, k], pixels[top, right, k], across)
                lower = _between(pixels[bottom, left, k], pixels[bottom, right, k], across)
                canvas[k, row, column] = _between(upper, lower, down) * _UNIT if inside else fill[k]


@_compiled
def _warp_upright(
    pixels: Pixels, canvas: Array, area: Rectangle, to_source: Affine, fill: Array
) -> None:
    """Blend two source rows, then pick from the blend by tables that all rows share."""
    height, width, channels = pixels.shape
    a, _, c, _, e, f = to_source
    count, length = area[2] - area[0], width * channels
    lefts, rights = np.empty(count, np.uint32), np.empty(count, np.uint32)
    shares, blend = np.empty(count, np.float32), np.empty(length + channels, np.float32)
    for k in range(channels):
        blend[length + k] = fill[k]  # one more pixel, for the columns outside the source
    for i in range(count):
        x = a * (area[0] + i + 0.5) + c
        left, right, shares[i] = _neighbours(x, width)
        lefts[i] = left * channels if 0 <= x < width else length
        rights[i] = right * channels if 0 <= x < width else length
    rows = pixels.reshape(height, length)
    for row in range(area[1], area[3]):
        y = e * (row + 0.5) + f
        top, bottom, down = _neighbours(y, height)
        upper, lower = rows[top], rows[bottom]
        for i in range(length):
            blend[i] = _between(upper[i], lower[i], down) * _UNIT
        for k in range(channels):
            line, source = canvas[k, row, area[0] : area[2]], blend[k:]
            if 0 <= y < height:
                for i in range(count):
                    line[i] = _between(source[lefts[i]], source[rights[i]], shares[i])
            else:
                line[:] = fill[k]


@_compiled
def mean_colour(pixels: Pixels) -> Array:
    """The mean of about a thousand evenly spread pixels, over 255."""
    height, width, channels = pixels.shape
    total, count = np.zeros(channels, np.float32), 0
    for row in range(0, height, 1 + height // 32):
        for column in range(0, width, 1 + width // 32):
            count += 1
            for channel in range(channels):
                total[channel] += pixels[row, column, channel]
    for channel in range(channels):
        total[channel] /= 255 * count
    return total


@_compiled
def _from_hue(sextant: np.float32, value: np.float32, chroma: np.float32) -> np.float32:
    sextant -= _f32(6) * np.floor(sextant / _f32(6))
    share = max(min(sextant, _f32(4) - sextant, _f32(1)), _f32(0))
    return max(min(value - chroma * share, _f32(1)), _f32(0))


@_compiled
def distort(canvas: Array, area: Rectangle, hue: float, saturation: float, exposure: float) -> None:
    """In an area, add to the hue (in turns), and multiply saturation and value. Grey has value."""
    turn, gain, chroma_gain = _f32(6 * hue), _f32(exposure), _f32(saturation * exposure)
    left, top, right, bottom = area
    for row in range(top, bottom):
        reds = canvas[0, row, left:right]
        if len(canvas) == 1:
            for i in range(len(reds)):
                reds[i] = min(reds[i] * gain, _f32(1))
            continue
        greens, blues = canvas[1, row, left:right], canvas[2, row, left:right]
        for i in range(len(reds)):
            r, g, b = reds[i], greens[i], blues[i]
            value = max(r, g, b)
            chroma = value - min(r, g, b)
            lean = g - b if value == r else b - r if value == g else r - g
            start = _f32(0) if value == r else _f32(2) if value == g else _f32(4)
            sextant = start + lean / max(chroma, _f32(1e-12)) + turn
            value, chroma = value * gain, chroma * chroma_gain
            reds[i] = _from_hue(sextant + _f32(5), value, chroma)
            greens[i] = _from_hue(sextant + _f32(3), value, chroma)
            blues[i] = _from_hue(sextant + _f32(1), value, chroma)
