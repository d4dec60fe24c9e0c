"""Ops that move values without changing them."""

from math import prod

import numpy as np

from ir_convert.draft import END, Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints, composite, core
from ir_convert.shapes import Free, Shape, axis_index, describe, is_free, reshaped, with_size


@core("Reshape")
def reshape(x: Tensor, *, shape: Ints) -> Shape:
    """The same values in another shape. 0 keeps that axis's size; one -1 takes the rest."""
    return reshaped(x.shape, shape)


@core("Transpose")
def transpose(x: Tensor, *, order: Ints) -> Shape:
    """The axes in another order."""
    require(sorted(order) == list(range(x.rank)), f"{list(order)} does not order {x.rank} axes")
    return tuple(x.shape[axis] for axis in order)


@core("Concat")
def concat(first: Tensor, *others: Tensor, axis: int = 1) -> Shape:
    """The inputs joined along one axis."""
    for other in others:
        require(
            other.rank == first.rank
            and with_size(other.shape, axis, 0) == with_size(first.shape, axis, 0),
            f"cannot join {describe(first.shape)} and {describe(other.shape)} along axis {axis}",
        )
    axis = axis_index(axis, first.shape)
    return with_size(first.shape, axis, sum((x.shape[axis] for x in others), first.shape[axis]))


@core("Slice")
def slice_(x: Tensor, *, axis: int, start: int = 0, stop: int = END, step: int = 1) -> Shape:
    """x[start:stop:step] along one axis, by Python's rules. The step is positive."""
    require(step > 0, f"a slice cannot have step {step}")
    size = x.shape[axis_index(axis, x.shape)]
    count = len(range(size)[start:stop:step])
    return with_size(x.shape, axis, Free(count) if is_free(size) else count)


@core("Pad")
def pad(x: Tensor, *, pads: Ints, value: float = 0.0) -> Shape:
    """x with `value` around it. `pads` gives the cells before every axis, then those after."""
    require(len(pads) == 2 * x.rank and min(pads, default=0) >= 0, f"cannot pad by {list(pads)}")
    margins = (sum(pads[axis :: x.rank]) for axis in range(x.rank))
    return tuple(n + extra if extra else n for n, extra in zip(x.shape, margins, strict=True))


@core("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Shape:
    """The entries of one axis that `indices` name (fractions dropped), as `numpy.take`."""
    axis = axis_index(axis, x.shape)
    return (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@core("Positions")
def positions(x: Tensor, *, axis: int) -> Shape:
    """0, 1, 2... for each entry of one axis of x."""
    return (x.shape[axis_index(axis, x.shape)],)


@positions.lowering
def _constant_positions(x: Tensor, *, axis: int) -> Tensor:
    return x.constant(np.arange(*x.fixed(x.shape[axis])))


def _like_shape(x: Tensor, like: Tensor) -> Shape:
    reshaped(x.shape, like.shape)
    return like.shape


@composite("ReshapeLike", _like_shape)
def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    """The values of x in the shape of `like`."""
    return x.reshape(*like.shape)


@composite("Flatten")
def flatten(x: Tensor, *, start: int = 1, end: int = -1) -> Tensor:
    """Axes `start` to `end`, inclusive, merged into one."""
    start, end = axis_index(start, x.shape), axis_index(end, x.shape)
    require(start <= end, f"cannot flatten from axis {start} back to axis {end}")
    return x.reshape(*x.shape[:start], prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


def _chunk_shape(x: Tensor, *, parts: int, index: int, axis: int) -> Shape:
    size = x.shape[axis_index(axis, x.shape)]
    require(0 <= index < parts, f"there is no part {index} among {parts}")
    require(size % parts == 0, f"{size} entries do not split into {parts} equal parts")
    return with_size(x.shape, axis, size // parts)


@composite("Chunk", _chunk_shape)
def chunk(x: Tensor, *, parts: int, index: int, axis: int = 1) -> Tensor:
    """One of `parts` equal slices of an axis."""
    axis = axis % x.rank
    size = x.shape[axis] // parts
    if not is_free(size):
        return x.slice(axis, index * size, (index + 1) * size)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    part = x.reshape(*before, parts, size, *after).slice(axis, index, index + 1)
    return part.reshape(*before, size, *after)


@composite("RepeatBatch")
def repeat_batch(value: Tensor, like: Tensor) -> Tensor:
    """`value` once for each entry on the first axis of `like`."""
    zeros = positions(like, axis=0) * 0
    return zeros.reshape(like.shape[0], *[1] * value.rank) + value


def image_shape(x: Tensor) -> tuple[int, int, int, int]:
    require(x.rank == 4, f"expected batch x channels x height x width, found {describe(x.shape)}")
    batch, channels, height, width = x.shape
    return batch, channels, height, width


def _blocks(size: int, block: int, what: str) -> int:
    require(block > 0 and size % block == 0, f"{what} {size} is not a multiple of {block}")
    return size // block


@composite("SpaceToDepth")
def space_to_depth(x: Tensor, *, block: int) -> Tensor:
    """Each block x block square moved into channels, ordered (row, column, channel)."""
    n, c, h, w = image_shape(x)
    h, w = _blocks(h, block, "height"), _blocks(w, block, "width")
    return (
        x.reshape(n, c, h, block, w, block)
        .transpose(0, 3, 5, 1, 2, 4)
        .reshape(n, c * block * block, h, w)
    )


@composite("DepthToSpace")
def depth_to_space(x: Tensor, *, block: int) -> Tensor:
    """The inverse of SpaceToDepth."""
    n, c, h, w = image_shape(x)
    c = _blocks(_blocks(c, block, "channel count"), block, "channel count")
    moved = x.reshape(n, block, block, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    return moved.reshape(n, c, h * block, w * block)


@composite("Reorg")
def reorg(x: Tensor, *, block: int) -> Tensor:
    """YOLOv2's shuffle: SpaceToDepth of the buffer read as fewer channels of a larger map."""
    n, c, h, w = image_shape(x)
    result = c * block * block, _blocks(h, block, "height"), _blocks(w, block, "width")
    spread = x.reshape(n, _blocks(c, block * block, "channel count"), h * block, w * block)
    return space_to_depth(spread, block=block).reshape(n, *result)


@composite("ChannelShuffle")
def channel_shuffle(x: Tensor, *, groups: int) -> Tensor:
    """Channels viewed as (groups, rest), and those two swapped."""
    n, c, h, w = image_shape(x)
    grouped = x.reshape(n, groups, _blocks(c, groups, "channel count"), h * w)
    return reshape_like(grouped.transpose(0, 2, 1, 3), x)
