"""ONNX's products, normalisations and reductions."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.onnx.layout import Operand
from ir_convert.frontends.onnx.reader import Known, Reader, Value, known, reads
from ir_convert.limits import MAX_RANK
from ir_convert.shapes import axis_index, broadcast, describe


@reads("Gemm")
def gemm(reader: Reader, a: Value, b: Value, c: Value | None = None, **attrs: Any) -> Value:
    require(a.shape and len(b.shape) == 2, "its second input must be a matrix")
    x, rank = reader.tensor(a), len(a.shape)
    if rank == 1:
        x = reader.rearranged(x, [None, 0])
    elif attrs.get("transA"):
        x = x.transpose(*range(rank - 2), rank - 1, rank - 2)
    weight = reader.kernel(b, transposed=not attrs.get("transB"))
    alpha, beta = attrs.get("alpha", 1), attrs.get("beta", 1)
    if c is None or beta == 0:
        y = ops.dense(x, weight) * alpha
    elif alpha == beta == 1 and c.shape == weight.shape[:1]:
        y = ops.dense(x, weight, reader.weight(c))
    else:
        y = ops.dense(x, weight) * alpha + reader.stored(c, "weight") * beta
    return reader.rearranged(y, [1]) if rank == 1 else y


@reads("MatMul")
def matmul(reader: Reader, a: Value, b: Value) -> Value:
    x = reader.tensor(a)
    if isinstance(b, np.ndarray) and b.ndim == 2 <= x.rank:
        return ops.dense(x, reader.kernel(b, transposed=True))
    y = reader.tensor(b)
    product = ops.matmul(
        reader.rearranged(x, [None, 0]) if x.rank == 1 else x,
        reader.rearranged(y, [0, None]) if y.rank == 1 else y,
    )
    added = {product.rank - 2: x.rank == 1, product.rank - 1: y.rank == 1}
    return reader.rearranged(product, [i for i in range(product.rank) if not added.get(i)])


@reads("BatchNormalization")
def batch_norm(
    reader: Reader, x: Value, gain: Value, bias: Value, mean: Value, variance: Value, **attrs: Any
) -> Sequence[Value]:
    require(attrs.get("spatial", 1), "statistics for each cell (spatial=0) are not supported")
    source, momentum = reader.tensor(x), attrs.get("momentum", 0.9)
    training = attrs.get("training_mode") or (reader.opset < 14 and reader.output_count > 1)
    stored = reader.stored(mean, "statistic"), reader.stored(variance, "statistic")
    y = ops.batch_norm(
        source,
        *stored,
        reader.weight(gain),
        reader.weight(bias),
        epsilon=attrs.get("epsilon", 1e-5),
        statistics="batch" if training else "rolling",
        rolling_rate=round(1 - momentum, 6),
    )
    if not training:
        return [y]
    measured = _moments(source, (0, *range(2, source.rank)))
    updates = zip(stored, measured, strict=True)
    return [y, *(old * momentum + new.reshape(-1) * (1 - momentum) for old, new in updates)]


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    mean = ops.reduce(x, kind="mean", axes=axes)
    centred = x - mean
    return mean, ops.reduce(centred * centred, kind="mean", axes=axes)


@reads("InstanceNormalization")
def instance_norm(
    reader: Reader, x: Value, gain: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    y = ops.standardize(reader.tensor(x), axes=tuple(range(2, len(x.shape))), epsilon=epsilon)
    return ops.scale(y, reader.weight(gain), reader.weight(bias))


@reads("GroupNormalization")
def group_norm(
    reader: Reader, x: Value, gain: Value, bias: Value, *, num_groups: int, **attrs: Any
) -> Value:
    source = reader.tensor(x)
    fits = num_groups > 0 and source.shape[axis_index(1, source.shape)] % num_groups == 0
    require(fits, f"the channels of {describe(source.shape)} do not make {num_groups} groups")
    grouped = ops.reshape(source, shape=(0, num_groups, -1))
    y = ops.standardize(grouped, axes=(2,), epsilon=attrs.get("epsilon", 1e-5))
    weights = reader.weight(gain), reader.weight(bias)
    if reader.opset < 21:  # one gain for each group
        return ops.reshape_like(ops.scale(y, *weights), source)
    return ops.scale(ops.reshape_like(y, source), *weights)


@reads("LayerNormalization")
def layer_norm(
    reader: Reader, x: Value, gain: Value, bias: Value | None = None, **attrs: Any
) -> Sequence[Value]:
    source, epsilon = reader.tensor(x), attrs.get("epsilon", 1e-5)
    axes = tuple(range(axis_index(attrs.get("axis", -1), source.shape), source.rank))
    y = ops.standardize(source, axes=axes, epsilon=epsilon) * reader.stored(gain, "weight")
    y = y if bias is None else y + reader.stored(bias, "weight")
    if reader.output_count == 1:
        return [y]
    mean, variance = _moments(source, axes)
    return [y, mean, 1 / ops.sqrt(variance + epsilon)]


@reads("LRN")
def lrn(
    reader: Reader, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    return ops.lrn(reader.tensor(x), size=size, alpha=alpha, beta=beta, bias=bias)


@reads("LpNormalization")
def lp_norm(reader: Reader, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require(p in (1, 2), f"p cannot be {p}")
    source, axes = reader.tensor(x), (axis_index(axis, x.shape),)
    least = float(np.finfo(np.float32).tiny)  # so that a vector of zeros stays zeros
    if p == 2:
        return ops.l2_normalize(source, axes=axes, epsilon=least)
    return source / (ops.reduce(ops.absolute(source), kind="sum", axes=axes) + least)


@reads("PRelu")
def prelu(reader: Reader, x: Value, slope: Value) -> Value:
    source = reader.tensor(x)
    if isinstance(slope, np.ndarray) and source.rank > 1:
        lined_up = (1,) * (source.rank - slope.ndim) + slope.shape
        if slope.size in (1, lined_up[1]) or (reader.opset < 7 and slope.ndim == 1):
            return ops.prelu(source, reader.stored(slope.reshape(-1), "weight"))
    require(broadcast(source.shape, slope.shape) == source.shape, "its slopes do not fit its input")
    return ops.relu(source) - ops.relu(-source) * reader.stored(slope, "weight")


def _log_softmax(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The largest entry's term of 1 is summed apart, or it would round the others away."""
    shifted = x - ops.reduce(x, kind="max", axes=axes)
    largest = 1 - (shifted < 0)
    ties = ops.reduce(largest, kind="sum", axes=axes) - 1
    rest = ops.reduce(ops.exp(shifted) - largest, kind="sum", axes=axes) + ties
    total = rest + 1
    return shifted - (ops.log(total) + (rest - (total - 1)) / total)


