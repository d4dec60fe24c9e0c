"""The loss of [region], YOLOv2's head."""

from typing import Any

import numpy as np

from ir_convert.errors import require
from ir_convert.frontends.darknet.dialect import ALEXEYAB, Dialect
from ir_convert.graph import Array, Node
from ir_convert.training.learner import DeviceArray
from ir_convert.training.losses.base import Context
from ir_convert.training.losses.boxes import Pair, size_similarity
from ir_convert.training.losses.grid import (
    Assignments,
    Grid,
    Indices,
    Truths,
    focal_weight,
    sigmoid,
)
from ir_convert.training.refusals import darknet_section

_WARM_UP_IMAGES = 12800  # until then, every box is drawn weakly towards its anchor
_WARM_UP_SCALE = 0.01


class RegionLoss:
    def __init__(self, node: Node, dialect: Dialect) -> None:
        section, self.alexeyab = darknet_section(node.origin), dialect is ALEXEYAB
        self.anchors = np.array(node.attrs["anchors"], np.float32).reshape(-1, 2)
        require((self.anchors > 0).all(), "every anchor's size must be positive")
        self.classes: int = node.attrs["classes"]
        self.class_scores: str = node.attrs["class_scores"]
        self.thresh = section.real("thresh", 0.5)
        self.coord_scale = section.real("coord_scale", 1)
        self.object_scale = section.real("object_scale", 1)
        self.noobject_scale = section.real("noobject_scale", 1)
        self.class_scale = section.real("class_scale", 1)
        self.bias_match, self.rescore = section.flag("bias_match"), section.flag("rescore")
        self.focal_loss = self.alexeyab and section.flag("focal_loss")

    def __call__(self, x: DeviceArray, truth: Any, context: Context) -> tuple[Any, DeviceArray]:
        truths = Truths(truth, len(x), self.classes)
        grid = Grid(x, len(self.anchors), context.device)
        xp, values, delta, anchors = grid.xp, grid.values, grid.delta, self.anchors / grid.size
        offsets, objectness = sigmoid(values[:, :, :2], xp), sigmoid(values[:, :, 4], xp)
        sizes = xp.exp(values[:, :, 2:4]) * grid.device.put(anchors[:, :, None])
        counted = grid.best_overlaps(offsets, sizes, truths) <= self.thresh
        delta[:, :, 4] = -self.noobject_scale * objectness * counted
        if context.seen < _WARM_UP_IMAGES:
            delta[:, :, :2] = _WARM_UP_SCALE * (0.5 - offsets)
            delta[:, :, 2:4] = -_WARM_UP_SCALE * values[:, :, 2:4]

        anchor = self._match(grid, anchors, sizes, truths)
        assigned = Assignments(grid, truths, np.arange(len(anchor)), anchor)
        rows = assigned.read(delta)
        self._assign(assigned, rows, assigned.read(values)[assigned.slot], anchors[anchor])
        assigned.write(delta, rows)

        def cost() -> Any:
            return (delta[:, :, :5] ** 2).sum() + float((rows[:, 5:] ** 2).sum())

        before_slopes = cost()
        delta[:, :, :2] *= offsets * (1 - offsets)
        delta[:, :, 4] *= objectness * (1 - objectness)
        return cost() if self.alexeyab else before_slopes, delta.reshape(x.shape)

    def _match(self, grid: Grid, anchors: Array, sizes: DeviceArray, truths: Truths) -> Indices:
        """For each truth, the anchor whose size, or whose prediction's, is most like its own."""
        if not self.bias_match:
            images, cells = map(grid.device.put, (truths.image, truths.cells(*grid.shape)))
            anchors = grid.device.get(sizes[images, :, :, cells])
        best: Indices = size_similarity(anchors, truths.boxes[:, None, 2:]).argmax(1)
        return best

    def _assign(self, assigned: Assignments, rows: Array, values: Array, anchors: Array) -> None:
        """Write each assignment into its slot's row of deltas."""
        offsets, deltas = sigmoid(values[:, :2]), np.empty_like(values)
        deltas[:, :2] = assigned.true_offsets - offsets
        deltas[:, 2:4] = np.log(assigned.boxes[:, 2:] / anchors) - values[:, 2:4]
        deltas[:, :4] *= self.coord_scale * (1 if self.alexeyab else assigned.smallness)
        boxes = assigned.predicted(offsets, np.exp(values[:, 2:4]) * anchors)
        target = Pair(boxes, assigned.boxes).similarity() if self.rescore else 1
        deltas[:, 4] = self.object_scale * (target - sigmoid(values[:, 4]))
        scores = self._scores(values[:, 5:])
        own = assigned.labels[:, None] == np.arange(self.classes)
        deltas[:, 5:] = self.class_scale * (own - scores)
        if self.focal_loss:
            deltas[:, 5:] *= focal_weight(scores[own])[:, None]
        for now, slots in assigned.rounds():
            before, rows[slots] = rows[slots, 5:], deltas[now]
            if self.class_scores == "sigmoid":  # such classes do not exclude one another
                kept = (before[:, :1] != 0) & ~own[now]
                rows[slots, 5:] = np.where(kept, before, deltas[now, 5:])

    def _scores(self, values: Array) -> Array:
        if self.class_scores != "softmax":
            return sigmoid(values) if self.class_scores == "sigmoid" else values
        powers: Array = np.exp(values - values.max(1, keepdims=True))
        powers /= powers.sum(1, keepdims=True)
        return powers
