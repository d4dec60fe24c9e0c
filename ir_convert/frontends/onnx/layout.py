"""ONNX's ops that move values."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil, prod
from typing import Any, Literal

import numpy as np

from ir_convert import ops
from ir_convert.draft import END, Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.onnx.reader import (
    Known,
    Reader,
    Size,
    Value,
    is_known,
    peek,
    reads,
    sizes_of,
)
from ir_convert.opdef import Ints
from ir_convert.ops.layout import image_shape
from ir_convert.shapes import Shape, axis_index, describe, is_free, with_size

Operand = Value | Ints | None
"""What is an attribute in old opsets, and an input in new ones."""


@reads("Reshape")
def reshape(reader: Reader, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    items = reader.items(shape, "shape")
    if isinstance(x, np.ndarray):
        reader.reserve(*x.shape)
        sizes = reader.numbers(items, "shape")
        return x.reshape([n or (0 if allowzero else x.shape[i]) for i, n in enumerate(sizes)])
    require(not allowzero or 0 not in items, "its result would be empty")
    if len(items) > 2 and isinstance(items[0], Size) and items == sizes_of(items[0].tensor):
        return ops.reshape_like(x, items[0].tensor)
    target = [0 if _is_copy(reader, x, i, n) else reader.number(n) for i, n in enumerate(items)]
    if -1 not in target and (free := [i for i, size in enumerate(target) if is_free(size)]):
        target[free[0]] = -1
    y = ops.reshape(x, shape=tuple(target))
    if x in reader.repeats and (repeated := _each_repeated(reader, x, y.shape)):
        return repeated
    # A number in the target may be a height or width that the exporter made a constant.
    if not reader.is_ours and prod(x.shape[2:]) > 1 and max(target, default=0) > 1:
        reader.bake()
    flattens = x.rank >= 2 and y.shape == (x.shape[0], prod(x.shape[1:]))
    if not flattens or is_free(y.shape[1]):
        return y
    if target[0]:  # at another size, the rows would no longer be the batch
        if reader.is_ours:
            return y
        reader.bake()
    return x if x.rank == 2 else ops.flatten(x)


def _each_repeated(reader: Reader, x: Tensor, shape: Shape) -> Tensor | None:
    """Exporters say `repeat` as a new axis, stretched and then merged into the one before it."""
    source, new = reader.repeats[x]
    size, count = x.shape[new - 1], x.shape[new]
    if new < 2 or is_free(size, count) or shape != with_size(source.shape, new - 1, size * count):
        return None
    return take(reader, source, new - 1, np.arange(*reader.bake(size)).repeat(count))


def _is_copy(reader: Reader, x: Tensor, axis: int, item: Any) -> bool:
    """Whether an entry of a target shape stands for the size that x has on the same axis."""
    if axis >= x.rank:
        return False
    if item == Size(x, axis):
        return True
    size, wanted = x.shape[axis], peek(item)
    if is_free(wanted):
        return wanted is size or (reader.has_one_symbol and is_free(size) and wanted == size)
    return bool(reader.assumes_batch and axis == 0 and is_free(size) and wanted == size)


@reads("Flatten")
def flatten(reader: Reader, x: Value, *, axis: int = 1) -> Value:
    rank = len(x.shape)
    axis = axis if axis == rank else axis_index(axis, x.shape)
    if isinstance(x, np.ndarray):
        reader.reserve(*x.shape)
        return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))
    if axis in (0, rank):
        return ops.reshape(x, shape=(-1, 1) if axis else (1, -1))
    x = ops.flatten(x, start=axis) if axis < rank - 1 else x
    return ops.flatten(x, start=0, end=axis - 1) if axis > 1 else x


@reads("Squeeze")
def squeeze(reader: Reader, x: Value, axes: Operand = None) -> Value:
    if axes is None:
        shape = reader.numbers(sizes_of(x), "input")
        dropped = {axis for axis, size in enumerate(shape) if size == 1}
    else:
        dropped = {axis_index(axis, x.shape) for axis in reader.numbers(axes, "axes")}
    sizes = reader.draft.fixed(*(x.shape[axis] for axis in dropped))
    require(set(sizes) <= {1}, f"cannot drop axes {sorted(dropped)} of {describe(x.shape)}")
    if isinstance(x, np.ndarray):
        return x.squeeze(tuple(dropped))
    y = reader.rearranged(x, [axis for axis in range(x.rank) if axis not in dropped])
    if x in reader.selections and x.shape[0] == y.rank == 1:
        reader.selections[y] = reader.selections[x]
    return y


@reads("Unsqueeze")
def unsqueeze(reader: Reader, x: Value, axes: Value | Ints) -> Value:
    new = reader.numbers(axes, "axes")
    if isinstance(x, np.ndarray):
        return np.expand_dims(x, new)
    rank, old = x.rank + len(new), iter(range(x.rank))
    added = {axis_index(axis, (1,) * rank) for axis in new}
    require(len(added) == len(new), f"axes {list(new)} repeat")
    y = reader.rearranged(x, [None if axis in added else next(old) for axis in range(rank)])
    if len(added) == 1:
        reader.repeats[y] = x, min(added)
    return y


@reads("Transpose")
def transpose(_: Reader, x: Value, *, perm: Ints | None = None) -> Value:
    return x.transpose(*(range(len(x.shape))[::-1] if perm is None else perm))


@reads("Concat")
def concat(reader: Reader, *parts: Value, axis: int) -> Value:
    if is_known(*parts):
        reader.reserve(sum(prod(part.shape) for part in parts))
        return np.concatenate([np.asarray(part) for part in parts], axis)
    first, *others = (reader.tensor(part) for part in parts if 0 not in part.shape)
    return ops.concat(first, *others, axis=axis_index(axis, first.shape)) if others else first


def _sliced(reader: Reader, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    axis = axis_index(axis, x.shape)
    require(step, "a slice cannot have step 0")
    if step < 0:  # unlike Python, ONNX starts at the first entry if `start` lies before it
        start = max(start, -x.shape[axis])
    if isinstance(x, np.ndarray):
        return x[(slice(None),) * axis + (slice(start, stop, step),)]
    if step < 0:
        return take(reader, x, axis, np.arange(*reader.bake(x.shape[axis]))[start:stop:step])
    stop = END if stop >= 2**31 - 1 else stop
    return x if (start, stop, step) == (0, END, 1) else x.slice(axis, start, stop, step)


@reads("Slice")
def take_slice(
    reader: Reader,
    x: Value,
    starts: Value | Ints,
    ends: Value | Ints,
    axes: Operand = None,
    steps: Value | None = None,
) -> Value:
    begins, stops = reader.numbers(starts, "starts"), reader.items(ends, "ends")
    along = range(len(begins)) if axes is None else reader.numbers(axes, "axes")
    strides = [1] * len(begins) if steps is None else reader.numbers(steps, "steps")
    y = x
    for axis, start, stop, step in zip(along, begins, stops, strides, strict=True):
        to_end = isinstance(stop, Size) and stop == sizes_of(x)[axis]
        end = END if to_end else reader.numbers([stop], "end")[0]
        y = _sliced(reader, y, axis, start, end, step)
    return y


@reads("Split")
def split(
    reader: Reader, x: Value, split: Operand = None, *, axis: int = 0, num_outputs: int = 0
) -> Sequence[Value]:
    axis, parts = axis_index(axis, x.shape), reader.output_count
    require(num_outputs in (0, parts), f"it has {parts} outputs, not {num_outputs}")
    size = x.shape[axis]
    if split is not None:
        lengths = reader.numbers(split, "split")
    elif isinstance(x, Tensor) and size % parts == 0:
        return [ops.chunk(x, parts=parts, index=index, axis=axis) for index in range(parts)]
    else:
        most = ceil(reader.fixed_size(x, axis) / parts)
        lengths = (*[most] * (parts - 1), size - most * (parts - 1))
    reader.draft.fixed(size)
    fits = len(lengths) == parts and min(lengths) >= 0 and sum(lengths) == size
    require(fits, f"cannot split {size} entries into {list(lengths)}")
    if isinstance(x, Tensor) and axis != 1:  # slices would quietly drop part of a larger map
        reader.bake()
    ends = accumulate(lengths)
    return [_sliced(reader, x, axis, end - n, end) for n, end in zip(lengths, ends, strict=True)]


def take(reader: Reader, x: Tensor, axis: int, indices: Known) -> Tensor:
    reader.reserve(*indices.shape)
    return ops.gather(x, reader.tensor(indices), axis=axis)


def _from_front(reader: Reader, indices: Known, x: Value, axis: int) -> Known:
    """The indices, checked, with each negative one counted from the front instead."""
    indices, size = reader.plain(indices), x.shape[axis]
    fault = f"an index lies outside an axis of {size} entries"
    require(is_free(size) or np.all((-size <= indices) & (indices < size)), fault)
    if indices.min(initial=0) >= 0:
        return indices
    return np.asarray(indices % reader.fixed_size(x, axis))


@reads("Gather")
def gather(reader: Reader, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_index(axis, x.shape)
    if isinstance(indices, Tensor):
        mask = reader.selections.get(indices)
        if mask and axis == 0 and indices.rank == 1 and mask.shape == x.shape[:1]:
            return ops.compress(reader.tensor(x), mask)
        return ops.gather(reader.tensor(x), indices, axis=axis)
    indices = _from_front(reader, indices, x, axis)
    if isinstance(x, Tensor):
        return take(reader, x, axis, indices)
    reader.reserve(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return np.asarray(x.take(indices, axis), x.dtype)


@reads("GatherElements")
def gather_elements(reader: Reader, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis, source = axis_index(axis, x.shape), reader.tensor(x)
    if isinstance(indices, np.ndarray):
        indices = _from_front(reader, indices, x, axis)
    for other, (size, wanted) in enumerate(zip(source.shape, indices.shape, strict=True)):
        if other != axis and wanted < size:
            source = source.slice(other, 0, *reader.bake(wanted))
    return ops.take_along(source, reader.tensor(indices), axis=axis)


@reads("Pad")
def pad(
    reader: Reader,
    x: Value,
    pads: Value | Ints,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    y, cells = reader.tensor(x), reader.numbers(pads, "pads")
    along = range(y.rank) if axes is None else reader.numbers(axes, "axes")
    require(len(cells) == 2 * len(along), f"cannot pad {len(along)} axes by {list(cells)}")
    margins = [0] * (2 * y.rank)
    for index, axis in enumerate(axis_index(axis, y.shape) for axis in along):
        before, after = cells[index :: len(along)]
        if min(before, after) < 0:
            y = y.slice(axis, max(-before, 0), after if after < 0 else END)
        margins[axis :: y.rank] = max(before, 0), max(after, 0)
    if mode == "constant":
        fill = value if value is None or isinstance(value, float) else reader.scalar(value, "value")
        return ops.pad(y, pads=tuple(margins), value=fill or 0) if any(margins) else y
    require(mode in ("reflect", "edge", "wrap"), f"its mode cannot be {mode!r}")
    for axis in range(y.rank):
        if any(margin := margins[axis :: y.rank]):
            reader.reserve(y.shape[axis] + sum(margin))
            y = take(reader, y, axis, np.pad(np.arange(*reader.bake(y.shape[axis])), margin, mode))
    return y


@reads("SpaceToDepth", "DepthToSpace")
def move_blocks(reader: Reader, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    y, block = reader.tensor(x), blocksize
    if mode not in ("DCR", "CRD") or block < 1:
        raise ModelError(f"it cannot have mode {mode!r} and blocksize {block}")
    if reader.op == "SpaceToDepth":
        groups, y = image_shape(y)[1], ops.space_to_depth(y, block=block)
        return y if mode == "DCR" or groups == 1 else ops.channel_shuffle(y, groups=block * block)
    if mode == "CRD" and (groups := image_shape(y)[1] // block**2) > 1:
        y = ops.channel_shuffle(y, groups=groups)
    return ops.depth_to_space(y, block=block)
