"""The loss of [detection], YOLOv1's head. It is small enough to work out on the host."""

from typing import Any

import numpy as np

from ir_convert.graph import Array, Node
from ir_convert.training.learner import DeviceArray
from ir_convert.training.losses.base import Context
from ir_convert.training.losses.boxes import Pair
from ir_convert.training.losses.grid import Indices, Truths
from ir_convert.training.refusals import darknet_section


class DetectionLoss:
    """Takes the head's output. A cell learns the first truth whose centre lies in it."""

    def __init__(self, node: Node) -> None:
        section = darknet_section(node.origin)
        self.side, self.boxes, self.classes = (node.attrs[k] for k in ("side", "boxes", "classes"))
        self.squared: bool = node.attrs["squared"]
        self.coord_scale = section.real("coord_scale", 1)
        self.object_scale = section.real("object_scale", 1)
        self.noobject_scale = section.real("noobject_scale", 1)
        self.class_scale = section.real("class_scale", 1)
        self.rescore = section.flag("rescore")

    def __call__(self, y: DeviceArray, truth: Any, context: Context) -> tuple[Any, DeviceArray]:
        truths, values = Truths(truth, len(y), self.classes), context.device.get(y)
        delta = np.zeros(values.shape, np.float32)
        scores, confidences, boxes = self._parts(values)
        score_deltas, confidence_deltas, box_deltas = self._parts(delta)
        confidence_deltas[:] = -self.noobject_scale * confidences

        cells = truths.cells(self.side, self.side)
        first = np.unique(truths.image * self.side**2 + cells, return_index=True)[1]
        image, cell, wanted = truths.image[first], cells[first], truths.boxes[first]
        wanted[:, :2] = wanted[:, :2] * self.side - np.stack(np.divmod(cell, self.side)[::-1], 1)
        own = truths.labels[first, None] == np.arange(self.classes)
        score_deltas[image, cell] = self.class_scale * (own - scores[image, cell])

        box, overlap = self._responsible(boxes[image, cell], wanted)
        slot = image, cell, box
        target = overlap if self.rescore else 1
        confidence_deltas[slot] = self.object_scale * (target - confidences[slot])
        if self.squared:
            wanted[:, 2:] **= 0.5
        box_deltas[slot] = self.coord_scale * (wanted - boxes[slot])
        return float((delta**2).sum()), context.device.put(delta)

    def _parts(self, flat: Array) -> tuple[Array, Array, Array]:
        """Views of the class scores, the confidences and the boxes, each by image and cell."""
        cells = self.side**2
        parts = np.split(flat, [cells * self.classes, cells * (self.classes + self.boxes)], 1)
        scores, confidences, boxes = (part.reshape(len(flat), cells, -1) for part in parts)
        return scores, confidences, boxes.reshape(len(flat), cells, self.boxes, 4)

    def _responsible(self, boxes: Array, wanted: Array) -> tuple[Indices, Array]:
        """Each cell's box with the best IoU, or if none overlaps the nearest; and its IoU."""
        unit = np.array([self.side, self.side, 1, 1], np.float32)
        boxes, wanted = np.divide(boxes, unit), np.divide(wanted[:, None], unit)
        if self.squared:
            boxes[..., 2:] **= 2
        overlaps, distances = Pair(boxes, wanted).similarity(), ((boxes - wanted) ** 2).sum(2)
        best = overlaps.max(1)
        return np.where(best > 0, overlaps.argmax(1), distances.argmin(1)), best
