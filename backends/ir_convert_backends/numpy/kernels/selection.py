"""Kernels that choose values by looking at them."""

from typing import Any

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.kernels.layout import checked_indices
from ir_convert_backends.numpy.kernels.table import Deltas, backward, kernel


@kernel("TopIndices")
def top_indices(x: Array, *, count: int, axis: int = -1) -> Array:
    if count == 1:
        return np.asarray(x.argmax(axis, keepdims=True), np.float32)
    return np.argsort(-x, axis, kind="stable").take(np.arange(count), axis).astype(np.float32)


@kernel("TakeAlong")
def take_along(x: Array, indices: Array, *, axis: int = -1) -> Array:
    return np.take_along_axis(x, checked_indices(indices, x.shape[axis]), axis)


@backward(take_along)
def take_along_backward(delta: Array, y: Array, x: Array, indices: Array, *, axis: int) -> Deltas:
    spread = np.zeros(x.shape, delta.dtype)
    places: list[Any] = list(np.indices(y.shape, sparse=True))
    places[axis] = indices.astype(np.intp)
    np.add.at(spread, tuple(places), delta)
    return [lambda: spread]


@kernel("Compress")
def compress(x: Array, mask: Array) -> Array:
    return x.compress(mask != 0, axis=0)


@backward(compress)
def compress_backward(delta: Array, y: Array, x: Array, mask: Array) -> Deltas:
    spread = np.zeros(x.shape, delta.dtype)
    spread[mask != 0] = delta
    return [lambda: spread]


def box_overlaps(box: Array, others: Array, distance_power: float) -> Array:
    """The IoU of one box with others, less the distance penalty if it has a power."""
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    sizes = others[:, 2:] - others[:, :2]
    union = (box[2] - box[0]) * (box[3] - box[1]) + sizes[:, 0] * sizes[:, 1] - shared
    overlaps: Array = np.where(shared > 0, shared / union, 0)
    if distance_power:
        hull = np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])
        apart = (box[:2] + box[2:] - others[:, :2] - others[:, 2:]) / 2
        diagonal = (hull**2).sum(1)
        overlaps -= np.where(diagonal > 0, (apart**2).sum(1) / diagonal, 0) ** distance_power
    return overlaps


@kernel("Suppress")
def suppress(
    boxes: Array,
    scores: Array,
    *,
    overlap: float,
    threshold: float,
    distance_power: float = 0.0,
    eta: float = 1.0,
) -> Array:
    kept, passing = np.zeros_like(scores), scores > threshold
    for image, label in np.argwhere(passing.any(axis=2)):
        waiting = np.flatnonzero(passing[image, label])
        waiting = waiting[np.argsort(-scores[image, label, waiting], kind="stable")]
        worst, limit = np.full(len(waiting), -np.inf, np.float32), np.float32(overlap)
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            kept[image, label, best] = 1
            if eta < 1 and limit > 0.5:
                limit *= np.float32(eta)
            overlaps = box_overlaps(boxes[image, best], boxes[image, waiting], distance_power)
            worst = np.fmax(worst[1:], overlaps)
            waiting, worst = waiting[worst <= limit], worst[worst <= limit]
    return kept
