"""The two passes over pixels that augmentation needs, compiled so that they free the GIL.

They take their time from the training step, on the same cores, so each touches a pixel once.
"""

from collections.abc import Callable
from typing import cast

import numba
import numpy as np

from ir_convert.graph import Array
from ir_convert.vision.images import Pixels

Level = np.uint8 | np.float32
Rectangle = tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""
Affine = tuple[float, float, float, float, float, float]
"""(a, b, c, d, e, f) takes the point (x, y) to (ax + by + c, dx + ey + f)."""
Colour = tuple[float, ...]
"""A level for each channel. Numba knows a tuple's length, so it unrolls the loops over one."""

_f32 = np.float32
_index = np.uint32  # unsigned, which spares the test for an index that counts from the end
_UNIT = _f32(1 / 255)


def _compiled[F: Callable[..., object]](function: F) -> F:
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # there is nowhere to keep the cache
        return cast(F, numba.njit(**options)(function))


def warp(pixels: Pixels, canvas: Array, area: Rectangle, to_source: Affine, fill: Colour) -> None:
    """Paint an area of a (C, H, W) canvas with bilinear samples of (H, W, C) pixels, over 255.

    Pixel i covers i to i + 1. What falls outside the source gets the colour `fill`.
    """
    is_turned = to_source[1] or to_source[3]
    (_warp_turned if is_turned else _warp_upright)(pixels, canvas, area, to_source, fill)


@_compiled
def _neighbours(place: float, size: int) -> tuple[np.uint32, np.uint32, np.float32]:
    """The pixels on either side, and the second's share."""
    place = min(max(place - 0.5, 0.0), size - 1.0)
    first = int(place)
    return _index(first), _index(min(first + 1, size - 1)), _f32(place - first)


@_compiled
def _between(first: Level, second: Level, share: np.float32) -> np.float32:
    return _f32(first) + share * (_f32(second) - _f32(first))


@_compiled
def _warp_turned(
    pixels: Pixels, canvas: Array, area: Rectangle, to_source: Affine, fill: Colour
) -> None:
    """Find a row's places in a loop that runs on vectors, and then fetch their pixels."""
    height, width, _ = pixels.shape
    a, b, c, d, e, f = to_source
    start, count = area[0], area[2] - area[0]
    lefts, rights = np.empty(count, _index), np.empty(count, _index)
    tops, bottoms = np.empty(count, _index), np.empty(count, _index)
    across, down, inside = np.empty(count, _f32), np.empty(count, _f32), np.empty(count, np.bool_)
    for row in range(area[1], area[3]):
        for i in range(count):
            x = a * (start + i + 0.5) + b * (row + 0.5) + c
            y = d * (start + i + 0.5) + e * (row + 0.5) + f
            inside[i] = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            lefts[i], rights[i], across[i] = _neighbours(x, width)
            tops[i], bottoms[i], down[i] = _neighbours(y, height)
        for i in range(count):
            left, right, top, bottom = lefts[i], rights[i], tops[i], bottoms[i]
            for k in range(len(fill)):
                upper = _between(pixels[top, left, k], pixels[top, right, k], across[i])
                lower = _between(pixels[bottom, left, k], pixels[bottom, right, k], across[i])
                level = _between(upper, lower, down[i]) * _UNIT
                canvas[k, row, _index(start + i)] = level if inside[i] else _f32(fill[k])


@_compiled
def _warp_upright(
    pixels: Pixels, canvas: Array, area: Rectangle, to_source: Affine, fill: Colour
) -> None:
    """Blend two source rows, then pick from the blend by tables that all rows share."""
    height, width, channels = pixels.shape
    a, _, c, _, e, f = to_source
    start, count, length = area[0], area[2] - area[0], width * channels
    lefts, rights, across = np.empty(count, _index), np.empty(count, _index), np.empty(count, _f32)
    for i in range(count):
        x = a * (start + i + 0.5) + c
        left, right, across[i] = _neighbours(x, width)
        lefts[i] = left * channels if 0 <= x < width else length
        rights[i] = right * channels if 0 <= x < width else length
    rows, blend = pixels.reshape(height, length), np.empty(length + channels, _f32)
    for k in range(channels):
        blend[length + k] = fill[k]  # one more pixel, for the columns outside the source
    for row in range(area[1], area[3]):
        y = e * (row + 0.5) + f
        if not 0 <= y < height:
            for k in range(channels):
                canvas[k, row, start : start + count] = fill[k]
            continue
        top, bottom, down = _neighbours(y, height)
        for i in range(length):
            blend[i] = _between(rows[top, i], rows[bottom, i], down) * _UNIT
        for i in range(count):
            left, right, share = lefts[i], rights[i], across[i]
            for k in range(len(fill)):
                level = _between(blend[left + _index(k)], blend[right + _index(k)], share)
                canvas[k, row, _index(start + i)] = level


def mean_colour(pixels: Pixels) -> Colour:
    """The mean of about a thousand evenly spread pixels, over 255."""
    return tuple(_sampled_means(pixels).tolist())


@_compiled
def _sampled_means(pixels: Pixels) -> Array:
    height, width, channels = pixels.shape
    rows, columns = range(0, height, 1 + height // 32), range(0, width, 1 + width // 32)
    means = np.empty(channels, np.float32)
    for channel in range(channels):
        total = 0
        for row in rows:
            for column in columns:
                total += pixels[_index(row), _index(column), channel]
        means[channel] = total / (255 * len(rows) * len(columns))
    return means


@_compiled
def _from_hue(sextant: np.float32, value: np.float32, chroma: np.float32) -> np.float32:
    sextant -= _f32(6) * np.floor(sextant * _f32(1 / 6))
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
