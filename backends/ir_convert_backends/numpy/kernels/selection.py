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


def box_overlaps(box: Array, others: Array) -> Array:
    """The IoU of one box with others. Both have the rows x1, y1, x2, y2 and area."""
    sides = np.minimum(box[2:4], others[2:4]) - np.maximum(box[:2], others[:2])
    width, height = np.maximum(sides, 0)
    shared = width * height
    return np.where(shared > 0, shared / (box[4] + others[4] - shared), 0)


def box_distances(box: Array, others: Array) -> Array:
    """The squared distance between centres, as a share of that across both boxes."""
    hull = np.maximum(box[2:4], others[2:4]) - np.minimum(box[:2], others[:2])
    apart = (box[:2] + box[2:4] - others[:2] - others[2:4]) / 2
    diagonal = (hull**2).sum(0)
    return np.where(diagonal > 0, (apart**2).sum(0) / diagonal, 0)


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
        x1, y1, x2, y2 = boxes[image, waiting].T
        others = np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1)])
        worst, limit = np.full(len(waiting), -np.inf, np.float32), np.float32(overlap)
        while len(waiting):
            kept[image, label, waiting[0]] = 1
            best, others, waiting = others[:, :1], others[:, 1:], waiting[1:]
            if eta < 1 and limit > 0.5:
                limit *= np.float32(eta)
            overlaps = box_overlaps(best, others)
            if distance_power:
                near = np.flatnonzero(overlaps > min(overlap, 0))  # the others stay in any case
                overlaps[near] -= box_distances(best, others[:, near]) ** distance_power
            worst = np.fmax(worst[1:], overlaps)
            if not (stays := worst <= limit).all():
                waiting, worst, others = waiting[stays], worst[stays], others.compress(stays, 1)
    return kept