@reads("Softmax", "LogSoftmax")
def softmax(reader: Reader, x: Value, *, axis: int | None = None) -> Value:
    source = reader.tensor(x)
    first = axis_index((1 if reader.opset < 13 else -1) if axis is None else axis, x.shape)
    axes = tuple(range(first, source.rank)) if reader.opset < 13 else (first,)
    if reader.op == "LogSoftmax":
        return _log_softmax(source, axes)
    if len(axes) == 1:
        return ops.softmax(source, axis=first)
    return ops.reshape_like(ops.softmax(ops.flatten(source, start=first), axis=first), source)


@reads("Dropout")
def dropout(
    reader: Reader,
    x: Value,
    ratio: Value | float | None = None,
    training: Value | None = None,
    **_: int,
) -> Sequence[Value]:
    share = ratio if ratio is None or isinstance(ratio, float) else reader.scalar(ratio, "ratio")
    drops = training is not None and reader.scalar(training, "training mode") and share != 0
    require(not drops, "it drops values at random: export the model in evaluation mode")
    y = ops.dropout(reader.tensor(x), ratio=0.5 if share is None else share)
    if reader.output_count == 1:
        return [y]
    return [y, (y > y) + 1]  # the mask: all ones, even where y is NaN


Reducer = Callable[[Tensor, Callable[..., Tensor]], Tensor]
_REDUCTIONS: dict[str, Reducer] = {
    "ReduceL1": lambda x, over: over(ops.absolute(x), "sum"),
    "ReduceL2": lambda x, over: ops.sqrt(over(x * x, "sum")),
    "ReduceMax": lambda x, over: over(x, "max"),
    "ReduceMean": lambda x, over: over(x, "mean"),
    "ReduceMin": lambda x, over: -over(-x, "max"),
    "ReduceSum": lambda x, over: over(x, "sum"),
    "ReduceSumSquare": lambda x, over: over(x * x, "sum"),
}


def _axes(reader: Reader, x: Value, axes: Operand, attrs: dict[str, int]) -> tuple[int, ...]:
    chosen = () if axes is None else reader.numbers(axes, "axes")
    if not chosen and not attrs.get("noop_with_empty_axes"):
        return tuple(range(len(x.shape)))
    return tuple(sorted(axis_index(axis, x.shape) for axis in chosen))


@reads(*_REDUCTIONS)
def reduce(reader: Reader, x: Value, axes: Operand = None, **attrs: int) -> Value:
    along, keep = _axes(reader, x, axes, attrs), bool(attrs.get("keepdims", 1))
    rounds = reader.op in ("ReduceMean", "ReduceL2") and reader.types[0].kind != "f"
    require(not rounds, "it is supported for real numbers only")

    def over(values: Tensor, kind: Any) -> Tensor:
        return ops.reduce(values, kind=kind, axes=along, keep=keep) if along else values

    return _REDUCTIONS[reader.op](reader.tensor(x), over)


@reads("ReduceProd")
def product(reader: Reader, x: Value, axes: Operand = None, **attrs: int) -> Known:
    items, keep = reader.items(x, "input"), attrs.get("keepdims", 1)
    is_shape = len(x.shape) == 1 and len(items) <= MAX_RANK and reader.types[0].kind == "i"
    require(is_shape and _axes(reader, x, axes, attrs), "it is supported for shapes only")
    return known([prod(map(reader.number, items))], (1,) * bool(keep))
