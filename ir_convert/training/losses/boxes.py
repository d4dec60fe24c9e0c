"""Overlaps of boxes, and AlexeyAB's deltas for them. A box is (x, y, w, h) on the last axis."""

import numpy as np

from ir_convert.graph import Array

IOU_KINDS = ("iou", "giou", "diou", "ciou")


class Pair:
    """Predicted boxes beside their truths. Whatever has an x and a y part ends in an axis of 2."""

    def __init__(self, box: Array, truth: Array) -> None:
        self.size, self.true_size = box[..., 2:], truth[..., 2:]
        self.offset = truth[..., :2] - box[..., :2]
        self.low, self.high = box[..., :2] - self.size / 2, box[..., :2] + self.size / 2
        self.true_low = truth[..., :2] - self.true_size / 2
        self.true_high = truth[..., :2] + self.true_size / 2
        self.overlap = np.minimum(self.high, self.true_high) - np.maximum(self.low, self.true_low)
        self.hull = np.maximum(self.high, self.true_high) - np.minimum(self.low, self.true_low)
        self.areas = _area(self.size) + _area(self.true_size)

    def similarity(self, kind: str = "iou") -> Array:
        """The IoU, less the penalty that `kind` adds to it."""
        shared = _area(np.maximum(self.overlap, 0))
        union = self.areas - shared
        iou = np.where(shared > 0, shared / union, 0)
        if kind == "giou":
            iou -= 1 - union / _area(self.hull)
        elif kind == "diou":
            iou -= (_squares(self.offset) / _squares(self.hull)) ** 0.6
        elif kind == "ciou":
            _, mismatch, weight = self._aspect(iou)
            iou -= _squares(self.offset) / _squares(self.hull) + weight * mismatch
        return iou[..., 0]

    def delta(self, kind: str) -> Array:
        """What darknet takes as the derivative of the similarity by (x, y, w, h).

        It is not the true one: the overlap is not clamped at 0, and the sizes' parts are doubled.
        """
        shared = _area(self.overlap)
        union, hull_area = self.areas - shared, _area(self.hull)
        counts = union > 0
        if kind != "iou":
            counts &= (self.overlap > 0).all(-1, keepdims=True)

        def outwards(inside: Array, outside: Array) -> Array:
            """The gain from moving an edge away from its box's centre."""
            shared_gain = inside * self.overlap[..., ::-1]
            union_gain = self.size[..., ::-1] - shared_gain
            gain: Array = np.where(
                counts, (union * shared_gain - shared * union_gain) / union**2, 0
            )
            if kind == "giou":
                hull_gain = outside * self.hull[..., ::-1]
                gain += (hull_area * union_gain - union * hull_gain) / hull_area**2
            return gain

        out_low = (self.low < self.true_low).astype(np.float32)
        out_high = (self.high > self.true_high).astype(np.float32)
        low = outwards((self.low > self.true_low).astype(np.float32), out_low)
        high = outwards((self.high < self.true_high).astype(np.float32), out_high)
        centre, size = high - low, high + low
        if kind in ("diou", "ciou"):
            diagonal = _squares(self.hull)
            pull = self.hull * _squares(self.offset) / diagonal**2
            centre += 2 * self.offset / diagonal - 2 * pull * (out_high - out_low)
            size += pull * (out_high + out_low)
        if kind == "ciou":
            angle, _, weight = self._aspect(np.divide(shared, union))
            size += 8 / np.pi**2 * angle * weight * self.size[..., ::-1] * np.array([1, -1])
        return np.concatenate([centre, size], -1)

    def _aspect(self, iou: Array) -> tuple[Array, Array, Array]:
        """The angle between the diagonals, CIoU's measure of it, and that measure's weight."""
        own, true = (np.arctan(x[..., :1] / x[..., 1:]) for x in (self.size, self.true_size))
        mismatch = 4 / np.pi**2 * (true - own) ** 2
        return true - own, mismatch, mismatch / (1 - iou + mismatch + 1e-6)


def size_similarity(sizes: Array, true_sizes: Array, kind: str = "iou") -> Array:
    """The similarity of boxes that share a centre."""
    box, truth = (np.concatenate([np.zeros_like(x), x], -1) for x in (sizes, true_sizes))
    return Pair(box, truth).similarity(kind)


def _area(size: Array) -> Array:
    return size[..., :1] * size[..., 1:]


def _squares(vector: Array) -> Array:
    return vector[..., :1] ** 2 + vector[..., 1:] ** 2
