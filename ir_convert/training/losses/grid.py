"""What the detection losses share: true boxes, and a head's grid of slots.

A slot is one anchor in one cell. Work on every slot stays on the device. The few slots that are
assigned a truth come to the host, as rows of (x, y, w, h, objectness, classes...).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.errors import ModelError, require
from ir_convert.graph import Array
from ir_convert.shapes import describe
from ir_convert.training.learner import Device, DeviceArray
from ir_convert.training.losses.base import truth_array

Indices = NDArray[np.intp]


def sigmoid(x: DeviceArray, xp: Any = np) -> DeviceArray:
    return 1 / (1 + xp.exp(-x))


def focal_weight(p: Array) -> Array:
    """What AlexeyAB's focal loss multiplies a slot's class deltas by, given its true class's p."""
    p = p + 1e-15
    weight: Array = -0.5 * (1 - p) * (2 * p * np.log(p) + p - 1)
    return weight


class Truths:
    """A mini-batch's true boxes, checked, in darknet's order."""

    def __init__(self, truth: Any, images: int, classes: int) -> None:
        rows = _padded(truth) if isinstance(truth, list | tuple) else truth_array(truth)
        if rows.ndim == 2 and rows.shape[1] % 5 == 0:
            rows = rows.reshape(len(rows), rows.shape[1] // 5, 5)
        require(
            rows.ndim == 3 and rows.shape[::2] == (images, 5),
            f"the truth is {describe(rows.shape)}: expected {images} x boxes x (x, y, w, h, class)",
        )
        listed = np.logical_and.accumulate(rows[..., 0] != 0, axis=1)
        self.image, self.row = np.nonzero(listed)
        rows = rows[listed].astype(np.float32)
        self.boxes, labels = rows[:, :4], rows[:, 4]
        faults = {
            "has its centre outside 0 to 1": ((rows[:, :2] < 0) | (rows[:, :2] > 1)).any(1),
            "has no area": (rows[:, 2:4] <= 0).any(1),
            f"is of none of the {classes} classes": ~np.isin(labels, np.arange(classes)),
        }
        for what, bad in faults.items():
            for at in np.flatnonzero(bad)[:1]:
                values = ", ".join(f"{value:g}" for value in rows[at])
                raise ModelError(f"box {self.row[at]} of image {self.image[at]} ({values}) {what}")
        self.labels = labels.astype(np.intp)

    def cells(self, height: int, width: int) -> Indices:
        """The cell of such a grid in which each centre lies."""
        size = np.array([width, height], np.float32)
        column, row = np.minimum(self.boxes[:, :2] * size, size - 1).astype(np.intp).T
        cells: Indices = row * width + column
        return cells


def _padded(images: Any) -> NDArray[Any]:
    """A list with each image's boxes, as one array."""
    arrays = [truth_array(boxes) for boxes in images]
    rows = np.zeros((len(arrays), max((boxes.size for boxes in arrays), default=0)), np.float32)
    for row, boxes in zip(rows, arrays, strict=True):
        fits = boxes.size % 5 == 0 and (boxes.ndim < 2 or boxes.shape[1:] == (5,))
        require(fits, f"an image's truth is {describe(boxes.shape)}, not rows of five")
        row[: boxes.size] = boxes.ravel()
    return rows


class Grid:
    """A head's input as (image, anchor, entry, cell), and a delta of zeros like it."""

    def __init__(self, x: DeviceArray, anchors: int, device: Device) -> None:
        images, _, height, width = x.shape
        self.device, self.xp, self.shape = device, device.xp, (height, width)
        self.values = x.reshape(images, anchors, -1, height * width)
        self.delta = self.xp.zeros_like(self.values)
        self.size: Array = np.array([width, height], np.float32)
        self.corners: Array = np.indices((height, width), np.float32)[::-1].reshape(2, -1)
        """The column and the row of each cell."""

    def best_overlaps(
        self, offsets: DeviceArray, sizes: DeviceArray, truths: Truths
    ) -> DeviceArray:
        """Each slot's best IoU with a truth of its image. The entries given are x and y."""
        xp, put = self.xp, self.device.put
        centres = (put(self.corners) + offsets) / put(self.size[:, None])
        low, high = (centres - sizes / 2)[:, None], (centres + sizes / 2)[:, None]
        area = (sizes[:, :, 0] * sizes[:, :, 1])[:, None]
        # Padding has no area, so it overlaps nothing.
        boxes = np.zeros((len(area), truths.row.max(initial=-1) + 1, 1, 4, 1), np.float32)
        boxes[truths.image, truths.row, 0, :, 0] = truths.boxes
        table = put(boxes)
        true_centres, true_sizes = table[..., :2, :], table[..., 2:, :]
        true_low, true_high = true_centres - true_sizes / 2, true_centres + true_sizes / 2
        true_area = true_sizes[..., 0, :] * true_sizes[..., 1, :]
        best = xp.zeros_like(area[:, 0])
        count = max(self.device.block // int(np.prod(best.shape)), 1)
        for start in range(0, boxes.shape[1], count):
            some = slice(start, start + count)
            sides = xp.minimum(high, true_high[:, some]) - xp.maximum(low, true_low[:, some])
            sides = sides.clip(min=0)
            shared = sides[..., 0, :] * sides[..., 1, :]
            union = (area + true_area[:, some] - shared).clip(min=1e-30)
            best = xp.fmax(best, xp.amax(shared / union, 1))
        return best


class Assignments:
    """Truths given to slots, in darknet's order. Several may fall to one slot."""

    def __init__(self, grid: Grid, truths: Truths, truth: Indices, anchor: Indices) -> None:
        self.boxes, self.labels = truths.boxes[truth], truths.labels[truth]
        self._grid, cell = grid, truths.cells(*grid.shape)[truth]
        self.corners = grid.corners.T[cell]
        extent = (*grid.values.shape[:2], grid.values.shape[3])
        flat = np.ravel_multi_index((truths.image[truth], anchor, cell), extent)
        slots, self.slot = np.unique(flat, return_inverse=True)
        images, anchors, cells = map(grid.device.put, np.unravel_index(slots, extent))
        self._index = images, anchors, slice(None), cells

    def read(self, dense: DeviceArray) -> Array:
        """A row for each assigned slot."""
        return self._grid.device.get(dense[self._index])

    def write(self, dense: DeviceArray, rows: Array) -> None:
        dense[self._index] = self._grid.device.put(rows)

    def rounds(self) -> Iterator[tuple[Indices, Indices]]:
        """Assignments with their slots: every slot's first, then every slot's second, and so on."""
        order = np.argsort(self.slot, kind="stable")
        counts = np.bincount(self.slot)
        starts = np.cumsum(counts) - counts
        for turn in range(counts.max(initial=0)):
            slots = np.flatnonzero(counts > turn)
            yield order[starts[slots] + turn], slots

    def predicted(self, offsets: Array, sizes: Array) -> Array:
        """The boxes that these offsets within each assignment's cell, and sizes, stand for."""
        return np.concatenate([(self.corners + offsets) / self._grid.size, sizes], 1)

    @property
    def true_offsets(self) -> Array:
        offsets: Array = self.boxes[:, :2] * self._grid.size - self.corners
        return offsets

    @property
    def smallness(self) -> Array:
        """darknet's extra weight on the errors of small boxes."""
        return np.asarray(2 - self.boxes[:, 2:3] * self.boxes[:, 3:])
