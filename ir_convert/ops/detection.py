"""The layers that end SSD and that propose Faster R-CNN's regions.

Every size is static until one last Compress, which keeps them within reach of most runtimes.
"""

from math import prod, sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Floats, Ints, composite
from ir_convert.ops.elementwise import exp, where
from ir_convert.ops.layout import concat, gather, image_shape, pad, positions
from ir_convert.ops.reduction import reduce
from ir_convert.ops.selection import compress, suppress, take_along, top_indices
from ir_convert.ops.spatial import LOWEST
from ir_convert.shapes import Free, Shape, check_size, describe

Coding = Literal["corner", "center_size", "corner_size"]

_EXACT_INDICES = 2**24  # float32 holds every whole number up to this
_DENSE_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}
_MOST_SQUARES = 17  # for one min size: 16 dense ones, and that of the max size


def cell_priors(
    min_sizes: Ints, max_sizes: Ints, ratios: Floats, dense: bool
) -> list[tuple[float, float, float, float]]:
    """The boxes of one PriorBox cell, as (shift x, shift y, width, height) in pixels."""
    check_size((len(min_sizes), _MOST_SQUARES + len(ratios)))
    boxes: list[tuple[float, float, float, float]] = []
    for index, size in enumerate(min_sizes):
        shifts, side = (_DENSE_SHIFTS.get(size, (0,)), size - 1) if dense else ((0,), size)
        boxes += [(dx, dy, side, side) for dy in shifts for dx in shifts]
        if max_sizes:
            boxes.append((0, 0, sqrt(size * max_sizes[index]), sqrt(size * max_sizes[index])))
        boxes += [(0, 0, size * sqrt(ratio), size / sqrt(ratio)) for ratio in ratios]
    return boxes


def _grid(height: int, width: int) -> NDArray[np.float64]:
    """(x, y) of every cell, row by row, as (cells, 1, 2)."""
    return np.indices((height, width), np.float64)[::-1].reshape(2, -1).T[:, None]


def _priors_shape(x: Tensor, image: Tensor, **attrs: Any) -> Shape:
    small, large, ratios = attrs["min_sizes"], attrs["max_sizes"], attrs["ratios"]
    require(small and len(large) in (0, len(small)), "give min_size, and as many max_size or none")
    require(all(value > 0 for value in (*small, *large, *ratios)), "sizes must be positive")
    require(len(attrs["variances"]) in (1, 4), "give one variance or four")
    for name in ("image_size", "steps"):
        pair = attrs[name]
        require(not pair or (len(pair) == 2 and min(pair) > 0), f"{name} cannot be {list(pair)}")
    image_shape(image)
    count = len(cell_priors(small, large, ratios, attrs["dense"]))
    return 1, 2, prod(image_shape(x)[2:]) * count * 4


@composite("PriorBox", _priors_shape)
def prior_box(
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: Ints,
    max_sizes: Ints = (),
    ratios: Floats = (),
    variances: Floats = (0.1,),
    clip: bool = False,
    image_size: Ints = (),
    steps: Floats = (),
    offset: float = 0.5,
    dense: bool = False,
) -> Tensor:
    """SSD's default boxes for each cell of x: (1, [corners, variances], 4 * boxes).

    Each min size gives its square, the square of its geometric mean with the max size, and a box
    for each of `ratios`. `image_size` and `steps`, as (height, width), default to the image's size
    and to its ratio to the map's. `dense` repeats the squares of 32 and 64, as FaceBoxes does.
    """
    sizes = x.fixed(*x.shape[2:])
    extent = np.array(image_size or x.fixed(*image.shape[2:]))[::-1]
    step = np.array(steps)[::-1] if steps else extent / sizes[::-1]
    boxes = np.array(cell_priors(min_sizes, max_sizes, ratios, dense))
    centres, half = (_grid(*sizes) + offset) * step + boxes[:, :2], boxes[:, 2:] / 2
    corners = np.concatenate([(centres - half) / extent, (centres + half) / extent], axis=2)
    corners = corners.clip(0, 1) if clip else corners
    return x.constant(np.stack(np.broadcast_arrays(corners, variances)).reshape(1, 2, -1))


def _halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.slice(-1, 0, 2), boxes.slice(-1, 2)


def _from_centres(deltas: Tensor, centres: Tensor, sizes: Tensor) -> Tensor:
    shifts, growth = _halves(deltas)
    centres, half = shifts * sizes + centres, exp(growth) * (sizes * 0.5)
    return concat(centres - half, centres + half, axis=-1)


def _decode(deltas: Tensor, priors: Tensor, coding: Coding) -> Tensor:
    if coding == "corner":
        return deltas + priors
    low, high = _halves(priors)
    sizes = high - low
    if coding == "corner_size":
        return deltas * concat(sizes, sizes, axis=-1) + priors
    return _from_centres(deltas, (low + high) * 0.5, sizes)


