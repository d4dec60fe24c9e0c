"""Turn the outputs of darknet's heads into boxes and scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.graph import Node
from ir_convert.passes.class_tree import confident_class, greedy_class
from ir_convert.passes.measure import length, pair, places


class Candidates(NamedTuple):
    """Every box that a head proposes, in the order (row, column, anchor)."""

    centres: Tensor
    """(images, count, [x, y]), relative to the network's input."""
    sizes: Tensor
    """(images, count, [width, height])."""
    objectness: Tensor
    """(images, count, 1)."""
    scores: Tensor
    """(images, count, classes): objectness times the class's value."""


def decode(
    head: Node, x: Tensor, image: Tensor, dialect: str | None, threshold: float | None
) -> Candidates:
    """The boxes in x, the output of `head` in a network whose input is `image`.

    darknet also drops a box whose objectness is not above the threshold. With a `threshold`, scores
    are zeroed in the few cases where that does not follow from the score.
    """
    if head.op == "GridDetection":
        return _decode_grid(head, x)
    attrs, gaussian = head.attrs, head.op == "GaussianYolo"
    anchors = np.reshape(attrs["anchors"], (-1, 2))[list(attrs.get("mask", [])) or slice(None)]
    n, channels, height, width = x.shape
    slots = x.transpose(0, 2, 3, 1).reshape(n, -1, len(anchors), channels // len(anchors))
    step = 2 if gaussian else 1  # an uncertainty follows each of x, y, w and h

    def listed(values: Tensor) -> Tensor:
        return values.reshape(values.shape[0], -1, values.shape[-1])

    grid = pair(x, length(x, 3), length(x, 2))
    cells = pair(x, places(x, 3).reshape(width, 1), places(x, 2).reshape(height, 1, 1))
    centres = (slots.slice(3, 0, 2 * step, step) + cells.reshape(-1, 1, 2)) / grid
    sizes = slots.slice(3, 2 * step, 4 * step, step)
    sizes = sizes * sizes * 4 if attrs.get("new_coords") else ops.exp(sizes)
    unit = grid if head.op == "Region" else pair(x, length(image, 3), length(image, 2))
    sizes = sizes * (x.constant(anchors) / unit)
    if attrs.get("point", "center") != "center":
        centres = centres + sizes * (0.5 if attrs["point"] == "left_top" else -0.5)

    rows = listed(slots)
    objectness = rows.slice(2, 4 * step, 4 * step + 1)
    values = rows.slice(2, 4 * step + 1) if attrs["classes"] else None
    if values is None:
        scores = objectness
    elif attrs.get("tree") and dialect == "pjreddie":
        scores = objectness * greedy_class(values, attrs["tree"], attrs["parents"])
    elif attrs.get("tree"):
        least = 0.25 if threshold is None else threshold
        scores = confident_class(values, attrs["parents"]) * (objectness > least)
    elif gaussian:
        uncertainty = ops.reduce(rows.slice(2, 1, 8, 2), kind="mean", axes=(2,))
        scores = objectness * (1 - uncertainty) * values
    elif attrs.get("new_coords") and threshold is not None:
        scores = objectness * (objectness > threshold) * values
    else:
        scores = objectness * values
    return Candidates(listed(centres), listed(sizes), objectness, scores)


def _decode_grid(head: Node, x: Tensor) -> Candidates:
    side, boxes, classes = (head.attrs[key] for key in ("side", "boxes", "classes"))
    n, cells = x.shape[0], side * side
    values = x.slice(1, 0, cells * classes).reshape(n, cells, 1, classes)
    objectness = x.slice(1, cells * classes, cells * (classes + boxes)).reshape(n, cells, boxes, 1)
    coordinates = x.slice(1, cells * (classes + boxes)).reshape(n, cells * boxes, 4)
    rows, columns = np.divmod(np.arange(cells).repeat(boxes), side)
    sizes = coordinates.slice(2, 2)
    return Candidates(
        (coordinates.slice(2, 0, 2) + np.stack([columns, rows], axis=1)) / side,
        sizes * sizes if head.attrs["squared"] else sizes,
        objectness.reshape(n, cells * boxes, 1),
        (objectness * values).reshape(n, cells * boxes, classes),
    )


def joined(parts: Sequence[Tensor]) -> Tensor:
    """The candidates of several heads, one after another."""
    return ops.concat(*parts, axis=1) if len(parts) > 1 else parts[0]
