"""The loss of [yolo]. pjreddie's is nearly AlexeyAB's with every option left out."""

import math
from typing import Any

import numpy as np

from ir_convert.errors import require, warn
from ir_convert.frontends.darknet.dialect import ALEXEYAB, Dialect, words
from ir_convert.graph import Array, Node
from ir_convert.training.learner import DeviceArray
from ir_convert.training.losses.base import Context
from ir_convert.training.losses.boxes import IOU_KINDS, Pair, size_similarity
from ir_convert.training.losses.grid import (
    Assignments,
    Grid,
    Indices,
    Truths,
    focal_weight,
    sigmoid,
)
from ir_convert.training.refusals import darknet_section, unimplemented

_ONLY_ALEXEYAB = words(
    "cls_normalizer counters_per_class delta_normalizer focal_loss iou_loss iou_normalizer "
    "iou_thresh iou_thresh_kind label_smooth_eps max_delta obj_normalizer objectness_smooth "
    "show_details"
)
OPTIONS = _ONLY_ALEXEYAB | {"ignore_thresh"}
_CONFIDENT = 0.25  # AlexeyAB ignores a slot only if one of its classes scores above this


class YoloLoss:
    def __init__(self, node: Node, dialect: Dialect) -> None:
        section, self.alexeyab = darknet_section(node.origin), dialect is ALEXEYAB
        if not self.alexeyab:
            section.hidden = _ONLY_ALEXEYAB
            if ignored := ", ".join(sorted(_ONLY_ALEXEYAB & section.values.keys())):
                warn(f"{node}: pjreddie's darknet ignores {ignored}; dialect alexeyab reads them")
        if section.real("truth_thresh", 1) < 1:
            raise unimplemented(section, "truth_thresh", "assigning boxes by their overlap")
        self.anchors = np.array(node.attrs["anchors"], np.float32).reshape(-1, 2)
        require((self.anchors > 0).all(), "every anchor's size must be positive")
        self.mask = np.array(node.attrs["mask"], np.intp)
        self.classes: int = node.attrs["classes"]
        self.scale_xy: float = node.attrs["scale_xy"]
        self.new_coords: bool = node.attrs["new_coords"]
        self.ignore_thresh = section.real("ignore_thresh", 0.5)
        self.iou_loss = section.word("iou_loss", "mse", ("mse", *IOU_KINDS), fallback="iou")
        self.iou_thresh = section.real("iou_thresh", 1)
        self.iou_thresh_kind = section.word("iou_thresh_kind", "iou", IOU_KINDS)
        self.iou_normalizer = section.real("iou_normalizer", 0.75 if self.alexeyab else 1)
        self.obj_normalizer = section.real("obj_normalizer", 1)
        self.delta_normalizer = section.real("delta_normalizer", 1)
        self.max_delta = section.real("max_delta", math.inf)
        self.objectness_smooth = section.flag("objectness_smooth")
        self.focal_loss = section.flag("focal_loss")
        self.label_smooth_eps = section.real("label_smooth_eps", 0)
        self.cost_is_squares = self.iou_loss == "mse" or not section.integer("show_details", 1)
        self.class_weights, self.cls_normalizer = np.ones(self.classes, np.float32), 1.0
        if counters := section.integers("counters_per_class", comments=True):
            if len(counters) != self.classes:
                raise section.fault("counters_per_class", f"needs {self.classes} entries")
            counts = np.maximum(counters, 1).astype(np.float32)
            self.class_weights = np.minimum(counts.max() / counts, self.max_delta)
            self.cls_normalizer = section.real("cls_normalizer", 1)

    def __call__(self, x: DeviceArray, truth: Any, context: Context) -> tuple[Any, DeviceArray]:
        require(len(context.input_shape) == 4, "anchors need the first input to be an image")
        truths, grid = Truths(truth, len(x), self.classes), Grid(x, len(self.mask), context.device)
        anchors: Array = np.divide(self.anchors, context.input_shape[:1:-1], dtype=np.float32)
        grid.delta[:, :, 4] = self._background(grid, anchors, truths)

        truth_index, anchor = self._match(anchors, truths)
        assigned = Assignments(grid, truths, truth_index, anchor)
        values, rows = assigned.read(grid.values)[assigned.slot], assigned.read(grid.delta)
        box_deltas, pair = self._box_deltas(assigned, values, anchors[self.mask[anchor]])
        self._assign(assigned, rows, box_deltas, self._squashed(values[:, 4:], np))
        assigned.write(grid.delta, rows)

        cost = (grid.delta[:, :, 4] ** 2).sum() + float((rows[:, 5:] ** 2).sum())
        if self.cost_is_squares:
            cost += float((rows[:, :4] ** 2).sum())
        else:
            misses = 1 - pair.similarity("giou" if self.iou_loss == "giou" else "iou")
            mean_miss = float(np.nan_to_num(misses, nan=1).sum()) / max(len(misses), 1)
            cost = self.obj_normalizer * cost + self.iou_normalizer * mean_miss
        if self.delta_normalizer != 1:
            grid.delta *= self.delta_normalizer
        return cost, grid.delta.reshape(x.shape)

    def _squashed(self, values: DeviceArray, xp: Any) -> DeviceArray:
        return values if self.new_coords else sigmoid(values, xp)

    def _offsets(self, values: DeviceArray, xp: Any) -> DeviceArray:
        return self._squashed(values, xp) * self.scale_xy - (self.scale_xy - 1) / 2

    def _growth(self, values: DeviceArray, xp: Any) -> DeviceArray:
        """A box's size as a multiple of its anchor's."""
        return 4 * values * values if self.new_coords else xp.exp(values)

    def _background(self, grid: Grid, anchors: Array, truths: Truths) -> DeviceArray:
        """Every slot's objectness delta, before any is assigned."""
        xp, values = grid.xp, grid.values
        sizes = self._growth(values[:, :, 2:4], xp) * grid.device.put(anchors[self.mask, :, None])
        overlaps = grid.best_overlaps(self._offsets(values[:, :, :2], xp), sizes, truths)
        ignored = overlaps > self.ignore_thresh
        if self.alexeyab and self.classes:
            ignored &= self._squashed(xp.amax(values[:, :, 5:], 2), xp) > _CONFIDENT
        objectness = self._squashed(values[:, :, 4], xp)
        target = ignored * (overlaps if self.objectness_smooth else objectness)
        return self.obj_normalizer * (target - objectness)

    def _match(self, anchors: Array, truths: Truths) -> tuple[Indices, Indices]:
        """Pairs of a truth and the place in `mask` of an anchor that it is assigned to."""
        sizes = truths.boxes[:, None, 2:]
        chosen = size_similarity(anchors, sizes).argmax(1)[:, None] == self.mask
        if self.iou_thresh < 1:
            similar = size_similarity(anchors[self.mask], sizes, self.iou_thresh_kind)
            chosen |= similar > self.iou_thresh
        chosen[:, np.triu(self.mask[:, None] == self.mask, 1).any(0)] = False  # a repeated anchor
        truth, anchor = np.nonzero(chosen)
        return truth, anchor

    def _box_deltas(
        self, assigned: Assignments, values: Array, anchors: Array
    ) -> tuple[Array, Pair]:
        offsets, growth = self._offsets(values[:, :2], np), self._growth(values[:, 2:4], np)
        pair = Pair(assigned.predicted(offsets, growth * anchors), assigned.boxes)
        weight = self.iou_normalizer * self.class_weights[assigned.labels, None]
        if self.iou_loss == "mse":
            wanted = assigned.boxes[:, 2:] / anchors
            wanted = np.sqrt(wanted / 4) if self.new_coords else np.log(wanted)
            errors = np.concatenate([assigned.true_offsets - offsets, wanted - values[:, 2:4]], 1)
            return weight * assigned.smallness * errors, pair
        deltas = pair.delta(self.iou_loss)
        if not self.new_coords:
            deltas[:, 2:] *= growth
        deltas = np.nan_to_num(deltas * weight, posinf=0, neginf=0)
        return deltas.clip(-self.max_delta, self.max_delta), pair

    def _assign(self, assigned: Assignments, rows: Array, boxes: Array, scores: Array) -> None:
        """Write each assignment into its slot's row of deltas."""
        for now, slots in assigned.rounds():
            labels = assigned.labels[now]
            rows[slots, :4] = boxes[now] + (rows[slots, :4] if self.alexeyab else 0)
            objectness = self.class_weights[labels] * self.obj_normalizer * (1 - scores[now, 0])
            if self.objectness_smooth:
                objectness = np.where(rows[slots, 4] == 0, objectness, rows[slots, 4])
            rows[slots, 4] = objectness
            rows[slots, 5:] = self._class_deltas(rows[slots, 5:], scores[now, 1:], labels)
        if self.iou_thresh < 1:
            rising = np.maximum((rows[:, 5:] > 0).sum(1), 1)
            rows[:, :4] /= np.where(rows[:, 4] != 0, rising, 1)[:, None]

    def _class_deltas(self, before: Array, scores: Array, labels: Indices) -> Array:
        """In a slot that has class deltas already, only the truth's own class is rewritten."""
        own, weights = (np.arange(len(labels)), labels), self.class_weights[labels]
        one_hot = np.zeros_like(scores)
        one_hot[own] = 1
        errors = one_hot * (1 - self.label_smooth_eps) + self.label_smooth_eps / 2 - scores
        visited = (before[own] if self.alexeyab else before[:, 0]) != 0
        before[own] = errors[own] * weights
        if self.focal_loss:
            errors = (one_hot - scores) * focal_weight(scores[own])[:, None]
        else:
            errors[own] *= weights * self.cls_normalizer
        return np.where(visited[:, None], before, errors)
