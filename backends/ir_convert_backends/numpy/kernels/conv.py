"""Convolutions, as matrix products over bands of the map."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from ir_convert.graph import Array
from ir_convert.windows import Ints, dilated, window_counts
from ir_convert_backends.numpy.kernels.layout import pad_map
from ir_convert_backends.numpy.kernels.table import Deltas, backward, kernel

BAND_VALUES = 1 << 21  # bounds the memory that unrolled windows take


def taps(kernel: Ints, strides: Ints, dilations: Ints, counts: Ints) -> Iterator[tuple[slice, ...]]:
    """For each cell of a kernel, in row order, the index of what it meets in every window."""
    axes = (
        [slice(at * gap, at * gap + (count - 1) * stride + 1, stride) for at in range(size)]
        for size, stride, gap, count in zip(kernel, strides, dilations, counts, strict=True)
    )
    return product([slice(None)], [slice(None)], *axes)


def bands(batch: int, rows: int, row_values: int) -> Iterator[tuple[slice, int, int]]:
    """Split a job into (images, first row, row count) of about BAND_VALUES values each."""
    height = max(BAND_VALUES // row_values, 1)
    images = max(height // rows, 1)
    for image, row in product(range(0, batch, images), range(0, rows, height)):
        yield slice(image, image + images), row, min(height, rows - row)


def unroll(x: Array, kernel: Ints, strides: Ints, dilations: Ints, counts: Ints) -> Array:
    """The windows of x as (batch, channel, kernel cell, window...)."""
    cells = [x[tap] for tap in taps(kernel, strides, dilations, counts)]
    return np.stack(cells, axis=2) if len(cells) > 1 else cells[0][:, :, None]


def by_channel(vector: Array, x: Array) -> Array:
    """One value for each channel, in the shape that broadcasts against x."""
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add one value to each channel, in place."""
    if bias is not None:
        y += by_channel(bias, y)
    return y


@kernel("Conv")
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Array:
    size = weight.shape[2:]
    rows, *rest = window_counts(x.shape[2:], dilated(size, dilations), strides, pads)
    filters, width = weight.reshape(groups, len(weight) // groups, -1), prod(rest)
    padded = pad_map(x, pads)
    y = np.empty((len(x), *filters.shape[:2], rows * width), x.dtype)
    for images, row, height in bands(len(x), rows, x.shape[1] * prod(size) * width):
        band = padded[images, :, row * strides[0] :]
        windows = unroll(band, size, strides, dilations, (height, *rest))
        columns = windows.reshape(len(band), groups, -1, height * width)
        np.matmul(filters, columns, out=y[images, :, :, row * width : (row + height) * width])
    return add_bias(y.reshape(len(x), len(weight), rows, *rest), bias)


def filter_delta(
    x: Array, delta: Array, size: Ints, strides: Ints, pads: Ints, dilations: Ints, groups: int
) -> Array:
    """The delta of a convolution's weight, from its input and its result's delta."""
    (rows, *rest), padded = delta.shape[2:], pad_map(x, pads)
    depth, width = x.shape[1] * prod(size), prod(rest)
    total = np.zeros((groups, delta.shape[1] // groups, depth // groups), x.dtype)
    for images, row, height in bands(len(x), rows, depth * width):
        band = padded[images, :, row * strides[0] :]
        windows = unroll(band, size, strides, dilations, (height, *rest))
        columns = windows.reshape(len(band), groups, -1, height * width)
        part = delta[images, :, row : row + height].reshape(len(band), groups, -1, height * width)
        total += np.einsum("ngop,ngip->goi", part, columns, optimize=True)
    return total.reshape(delta.shape[1], -1, *size)


def channel_sums(x: Array) -> Array:
    return np.asarray(x.sum((0, *range(2, x.ndim))))


@backward(conv)
def conv_backward(
    delta: Array,
    y: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Ints,
    pads: Ints,
    dilations: Ints,
    groups: int,
) -> Deltas:
    def input_delta() -> Array:
        full = conv_transpose(
            delta,
            weight,
            strides=strides,
            pads=(0,) * len(pads),
            dilations=dilations,
            groups=groups,
        )
        before = pads[: x.ndim - 2]
        ends = np.add(before, x.shape[2:])
        unreached = np.maximum(ends - full.shape[2:], 0)
        inside = map(slice, before, ends, strict=True)
        return pad_map(full, (*[0] * len(before), *unreached))[:, :, *inside]

    return (
        input_delta,
        lambda: filter_delta(x, delta, weight.shape[2:], strides, pads, dilations, groups),
        lambda: channel_sums(delta),
    )


@kernel("ConvTranspose")
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Array:
    size, (rows, *rest), channels = weight.shape[2:], x.shape[2:], weight.shape[1] * groups
    full = np.subtract(x.shape[2:], 1) * strides + dilated(size, dilations)
    filters = weight.reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
    y = np.zeros((len(x), channels, *full), x.dtype)
    for images, row, height in bands(len(x), rows, channels * prod(size) * prod(rest)):
        band, target = x[images, :, row : row + height], y[images, :, row * strides[0] :]
        columns = filters @ band.reshape(len(band), groups, -1, height * prod(rest))
        windows = columns.reshape(len(band), channels, -1, height, *rest)
        for cell, tap in enumerate(taps(size, strides, dilations, (height, *rest))):
            target[tap] += windows[:, :, cell]
    kept = (slice(pads[axis], end - pads[axis + len(size)]) for axis, end in enumerate(full))
    return add_bias(y[:, :, *kept], bias)


@backward(conv_transpose)
def conv_transpose_backward(
    delta: Array,
    y: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Ints,
    pads: Ints,
    dilations: Ints,
    groups: int,
) -> Deltas:
    return (
        lambda: conv(delta, weight, strides=strides, pads=pads, dilations=dilations, groups=groups),
        lambda: filter_delta(delta, x, weight.shape[2:], strides, pads, dilations, groups),
        lambda: channel_sums(delta),
    )
