"""How Caffe's stock layers make up what it has no layer for."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ir_convert import ops
from ir_convert.draft import END, Tensor
from ir_convert.shapes import broadcast, check_size, is_free, pinned
from ir_convert.windows import Ints, window_cells, window_counts
from ir_convert_backends.caffe.stock import axes_of, caffe_rounding, is_same_shape

Lowering = Callable[..., Tensor | None]
LOWERINGS: dict[str, Lowering] = {}

_MAX_PICKING_MATRIX = 1 << 24


def lowers(op: str) -> Callable[[Lowering], Lowering]:
    return lambda function: LOWERINGS.setdefault(op, function)


# Arithmetic. Eltwise never broadcasts; Scale and Bias do, over one unbroken run of axes.


def _number(x: Tensor, like: Tensor) -> float | None:
    """The value of x, if it is a single constant that adds no axes to `like`."""
    stored = x.parameter
    if stored and stored.kind == "constant" and stored.data.size == 1 and x.rank <= like.rank:
        return float(stored.data.item())
    return None


def _filled(like: Tensor, value: float) -> Tensor:
    return ops.power(like, scale=0, shift=value)  # Caffe then reads nothing, not even a NaN


def _spans(size: int) -> bool:
    return size > 1 or is_free(size)


def _tiled(x: Tensor, sizes: Ints, axes: range) -> Tensor:
    """x repeated along those of `axes` where it has one entry, and `sizes` calls for more."""
    for axis in axes:
        if _spans(sizes[axis]) and not _spans(x.shape[axis]):
            x = ops.tile(x, axis=axis, count=sizes[axis])
    return x


def _aligned(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, int]:
    """One operand in the result's shape, the other over a run of its axes, and the run's first."""
    shape = broadcast(a.shape, b.shape)
    a, b = (x.reshape(*[1] * (len(shape) - x.rank), *x.shape) for x in (a, b))
    # The operand to keep whole has a free size, or else is computed, or else is the larger.
    small, whole = sorted((b, a), key=lambda x: (is_free(*x.shape), not x.parameter, prod(x.shape)))
    run = [axis for axis, size in enumerate(small.shape) if _spans(size)]
    axes = range(run[0], run[-1] + 1) if run else range(0)
    small = _tiled(small, shape, axes).reshape(*shape[axes.start : axes.stop])
    return _tiled(whole, shape, range(len(shape))), small, axes.start


@lowers("Add")
def _add(a: Tensor, b: Tensor) -> Tensor:
    for x, other in (a, b), (b, a):
        if (number := _number(other, x)) is not None:
            return ops.power(x, shift=number)
    x, bias, axis = _aligned(a, b)
    return ops.scale(x, None, bias, axis=axis)


@lowers("Mul")
def _multiply(a: Tensor, b: Tensor) -> Tensor:
    for x, other in (a, b), (b, a):
        if (number := _number(other, x)) is not None:
            return ops.power(x, scale=number)
    x, gain, axis = _aligned(a, b)
    return ops.scale(x, gain, axis=axis)


@lowers("Div")
def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a * ops.power(b, power=-1)


@lowers("Pow")
def _raise(a: Tensor, b: Tensor) -> Tensor | None:
    if not b.parameter or prod(b.shape) > 1 or b.rank > a.rank:
        return None
    return ops.power(a, power=b.parameter.data.item())


@lowers("Max")
def _maximum(a: Tensor, b: Tensor) -> Tensor:
    for x, other in (a, b), (b, a):
        if (number := _number(other, x)) is not None:
            return x.maximum(_filled(x, number)) if number else ops.relu(x)
    shape = broadcast(a.shape, b.shape)

    def whole(x: Tensor, other: Tensor) -> Tensor:
        return x if is_same_shape(x.shape, shape) and not x.parameter else x + _filled(other, 0)

    return whole(a, b).maximum(whole(b, a))


@lowers("Greater")
def _greater(a: Tensor, b: Tensor) -> Tensor:
    return a - b > 0


@lowers("RepeatBatch")
def _repeat_batch(value: Tensor, like: Tensor) -> Tensor:
    first = like.reshape(like.shape[0], -1).slice(1, 0, 1)
    return _filled(first, 0).reshape(like.shape[0], *[1] * value.rank) + value


@lowers("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Tensor | None:
    return ops.dense(a, b.transpose(1, 0)) if b.parameter and b.rank == 2 else None


# Moving values. Any axis can be made the height of a one-channel map, and windows do the rest.


def _as_rows(x: Tensor, start: int, stop: int) -> Tensor:
    return x.reshape(prod(x.shape[:start]), 1, prod(x.shape[start:stop]), prod(x.shape[stop:]))


def _with_size(y: Tensor, x: Tensor, axis: int, size: int) -> Tensor:
    return y.reshape(*x.shape[:axis], size, *x.shape[axis + 1 :])


@lowers("Transpose")
def _transpose(x: Tensor, *, order: Ints) -> Tensor:
    """Im2col, stepping a whole window at a time, swaps two neighbouring runs of axes."""
    shape, current = x.shape, list(range(x.rank))
    for to in range(len(order)):
        # Find the longest run of axes that belongs at `to`, and move it past those in between.
        start = stop = current.index(order[to])
        while stop < len(order) and current[stop] == order[to + stop - start]:
            stop += 1
        before, passed, moved, after = (
            prod(shape[axis] for axis in current[a:b])
            for a, b in ((0, to), (to, start), (start, stop), (stop, None))
        )
        if _spans(passed) and _spans(moved):
            window = (*x.fixed(moved), 1)
            x = ops.im2col(
                x.reshape(before, 1, passed * moved, after), kernel=window, strides=window
            )
        current[to:stop] = current[start:stop] + current[to:start]
    return x.reshape(*(shape[axis] for axis in order))


@lowers("Slice")
def _slice(x: Tensor, *, axis: int, start: int, stop: int, step: int) -> Tensor:
    axis %= x.rank
    kept = range(*x.fixed(x.shape[axis]))[start:stop:step]
    x = _cut(x, axis, kept[0], kept[-1] + 1)
    sampled = ops.max_pool(_as_rows(x, axis, axis + 1), kernel=(1, 1), strides=(step, 1))
    return _with_size(sampled, x, axis, len(kept))


def _cut(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    reaches_end = stop == x.shape[axis]
    return x if reaches_end and not start else x.slice(axis, start, END if reaches_end else stop)


@lowers("Pad")
def _pad(x: Tensor, *, pads: Ints, value: float) -> Tensor:
    for axis in range(x.rank):
        before, after = pads[axis :: x.rank]
        if before or after:
            edge = _filled(_cut(x, axis, 0, 1), value)
            x = ops.concat(*_margin(edge, axis, before), x, *_margin(edge, axis, after), axis=axis)
    return x


def _margin(edge: Tensor, axis: int, width: int) -> list[Tensor]:
    """The parts, one or none, that make `width` copies of `edge`."""
    return [ops.tile(edge, axis=axis, count=width)] if width > 1 else [edge] * width


@lowers("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor | None:
    axis %= x.rank
    if not indices.parameter or x.shape[axis] * prod(indices.shape) > _MAX_PICKING_MATRIX:
        return None
    chosen, (size,) = indices.parameter.data.ravel().astype(int), x.fixed(x.shape[axis])
    kernel = np.zeros((chosen.size, size, 1, 1), np.float32)
    kernel[np.arange(chosen.size), chosen] = 1
    channels = x.reshape(prod(x.shape[:axis]), size, prod(x.shape[axis + 1 :]), 1)
    picked = ops.conv(channels, x.constant(kernel))
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@lowers("TopIndices")
def _top_indices(x: Tensor, *, count: int, axis: int) -> Tensor:
    """Caffe gives ties to the highest index, so it ranks the axis backwards."""
    (size,) = x.fixed(x.shape[axis])
    backwards = ops.gather(x, x.constant(np.arange(size)[::-1]), axis=axis)
    return (size - 1) - ops.arg_max(backwards, count=count, axis=axis)


@lowers("Reduce")
def _reduce(x: Tensor, *, kind: Any, axes: Ints, keep: bool) -> Tensor:
    axes = axes_of(axes, x.shape)
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keep or axis not in axes]
    if x.rank == 4 and axes == (2, 3) and kind != "sum":
        return ops.global_pool(x, kind=kind).reshape(*shape)
    if axes == tuple(range(axes[0], x.rank)) and kind != "max":
        return ops.reduce(x, kind=kind, axes=axes, keep=False).reshape(*shape)
    pool = ops.max_pool if kind == "max" else ops.avg_pool
    for axis in axes:
        (size,) = x.fixed(x.shape[axis])
        pooled = pool(_as_rows(x, axis, axis + 1), kernel=(size, 1))
        x = _with_size(pooled * (size if kind == "sum" else 1), x, axis, 1)
    return x.reshape(*shape)


# Windows. Caffe pads both ends of an axis alike, and its pooling always rounds up.


@lowers("Upsample")
def _upsample(x: Tensor, *, factors: Ints) -> Tensor:
    shape, axes = (*x.fixed(x.shape[1]), 1, *factors), len(factors)
    check_size(shape)
    window: dict[str, Any] = {"strides": factors, "pads": (0,) * 2 * axes, "dilations": (1,) * axes}
    return ops.conv_transpose(x, x.constant(np.ones(shape)), groups=x.shape[1], **window)


@lowers("Conv")
def _evenly_padded_conv(x: Tensor, weight: Tensor, *bias: Any, **attrs: Any) -> Tensor | None:
    """Pad both ends by the larger amount, and put zeros in the kernel over the excess."""
    axes, pads = x.rank - 2, np.array(attrs["pads"])
    even = np.tile(np.maximum(pads[:axes], pads[axes:]), 2)
    taps, rest = np.divmod(even - pads, attrs["dilations"] * 2)
    if rest.any() or not taps.any():
        return None
    weight = ops.pad(weight, pads=(0, 0, *taps[:axes], 0, 0, *taps[axes:]))
    attrs["pads"] = tuple(even)
    return ops.conv(x, weight, *bias, **attrs)


@lowers("LocalConv")
def _local_conv(x: Tensor, weight: Tensor, bias: Tensor, **window: Any) -> Tensor:
    """A group of a 1x1 convolution for each place."""
    n, (places, filters, depth) = x.shape[0], weight.shape
    windows = ops.im2col(x, **window).reshape(n, depth, places).transpose(0, 2, 1)
    kernel = weight.reshape(places * filters, depth, 1, 1)
    y = ops.conv(windows.reshape(n, places * depth, 1, 1), kernel, groups=places)
    return y.reshape(n, places, filters).transpose(0, 2, 1).reshape(n, *bias.shape) + bias


def _pool(op: str, x: Tensor, **attrs: Any) -> Tensor | None:
    """Pool as Caffe does, padded so that the wanted windows are among its own, and keep those."""
    kernel, strides, pads = attrs["kernel"], attrs["strides"], attrs["pads"]
    if len(kernel) == 1:
        planar = {
            "kernel": (*kernel, 1),
            "strides": (*strides, 1),
            "pads": (pads[0], 0, pads[1], 0),
        }
        y = x.builder.apply(op, [x.reshape(*x.shape, 1)], attrs | planar)
        return y.reshape(*y.shape[:3])
    if len(kernel) != 2:
        return None
    sizes = pinned(x.fixed(*x.shape[2:]))
    counts = window_counts(sizes, kernel, strides, pads, attrs["rounding"])
    # One more stride of padding adds a window at each end.
    rounded_up = window_counts(sizes, kernel, strides, pads[:2] * 2, "ceil")
    extra = [max(count - found, 0) for count, found in zip(counts, rounded_up, strict=True)]
    even = tuple(pad + n * stride for pad, n, stride in zip(pads, extra, strides, strict=False))
    if even[0] >= kernel[0] or even[1] >= kernel[1]:
        return None
    own: dict[str, Any] = attrs | {"pads": even * 2, "rounding": caffe_rounding(even)}
    given = window_counts(sizes, kernel, strides, own["pads"], own["rounding"])
    if np.any(np.add(extra, counts) > given):  # a window wholly in the padding
        return None
    own |= {"count_pads": True} if op == "AvgPool" else {}
    y = x.builder.apply(op, [x], own)
    for axis, (skipped, count) in enumerate(zip(extra, counts, strict=True), 2):
        y = _cut(y, axis, skipped, skipped + count)
    if op == "MaxPool":
        return y
    divisors = zip(window_cells(sizes, **own), window_cells(sizes, **attrs), extra, strict=True)
    with np.errstate(divide="ignore"):
        ratios = [
            np.divide(used[skipped:][: len(wanted)], wanted) for used, wanted, skipped in divisors
        ]
    correction = np.outer(*ratios)
    return y if (correction == 1).all() else y * correction


LOWERINGS |= {op: partial(_pool, op) for op in ("AvgPool", "MaxPool")}
