"""Ops that choose values by looking at them. Indices are whole float32 numbers."""

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints, core
from ir_convert.ops.layout import image_shape
from ir_convert.shapes import Free, Shape, axis_index, describe, with_size


@core("TopIndices")
def top_indices(x: Tensor, *, count: int, axis: int = -1) -> Shape:
    """Where the `count` largest values lie along an axis: largest first, ties by lowest index."""
    size = x.shape[axis_index(axis, x.shape)]
    require(0 < count <= size, f"cannot take the top {count} of {size} values")
    return with_size(x.shape, axis, count)


@core("TakeAlong")
def take_along(x: Tensor, indices: Tensor, *, axis: int = -1) -> Shape:
    """`numpy.take_along_axis`, without broadcasting: the shapes agree on every other axis."""
    require(
        x.rank == indices.rank and with_size(x.shape, axis, 0) == with_size(indices.shape, axis, 0),
        f"indices of shape {describe(indices.shape)} do not fit {describe(x.shape)}",
    )
    return indices.shape


@core("Compress")
def compress(x: Tensor, mask: Tensor) -> Shape:
    """The entries of the first axis whose mask is not 0."""
    fault = f"a mask of shape {describe(mask.shape)} does not fit {describe(x.shape)}"
    require(x.rank and mask.shape == x.shape[:1], fault)
    return (Free(x.shape[0]), *x.shape[1:])


@core("Suppress")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    *,
    overlap: float,
    threshold: float,
    distance_power: float = 0.0,
    eta: float = 1.0,
) -> Shape:
    """Greedy non-maximum suppression, for each image and class: 1 for a box kept, else 0.

    Boxes are (images, count, [x1, y1, x2, y2]), with x1 <= x2 and y1 <= y2. Scores are (images,
    classes, count). Those above `threshold` are taken best first, and one is dropped if its IoU
    with a box already kept exceeds `overlap`. A `distance_power` p takes (d^2 / c^2)^p off the IoU,
    d being the distance of the centres and c the diagonal of the enclosing box. While `overlap`
    exceeds 0.5, each box kept multiplies it by `eta`.
    """
    require(
        scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes of shape {describe(boxes.shape)} do not fit scores of {describe(scores.shape)}",
    )
    return scores.shape


@core("RoiPool")
def roi_pool(x: Tensor, rois: Tensor, *, size: Ints, scale: float = 1.0) -> Shape:
    """Fast R-CNN's max pooling of regions, given as rows of (image, x1, y1, x2, y2)."""
    require(rois.shape[1:] == (5,), f"regions must be rows of 5, not {describe(rois.shape)}")
    require(len(size) == 2, f"cannot pool to {list(size)}")
    return (rois.shape[0], image_shape(x)[1], *size)