def _boxes_at(boxes: Tensor, indices: Tensor) -> Tensor:
    """For each image, the boxes (images, count, 4) that its row of `indices` names."""
    return take_along(boxes, indices.reshape(*indices.shape, 1) + np.zeros(4), axis=1)


def _at_most(limit: int, count: int) -> int:
    return min(limit, count) if limit > 0 else count


def _detections_shape(deltas: Tensor, scores: Tensor, priors: Tensor, **attrs: Any) -> Shape:
    classes = attrs["classes"]
    labels = classes - (0 <= attrs["background"] < classes)
    require(labels > 0, "there is no class but the background")
    require(
        priors.rank >= 3 and priors.shape[1] == 2 and prod(priors.shape[2:]) % 4 == 0,
        f"priors must be 1 x 2 x (4 * count), not {describe(priors.shape)}",
    )
    count = prod(priors.shape[2:]) // 4
    boxes = count * (1 if attrs["shared_boxes"] else classes)
    for what, x, expected in ("box", deltas, boxes * 4), ("score", scores, count * classes):
        require(
            x.rank >= 2 and x.shape[0] == deltas.shape[0] and prod(x.shape[1:]) == expected,
            f"{count} priors and {classes} classes need {expected} {what} values for each image, "
            f"and the layer is given {describe(x.shape)}",
        )
    candidates = labels * _at_most(attrs["top_k"], count)
    require(max(boxes, candidates) <= _EXACT_INDICES, "there are too many boxes to number")
    return 1, 1, Free(deltas.shape[0] * (_at_most(attrs["keep_top_k"], candidates) + 1)), 7


