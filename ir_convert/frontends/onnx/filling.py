"""ONNX's ops that make values from shapes, or repeat values to fill a shape."""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.onnx.layout import take
from ir_convert.frontends.onnx.reader import (
    Known,
    Reader,
    Size,
    Value,
    known,
    peek,
    reads,
    sizes_of,
)
from ir_convert.shapes import Shape, broadcast, describe, is_free, with_size


@reads("Constant")
def constant(_: Reader, **attrs: Any) -> Value:
    require(len(attrs) == 1, "it must have exactly one value")
    ((name, value),) = attrs.items()
    require(name.startswith(("value_float", "value_int")) or name == "value", f"it has a {name}")
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


@reads("Shape")
def shape_of(_: Reader, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return known(sizes_of(x)[start:end])


@reads("Size")
def size_of(reader: Reader, x: Value) -> Value:
    return known([prod(map(reader.number, sizes_of(x)))], ())


def _stretched(reader: Reader, x: Tensor, result: Tensor) -> Tensor:
    """`result`, noted as a repeat if it only stretches the axis that x has just gained."""
    found = reader.repeats.get(x)
    if found and result.rank == x.rank and with_size(result.shape, found[1], 1) == x.shape:
        reader.repeats[result] = found
    return result


def _zeros(reader: Reader, items: Sequence[Any]) -> Tensor:
    """Zeros whose shape follows, at run time, the sizes that `items` name."""
    total = None
    for axis, item in enumerate(items):
        if isinstance(item, Size):
            line = reader.zeros_along(item)
        elif reader.draft.fixed(item) == (1,):
            continue
        else:
            reader.reserve(item)
            line = reader.draft.constant(np.zeros(item))
        if len(items) > 1:
            line = ops.reshape(line, shape=with_size((1,) * len(items), axis, -1))
        total = total + line if total else line
    return total or reader.draft.constant(np.zeros(items))


def _varies(items: Sequence[Any]) -> bool:
    return is_free(*map(peek, items))


def _repeated(reader: Reader, x: Known, shape: Shape) -> Known:
    reader.reserve(*shape)
    return np.broadcast_to(x, shape)


@reads("ConstantOfShape")
def constant_of_shape(reader: Reader, shape: Value, *, value: Known | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    items = reader.items(shape, "shape")
    if not _varies(items):
        return _repeated(reader, fill, reader.numbers(items, "shape"))
    filled = _zeros(reader, items) + fill.item()
    reader.fills[filled] = float(fill)
    return filled


@reads("Expand")
def expand(reader: Reader, x: Value, shape: Value) -> Value:
    items = reader.items(shape, "shape")
    if isinstance(x, np.ndarray) and not _varies(items):
        return _repeated(reader, x, np.broadcast_shapes(x.shape, reader.numbers(items, "shape")))
    y = reader.tensor(x)
    for axis in range(-min(len(items), y.rank), 0):
        size = peek(items[axis])
        if items[axis] == sizes_of(y)[axis] or (size is y.shape[axis] and is_free(size)):
            items[axis] = 1
    if len(items) <= y.rank and all(item == 1 for item in items):
        return y
    broadcast(y.shape, tuple(map(peek, items)))
    return _stretched(reader, y, y + _zeros(reader, items))


@reads("Tile")
def tile(reader: Reader, x: Value, repeats: Value) -> Value:
    counts = reader.numbers(repeats, "repeats")
    require(len(counts) == len(x.shape), f"cannot repeat {describe(x.shape)} by {list(counts)}")
    if isinstance(x, np.ndarray):
        reader.reserve(*(size * count for size, count in zip(x.shape, counts, strict=True)))
        return np.tile(x, counts)
    y = x
    for axis, count in enumerate(counts):
        if count != 1:
            reader.reserve(x.shape[axis], count)
            y = take(reader, y, axis, np.tile(np.arange(*reader.bake(x.shape[axis])), count))
    return _stretched(reader, x, y)


@reads("Range")
def number_range(reader: Reader, start: Value, limit: Value, delta: Value) -> Value:
    first, step = reader.scalar(start, "start"), reader.scalar(delta, "delta")
    (size,) = reader.items(limit, "limit")
    if isinstance(size, Size) and is_free(size.value) and (first, step) == (0, 1):
        return ops.positions(size.tensor, axis=size.axis)
    count = max(ceil((reader.scalar(limit, "limit") - first) / step), 0)
    reader.reserve(count)
    return np.asarray(first + np.arange(count) * step, reader.types[0])
