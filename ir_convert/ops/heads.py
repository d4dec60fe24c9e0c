"""The layers that end a darknet network. Each also says which loss training applies to it."""

from itertools import accumulate, groupby
from math import prod
from typing import Literal

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Floats, Ints, composite, same_shape
from ir_convert.ops.activations import sigmoid
from ir_convert.ops.layout import concat, flatten, image_shape, reshape_like
from ir_convert.ops.reduction import softmax
from ir_convert.shapes import Shape


def _by_anchor(x: Tensor, anchors: int, classes: int, others: int) -> Tensor:
    """x as (batch, anchor, entry, cell)."""
    n, channels, height, width = image_shape(x)
    expected = anchors * (classes + others)
    require(anchors > 0 and classes >= 0, f"cannot have {anchors} anchors and {classes} classes")
    require(
        channels == expected,
        f"{anchors} anchors x ({classes} classes + {others}) need {expected} channels, and the "
        f"layer before gives {channels}: set its filters={expected}, or correct classes=",
    )
    return x.reshape(n, anchors, classes + others, height * width)


def _check_anchors(anchors: Floats, mask: Ints) -> None:
    count = len(anchors) // 2
    require(all(0 <= index < count for index in mask), f"mask {list(mask)} exceeds {count} anchors")


def _stretched(offsets: Tensor, scale_xy: float) -> Tensor:
    return offsets * scale_xy - (scale_xy - 1) / 2


def _softmax_runs(x: Tensor, sizes: Ints, axis: int) -> Tensor:
    """A softmax over each run of entries. Neighbouring runs of one length share a node."""
    require(min(sizes) > 0, "a softmax group cannot be empty")
    fault = f"the tree has {sum(sizes)} classes, and the layer has {x.shape[axis]}"
    require(sum(sizes) == x.shape[axis], fault)
    runs = [(size, len(list(same))) for size, same in groupby(sizes)]
    parts = []
    for (size, count), end in zip(runs, accumulate(map(prod, runs)), strict=True):
        part = x.slice(axis, end - size * count, end) if len(runs) > 1 else x
        if count == 1:
            parts.append(softmax(part, axis=axis))
        else:
            grouped = part.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :])
            parts.append(softmax(grouped, axis=axis + 1).reshape(*part.shape))
    return concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@composite("Classifier")
def classifier(
    x: Tensor,
    *,
    groups: int = 1,
    tree: Ints = (),
    parents: Ints = (),
    temperature: float = 1.0,
    loss: bool = True,
) -> Tensor:
    """Softmax of the flattened x / temperature, in equal `groups` or by a tree as in Region."""
    flat = flatten(x) / temperature
    size = flat.shape[1]
    require(groups > 0 and size % groups == 0, f"{size} values do not make {groups} equal groups")
    return _softmax_runs(flat, tree or (size // groups,) * groups, axis=1)


@composite("Cost", same_shape)
def cost(
    x: Tensor,
    *,
    kind: Literal["sse", "L1", "smooth", "masked", "seg", "wgan"] = "sse",
    scale: float = 1.0,
) -> Tensor:
    """x at inference. Training compares it with the truth."""
    return x


@composite("Yolo")
def yolo(
    x: Tensor,
    *,
    anchors: Floats,
    mask: Ints,
    classes: int,
    scale_xy: float = 1.0,
    new_coords: bool = False,
) -> Tensor:
    """YOLOv3's head. Channels are (anchor, [x, y, w, h, objectness, classes...]).

    All but w and h go through a sigmoid, unless `new_coords`. `anchors` holds width and height in
    input pixels for every head; `mask` picks this one's.
    """
    _check_anchors(anchors, mask)
    slots = _by_anchor(x, len(mask), classes, 5)
    offsets, sizes, scores = slots.slice(2, 0, 2), slots.slice(2, 2, 4), slots.slice(2, 4)
    if not new_coords:
        offsets, scores = sigmoid(offsets), sigmoid(scores)
    return reshape_like(concat(_stretched(offsets, scale_xy), sizes, scores, axis=2), x)


@composite("GaussianYolo")
def gaussian_yolo(
    x: Tensor,
    *,
    anchors: Floats,
    mask: Ints,
    classes: int,
    scale_xy: float = 1.0,
    point: Literal["center", "left_top", "right_bottom"] = "center",
) -> Tensor:
    """Yolo with an uncertainty after each of x, y, w and h. x and y locate the box's `point`."""
    _check_anchors(anchors, mask)
    slots = _by_anchor(x, len(mask), classes, 9)
    squashed, parts = sigmoid(slots), []
    for entry in (0, 2, 4, 6):
        value = (squashed if entry < 4 else slots).slice(2, entry, entry + 1)
        parts.append(_stretched(value, scale_xy) if entry < 4 else value)
        parts.append(squashed.slice(2, entry + 1, entry + 2))
    return reshape_like(concat(*parts, squashed.slice(2, 8), axis=2), x)


@composite("Region")
def region(
    x: Tensor,
    *,
    anchors: Floats,
    classes: int,
    class_scores: Literal["softmax", "sigmoid", "raw"] = "softmax",
    tree: Ints = (),
    parents: Ints = (),
) -> Tensor:
    """YOLOv2's head: laid out as Yolo, with anchors in grid cells.

    With a class hierarchy, `tree` gives the size of each run of siblings, which share a softmax,
    and `parents` each class's parent, or -1.
    """
    slots = _by_anchor(x, len(anchors) // 2, classes, 5)
    scores = slots.slice(2, 5)
    if class_scores == "softmax":
        scores = _softmax_runs(scores, tree or (classes,), axis=2)
    elif class_scores == "sigmoid":
        scores = sigmoid(scores)
    box = sigmoid(slots.slice(2, 0, 2)), slots.slice(2, 2, 4), sigmoid(slots.slice(2, 4, 5))
    return reshape_like(concat(*box, scores, axis=2), x)


@composite("GridDetection")
def grid_detection(
    x: Tensor,
    *,
    side: int,
    boxes: int,
    classes: int,
    class_softmax: bool = False,
    squared: bool = False,
) -> Tensor:
    """YOLOv1's head, flat: each cell's class values, then its confidences, then its boxes.

    `squared` says that decoding squares the widths and heights.
    """
    flat, cells = flatten(x), side * side
    expected = cells * (classes + 5 * boxes)
    require(
        min(side, boxes, classes) > 0 and flat.shape[1] == expected,
        f"{side}x{side} cells with {boxes} boxes and {classes} classes need {expected} values, and "
        f"the layer before gives {flat.shape[1]}",
    )
    if not class_softmax:
        return flat
    scores = _softmax_runs(flat.slice(1, 0, cells * classes), (classes,) * cells, axis=1)
    return concat(scores, flat.slice(1, cells * classes))


def _detour_shape(value: Tensor, path: Tensor | None = None) -> Shape:
    require(not path or path.shape == value.shape, "a detour's path must have its value's shape")
    return value.shape


@composite("Detour", _detour_shape)
def detour(value: Tensor, path: Tensor | None = None) -> Tensor:
    """`value`. In training its delta goes to `path` instead, or nowhere if there is none."""
    return value
