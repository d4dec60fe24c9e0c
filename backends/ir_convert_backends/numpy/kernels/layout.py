"""Kernels that move values."""

import numpy as np

from ir_convert.errors import ModelError
from ir_convert.graph import Array
from ir_convert.shapes import resolve_shape
from ir_convert.windows import Ints
from ir_convert_backends.numpy.kernels.table import kernel


@kernel("Identity")
def identity(x: Array) -> Array:
    return x


@kernel("Reshape")
def reshape(x: Array, *, shape: Ints) -> Array:
    return x.reshape(resolve_shape(x.shape, shape))


@kernel("ReshapeLike")
def reshape_like(x: Array, like: Array) -> Array:
    return x.reshape(like.shape)


@kernel("Transpose")
def transpose(x: Array, *, order: Ints) -> Array:
    return x.transpose(order)


@kernel("Concat")
def concat(*parts: Array, axis: int = 1) -> Array:
    return np.concatenate(parts, axis)


@kernel("Slice")
def take_slice(x: Array, *, axis: int, start: int = 0, stop: int = 2**62, step: int = 1) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


@kernel("Pad")
def pad(x: Array, *, pads: Ints, value: float = 0.0) -> Array:
    if not any(pads):
        return x
    before, after = pads[: x.ndim], pads[x.ndim :]
    padded = np.full(list(map(sum, zip(x.shape, before, after, strict=True))), value, x.dtype)
    padded[tuple(slice(at, at + size) for at, size in zip(before, x.shape, strict=True))] = x
    return padded


def pad_map(x: Array, pads: Ints, value: float = 0.0) -> Array:
    """Pad the spatial axes alone."""
    half = len(pads) // 2
    return pad(x, pads=(0, 0, *pads[:half], 0, 0, *pads[half:]), value=value)


@kernel("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    if not np.all((indices >= 0) & (indices < x.shape[axis])):
        raise ModelError(f"an index lies outside 0 to {x.shape[axis] - 1}")
    return np.take(x, np.asarray(indices, np.intp), axis)


@kernel("Positions")
def positions(x: Array, *, axis: int) -> Array:
    return np.arange(x.shape[axis], dtype=np.float32)


@kernel("Upsample")
def upsample(x: Array, *, factors: Ints = (2, 2)) -> Array:
    for axis in reversed(range(len(factors))):
        x = x.repeat(factors[axis], axis + 2)
    return x
