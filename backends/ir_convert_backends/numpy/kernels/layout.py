"""Kernels that move values."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ir_convert.errors import ModelError
from ir_convert.graph import Array
from ir_convert.shapes import resolve_shape
from ir_convert.windows import Ints
from ir_convert_backends.numpy.kernels.table import Deltas, backward, kernel


@kernel("Identity")
def identity(x: Array) -> Array:
    return x


@kernel("Reshape")
def reshape(x: Array, *, shape: Ints) -> Array:
    return x.reshape(resolve_shape(x.shape, shape))


@kernel("ReshapeLike")
def reshape_like(x: Array, like: Array) -> Array:
    return x.reshape(like.shape)


@backward(identity)
@backward(reshape)
@backward(reshape_like)
def reshape_backward(delta: Array, y: Array, x: Array, like: Array | None = None) -> Deltas:
    return [lambda: delta.reshape(x.shape)]


@kernel("Transpose")
def transpose(x: Array, *, order: Ints) -> Array:
    return x.transpose(order)


@backward(transpose)
def transpose_backward(delta: Array, y: Array, x: Array, *, order: Ints) -> Deltas:
    return [lambda: delta.transpose(np.argsort(order).tolist())]


@kernel("Concat")
def concat(*parts: Array, axis: int = 1) -> Array:
    return np.concatenate(parts, axis)


@backward(concat)
def concat_backward(delta: Array, y: Array, *parts: Array, axis: int) -> Deltas:
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    return [partial(take_slice, delta, axis=axis, start=a, stop=b) for a, b in pairwise(edges)]


@kernel("Slice")
def take_slice(x: Array, *, axis: int, start: int = 0, stop: int = 2**62, step: int = 1) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


@backward(take_slice)
def slice_backward(
    delta: Array, y: Array, x: Array, *, axis: int, start: int, stop: int, step: int
) -> Deltas:
    spread = np.zeros(x.shape, delta.dtype)
    take_slice(spread, axis=axis, start=start, stop=stop, step=step)[...] = delta
    return [lambda: spread]


@kernel("Pad")
def pad(x: Array, *, pads: Ints, value: float = 0.0) -> Array:
    if not any(pads):
        return x
    before, after = pads[: x.ndim], pads[x.ndim :]
    padded = np.full(list(map(sum, zip(x.shape, before, after, strict=True))), value, x.dtype)
    padded[tuple(slice(at, at + size) for at, size in zip(before, x.shape, strict=True))] = x
    return padded


@backward(pad)
def pad_backward(delta: Array, y: Array, x: Array, *, pads: Ints) -> Deltas:
    inside = tuple(slice(at, at + size) for at, size in zip(pads, x.shape, strict=False))
    return [lambda: delta[inside]]


def pad_map(x: Array, pads: Ints, value: float = 0.0) -> Array:
    """Pad the spatial axes alone."""
    half = len(pads) // 2
    return pad(x, pads=(0, 0, *pads[:half], 0, 0, *pads[half:]), value=value)


def index_fault(size: int) -> str:
    return f"an index lies outside 0 to {size - 1}"


def checked_indices(indices: Array, size: int) -> Any:
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        raise ModelError(index_fault(size))
    return np.asarray(indices, np.intp)


@kernel("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(np.take(x, checked_indices(indices, x.shape[axis]), axis))


@backward(gather)
def gather_backward(delta: Array, y: Array, x: Array, indices: Array, *, axis: int) -> Deltas:
    spread = np.zeros(x.shape, delta.dtype)
    places: tuple[Any, ...] = (*[slice(None)] * (axis % x.ndim), np.asarray(indices, np.intp))
    np.add.at(spread, places, delta)
    return [lambda: spread]


@kernel("Positions")
def positions(x: Array, *, axis: int) -> Array:
    return np.arange(x.shape[axis], dtype=np.float32)


@kernel("Upsample")
def upsample(x: Array, *, factors: Ints = (2, 2)) -> Array:
    for axis in reversed(range(len(factors))):
        x = x.repeat(factors[axis], axis + 2)
    return x


@backward(upsample)
def upsample_backward(delta: Array, y: Array, x: Array, *, factors: Ints) -> Deltas:
    for axis, factor in enumerate(factors, 2):
        copies = [take_slice(delta, axis=axis, start=at, step=factor) for at in range(factor)]
        delta = sum(copies[1:], copies[0])
    return [lambda: delta]