@composite("DetectionOutput", _detections_shape)
def detection_output(
    deltas: Tensor,
    scores: Tensor,
    priors: Tensor,
    *,
    classes: int,
    background: int = 0,
    coding: Coding = "center_size",
    shared_boxes: bool = True,
    use_variances: bool = True,
    threshold: float = LOWEST,
    top_k: int = -1,
    overlap: float = 0.3,
    eta: float = 1.0,
    keep_top_k: int = -1,
    clip: bool = False,
) -> Tensor:
    """SSD's detections: (1, 1, rows, [image, label, score, x1, y1, x2, y2]).

    Each class's `top_k` scores above `threshold` go through Suppress, their boxes held to the
    image first if `clip`. Each image keeps its best `keep_top_k`, ordered by label and then by
    falling score. If nothing at all is found, each image has one row: its index, then -1s.
    """
    n, (count,) = deltas.shape[0], deltas.fixed(prod(priors.shape[2:]) // 4)
    priors = (priors.slice(0, 0, 1) if priors.shape[0] > 1 else priors).reshape(2, count, 1, 4)
    deltas = deltas.reshape(n, count, 1 if shared_boxes else classes, 4)
    deltas = deltas * priors.slice(0, 1) if use_variances else deltas
    boxes = _decode(deltas, priors.slice(0, 0, 1), coding)
    boxes = boxes.reshape(n, count * boxes.shape[2], 4)

    labels = np.array([label for label in range(classes) if label != background])
    scores = scores.reshape(n, count, classes).transpose(0, 2, 1)
    if len(labels) < classes:
        scores = gather(scores, scores.constant(labels), axis=1)
    each = _at_most(top_k, count)
    total = len(labels) * each
    best = top_indices(scores, count=each)
    scores = take_along(scores, best).reshape(n, total)
    best = best if shared_boxes else best * classes + labels[:, None]
    boxes = _boxes_at(boxes, best.reshape(n, total))
    boxes = proper = boxes.maximum(0).minimum(1) if clip else boxes
    if coding != "center_size":  # a box turned inside out overlaps nothing
        low, high = _halves(boxes)
        proper = concat(low, high.maximum(low), axis=-1)
    kept = suppress(
        proper.reshape(n * len(labels), each, 4),
        scores.reshape(n * len(labels), 1, each),
        overlap=overlap,
        threshold=threshold,
        eta=eta,
    ).reshape(n, total)

    # Candidates already lie by label and falling score, so sorting the chosen indices orders them.
    limit = _at_most(keep_top_k, total)
    chosen = top_indices(where(kept, scores, scores.constant(LOWEST)), count=limit)
    chosen = take_along(chosen, top_indices(-chosen, count=limit))
    columns = gather(scores.constant(labels.repeat(each)), chosen), take_along(scores, chosen)
    rows = concat(*(x.reshape(n, limit, 1) for x in columns), _boxes_at(boxes, chosen), axis=2)
    return _listed(rows, take_along(kept, chosen))


def _listed(rows: Tensor, kept: Tensor) -> Tensor:
    """The kept rows of all images, each after its image's index; or else the placeholder rows."""
    n, limit = kept.shape
    image = positions(kept, axis=0).reshape(n, 1, 1)
    rows = pad(rows, pads=(0, 0, 0, 0, 1, 0), value=-1)
    rows = concat(image + np.zeros((limit + 1, 1)), rows, axis=2)
    nothing = 1 - reduce(kept, kind="max", axes=(0, 1))
    kept = concat(kept, kept.slice(1, 0, 1) * 0 + nothing)
    found = compress(rows.reshape(-1, 7), kept.reshape(-1))
    return found.reshape(1, 1, -1, 7)


def _anchors(base_size: int, ratios: Floats, scales: Floats) -> NDArray[np.float64]:
    """(width, height) of one cell's anchors: each ratio in whole pixels, at each scale."""
    widths = np.round(np.sqrt(base_size**2 / np.array(ratios)))
    sizes = np.stack([widths, np.round(widths * ratios)], axis=1)
    return np.array([size * scale for size in sizes for scale in scales])


def _proposals_shape(scores: Tensor, deltas: Tensor, image: Tensor, **attrs: Any) -> Shape:
    n, _, height, width = image_shape(scores)
    require(n == 1, f"proposals are made for one image at a time, and the batch is {n}")
    anchors = len(attrs["ratios"]) * len(attrs["scales"])
    require(anchors and min(*attrs["ratios"], *attrs["scales"]) > 0, "anchors must have a size")
    for what, x, each in ("scores", scores, 2), ("box deltas", deltas, 4):
        expected = (1, each * anchors, height, width)
        fault = f"{anchors} anchors need {what} of {describe(expected)}, not {describe(x.shape)}"
        require(x.shape == expected, fault)
    require(
        image.shape[:1] == (1,) and prod(image.shape) >= 3,
        f"the third input must be one row of height, width and scale, not {describe(image.shape)}",
    )
    count = anchors * height * width
    require(count <= _EXACT_INDICES, "there are too many anchors to number")
    rows = _at_most(attrs["keep_top_k"], _at_most(attrs["top_k"], count))
    return Free(rows), 5 + attrs["with_scores"]


@composite("Proposal", _proposals_shape)
def proposal(
    scores: Tensor,
    deltas: Tensor,
    image: Tensor,
    *,
    stride: int = 16,
    base_size: int = 16,
    ratios: Floats = (0.5, 1.0, 2.0),
    scales: Floats = (8.0, 16.0, 32.0),
    min_size: int = 16,
    top_k: int = 6000,
    overlap: float = 0.7,
    keep_top_k: int = 300,
    with_scores: bool = False,
) -> Tensor:
    """Faster R-CNN's regions for one image, best first: rows of (0, x1, y1, x2, y2[, score]).

    `image` holds the height, width and scale. Boxes are clipped to it, and those with a side under
    min_size * scale go. The best `top_k` go through Suppress, and `keep_top_k` remain. Corners
    are inclusive: a side is x2 - x1 + 1.
    """
    sizes, (_, _, height, width) = _anchors(base_size, ratios, scales), scores.fixed(*scores.shape)
    centres, sizes = np.broadcast_arrays(_grid(height, width) * stride + base_size / 2, sizes)
    count = sizes.size // 2
    boxes = _from_centres(
        deltas.transpose(0, 2, 3, 1).reshape(count, 4),
        *(deltas.constant(values.reshape(count, 2)) for values in (centres, sizes)),
    )
    image = image.reshape(-1)
    boxes = boxes.minimum(gather(image, image.constant([1, 0, 1, 0])) - 1).maximum(0)
    low, high = _halves(boxes)
    small = reduce(image.slice(0, 2, 3) * min_size > high - low + 1, kind="max", axes=(1,))
    scores = scores.slice(1, scores.shape[1] // 2).transpose(0, 2, 3, 1).reshape(count)
    scores = where(small.reshape(count), scores.constant(LOWEST), scores)

    count = _at_most(top_k, count)
    best = top_indices(scores, count=count)
    boxes, scores = gather(boxes, best), gather(scores, best)
    kept = suppress(
        (boxes + np.array([0, 0, 1, 1])).reshape(1, count, 4),
        scores.reshape(1, 1, count),
        overlap=overlap,
        threshold=LOWEST,
    ).reshape(count)
    first = top_indices(kept * np.arange(count, 0, -1), count=_at_most(keep_top_k, count))
    rows = concat(boxes, scores.reshape(count, 1)) if with_scores else boxes
    return compress(pad(gather(rows, first), pads=(0, 1, 0, 0)), gather(kept, first))
