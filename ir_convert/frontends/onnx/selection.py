"""ONNX's ops that choose values by looking at them."""

from collections.abc import Sequence

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.onnx.reader import Reader, Size, Value, reads
from ir_convert.shapes import axis_index, describe, is_free


@reads("ArgMax", "ArgMin")
def arg_max(
    reader: Reader, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_index(axis, x.shape)
    values = reader.tensor(x) * (1 if reader.op == "ArgMax" else -1)
    if select_last_index:
        reader.bake(x.shape[axis])
        best = ops.arg_max(values, axis=axis)
    else:
        best = ops.top_indices(values, count=1, axis=axis)
    return best if keepdims else reader.rearranged(best, [i for i in range(best.rank) if i != axis])


@reads("TopK")
def top_k(
    reader: Reader, x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, **_: int
) -> Sequence[Value]:
    source, count = reader.tensor(x), k if isinstance(k, int) else reader.scalar(k, "k")
    axis = axis_index(axis, source.shape)
    indices = ops.top_indices(source if largest else -source, count=count, axis=axis)
    return [ops.take_along(source, indices, axis=axis), indices]


def _listed(mask: Tensor, columns: Sequence[Tensor]) -> Tensor:
    """A row for each entry of `mask` that is not 0, holding what each of `columns` has there."""
    zeros = mask > mask  # unlike mask * 0, this holds no NaN
    table = ops.concat(*(ops.reshape(zeros + x, shape=(-1, 1)) for x in columns), axis=1)
    return ops.compress(table, ops.reshape(mask, shape=(-1,)))


def _coordinates(x: Tensor, axis: int) -> Tensor:
    return ops.reshape(ops.positions(x, axis=axis), shape=(-1, *[1] * (x.rank - 1 - axis)))


@reads("NonZero")
def non_zero(reader: Reader, x: Value) -> Value:
    if isinstance(x, np.ndarray):
        reader.reserve(x.ndim, x.size)
        return np.array(np.nonzero(reader.plain(x)), np.int64)
    require(x.rank, "its input must have an axis")
    indices = _listed(x, [_coordinates(x, axis) for axis in range(x.rank)]).transpose(1, 0)
    reader.selections[indices] = x
    return indices


def _corners(boxes: Tensor, from_centres: bool) -> Tensor:
    first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2)
    if from_centres:
        half = second * 0.5
        return ops.concat(first - half, first + half, axis=2)
    return ops.concat(first.minimum(second), first.maximum(second), axis=2)


@reads("NonMaxSuppression")
def suppress(
    reader: Reader,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    require(len(boxes.shape) == 3, f"its boxes cannot be {describe(boxes.shape)}")
    ranked = reader.tensor(scores)
    kept = ops.suppress(
        _corners(reader.tensor(boxes), bool(center_point_box)),
        ranked,
        overlap=0 if overlap is None else reader.scalar(overlap, "IoU threshold"),
        threshold=-np.inf if threshold is None else reader.scalar(threshold, "score threshold"),
    )
    count = ranked.shape[2]
    if limit is None:
        raise ModelError("it keeps no boxes, since it has no max_output_boxes_per_class")
    unlimited = reader.is_ours and reader.items(limit, "limit") == [Size(ranked, 2)]
    most = int(count if unlimited else min(count, reader.scalar(limit, "limit")))
    if most == count and not unlimited:
        reader.bake()
    if is_free(count) and not unlimited:
        raise ModelError("a limit on a number of boxes that varies is not supported")
    order = ops.top_indices(ops.where(kept, ranked, kept.constant(-np.inf)), count=most, axis=2)
    chosen = ops.take_along(kept, order, axis=2)
    rows = _listed(chosen, [_coordinates(chosen, 0), _coordinates(chosen, 1), order])
    if most == count:
        reader.selections[rows] = kept
    return rows


@reads("irconv.Suppress")
def noted_suppress(reader: Reader, boxes: Value, scores: Value, **attrs: float) -> Value:
    """Stands in for the Loop as which irconv writes the kinds of NMS that ONNX lacks."""
    return ops.suppress(reader.tensor(boxes), reader.tensor(scores), **attrs)


def _fill(reader: Reader, x: Value) -> float | None:
    if isinstance(x, Tensor):
        return reader.fills.get(x)
    return float(x.flat[0]) if x.dtype != object and x.size and not any(x.strides) else None


@reads("ScatterND")
def scatter(
    reader: Reader, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    """Only as irconv writes it: to turn NonMaxSuppression's list back into a mask."""
    mask = reader.selections.get(indices) if isinstance(indices, Tensor) else None
    marks = (_fill(reader, data), _fill(reader, updates), reduction) == (0, 1, "none")
    fits = len(data.shape) == 3 and indices.shape[1:] == (3,)
    if not (mask and marks and fits and mask.shape == data.shape):
        raise ModelError("this op is not supported")
    return mask
