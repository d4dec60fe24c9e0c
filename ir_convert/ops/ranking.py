"""Where the largest values lie, by Caffe's rules for ties."""

from typing import Any

import numpy as np

from ir_convert.draft import Tensor
from ir_convert.opdef import Ints, composite
from ir_convert.ops.layout import gather, image_shape
from ir_convert.ops.selection import top_indices
from ir_convert.ops.spatial import max_pool
from ir_convert.shapes import Shape, axis_index, check_size
from ir_convert.windows import Rounding, window_counts


@composite("ArgMax", top_indices.function)
def arg_max(x: Tensor, *, count: int = 1, axis: int = -1) -> Tensor:
    """TopIndices, but with ties going to the highest index."""
    (size,) = x.fixed(x.shape[axis_index(axis, x.shape)])
    backwards = gather(x, x.constant(np.arange(size - 1, -1, -1)), axis=axis)
    return (size - 1) - top_indices(backwards, count=count, axis=axis)


def _pooled_shape(x: Tensor, **window: Any) -> Shape:
    image_shape(x)
    shape: Shape = max_pool.function(x, **window)
    return shape


@composite("MaxPoolIndices", _pooled_shape)
def max_pool_indices(
    x: Tensor,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    rounding: Rounding = "floor",
) -> Tensor:
    """row * width + column of the first maximum in each of MaxPool's windows; -1 if it is empty."""
    n, channels, height, width = image_shape(x)
    counts = window_counts(x.fixed(height, width), kernel, strides, pads, rounding)
    check_size((*counts, *kernel))
    rows, columns = (
        np.arange(count)[:, None] * stride - before + np.arange(extent)
        for count, stride, before, extent in zip(counts, strides, pads[:2], kernel, strict=True)
    )
    # A tap outside the map reads the nearest cell inside, which is in the same window.
    cells = rows.clip(0, height - 1)[:, None, :, None] * width + columns.clip(0, width - 1)[:, None]
    cells = cells.reshape(*counts, -1)
    empty = (rows[:, :1] >= height) | (columns[:, 0] >= width)
    windows = gather(x.reshape(n, channels, height * width), x.constant(cells), axis=2)
    tap = top_indices(windows, count=1).reshape(n, channels, *counts)
    first_taps = np.arange(0, cells.size, cells.shape[2]).reshape(counts)
    return gather(x.constant(np.where(empty[..., None], -1, cells).ravel()), tap + first_taps)
