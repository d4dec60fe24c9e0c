"""Pooling."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np

from ir_convert.errors import ModelError
from ir_convert.graph import Array
from ir_convert.windows import Ints, Rounding, reached_pads, window_cells, window_counts
from ir_convert_backends.numpy.kernels.conv import taps
from ir_convert_backends.numpy.kernels.layout import pad_map, take_slice
from ir_convert_backends.numpy.kernels.table import Deltas, backward, kernel

LOWEST = float(np.finfo(np.float32).min)


def combine_windows(
    x: Array,
    how: np.ufunc,
    fill: float,
    kernel: Ints,
    strides: Ints,
    pads: Ints,
    rounding: Rounding,
) -> Array:
    """Reduce every window, one axis at a time."""
    window = x.shape[2:], kernel, strides, pads, rounding
    x = pad_map(x, reached_pads(*window), fill)
    for axis, count in enumerate(window_counts(*window)):
        step = strides[axis]
        cells = (
            take_slice(x, axis=axis + 2, start=at, stop=at + (count - 1) * step + 1, step=step)
            for at in range(kernel[axis])
        )
        x = reduce(how, cells)
    return x


@kernel("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    rounding: Rounding = "floor",
) -> Array:
    return combine_windows(x, np.maximum, LOWEST, kernel, strides, pads, rounding)


def unpad_map(padded: Array, x: Array, pads: Ints) -> Array:
    """The part of a padded map in which x lies."""
    inside = (slice(at, at + size) for at, size in zip(pads, x.shape[2:], strict=False))
    return padded[:, :, *inside]


@backward(max_pool)
def max_pool_backward(
    delta: Array, y: Array, x: Array, *, kernel: Ints, strides: Ints, pads: Ints, rounding: Rounding
) -> Deltas:
    """Among equal maxima, the first in row order takes the delta."""
    padded = pad_map(x, reached_pads(x.shape[2:], kernel, strides, pads, rounding), -np.inf)
    spread, waiting = np.zeros(padded.shape, delta.dtype), np.ones(y.shape, bool)
    for tap in taps(kernel, strides, (1,) * len(kernel), y.shape[2:]):
        wins = (padded[tap] == y) & waiting
        spread[tap] += delta * wins
        waiting ^= wins
    return [lambda: unpad_map(spread, x, pads)]


@kernel("AvgPool")
def avg_pool(
    x: Array,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    rounding: Rounding = "floor",
    count_pads: bool = False,
) -> Array:
    cells = window_cells(x.shape[2:], kernel, strides, pads, rounding, count_pads)
    divisor: Array = reduce(np.multiply.outer, (np.array(axis, x.dtype) for axis in cells))
    return combine_windows(x, np.add, 0, kernel, strides, pads, rounding) / divisor


@backward(avg_pool)
def avg_pool_backward(
    delta: Array,
    y: Array,
    x: Array,
    *,
    kernel: Ints,
    strides: Ints,
    pads: Ints,
    rounding: Rounding,
    count_pads: bool,
) -> Deltas:
    window = x.shape[2:], kernel, strides, pads, rounding
    cells = (np.array(axis, delta.dtype) for axis in window_cells(*window, count_pads))
    share = delta / reduce(np.multiply.outer, cells)
    spread = pad_map(np.zeros(x.shape, delta.dtype), reached_pads(*window))
    for tap in taps(kernel, strides, (1,) * len(kernel), y.shape[2:]):
        spread[tap] += share
    return [lambda: unpad_map(spread, x, pads)]


def roi_bins(start: int, end: int, bins: int) -> list[slice]:
    """The cells of each bin along one axis, with Fast R-CNN's float32 rounding."""
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(end - start + 1, 1)) / bins)
    low, high = np.floor(edges[:-1]) + start, np.ceil(edges[1:]) + start
    return [slice(max(int(a), 0), max(int(b), 0)) for a, b in zip(low, high, strict=True)]


def roi_windows(
    images: int, rois: Array, size: Ints, scale: float
) -> Iterator[tuple[tuple[int, int, int], tuple[int, slice, slice]]]:
    """Each bin as (region, row, column), with the (image, rows, columns) that it covers."""
    if not (np.isfinite(rois).all() and np.all((rois[:, 0] >= 0) & (rois[:, 0] < images))):
        raise ModelError("a region is not finite, or names an image that is not in the batch")
    corners = (rois[:, 1:] * np.float32(scale)).astype(np.float64)
    corners = np.trunc(corners + np.copysign(0.5, corners)).astype(int)
    for region, (x1, y1, x2, y2) in enumerate(corners):
        image = int(rois[region, 0])
        rows, columns = roi_bins(y1, y2, size[0]), roi_bins(x1, x2, size[1])
        for (i, row), (j, column) in product(enumerate(rows), enumerate(columns)):
            yield (region, i, j), (image, row, column)


@kernel("RoiPool")
def roi_pool(x: Array, rois: Array, *, size: Ints, scale: float = 1.0) -> Array:
    maps = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    y = np.zeros((len(rois), *size, x.shape[1]), x.dtype)
    for place, window in roi_windows(len(x), rois, size, scale):
        cells = maps[window]
        if cells.size:
            y[place] = cells.max(axis=(0, 1))
    return y.transpose(0, 3, 1, 2)


@backward(roi_pool)
def roi_pool_backward(
    delta: Array, y: Array, x: Array, rois: Array, *, size: Ints, scale: float
) -> Deltas:
    maps, deltas = x.transpose(0, 2, 3, 1), delta.transpose(0, 2, 3, 1)
    spread, channels = np.zeros(maps.shape, delta.dtype), np.arange(x.shape[1])
    for place, window in roi_windows(len(x), rois, size, scale):
        cells = maps[window]
        if cells.size:
            best = cells.reshape(-1, len(channels)).argmax(0)
            spread[window][*np.divmod(best, cells.shape[1]), channels] += deltas[place]
    return [lambda: spread.transpose(0, 3, 1, 2)]
