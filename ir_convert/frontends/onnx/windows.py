"""ONNX's convolutions and poolings."""

from typing import Any, Literal

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends import padding
from ir_convert.frontends.onnx.layout import take
from ir_convert.frontends.onnx.reader import Reader, Value, reads
from ir_convert.opdef import Ints
from ir_convert.ops.spatial import LOWEST, pad_map
from ir_convert.shapes import describe
from ir_convert.windows import Rounding, dilated, reached_pads, window_counts


def _steps(x: Tensor, kernel: Ints, attrs: dict[str, Any]) -> tuple[Ints, Ints]:
    """The strides and dilations."""
    require(len(kernel) == x.rank - 2 > 0, f"a {describe(kernel)} kernel cannot cover its input")
    ones = (1,) * len(kernel)
    strides, dilations = attrs.get("strides") or ones, attrs.get("dilations") or ones
    for sizes in kernel, strides, dilations:
        require(len(sizes) == len(kernel) and min(sizes) > 0, f"a window cannot have {list(sizes)}")
    return strides, dilations


def _same(attrs: dict[str, Any]) -> str | None:
    mode: str = attrs.get("auto_pad") or "NOTSET"
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad cannot be {mode!r}")
    return mode if mode.startswith("SAME") else None


def _pads(reader: Reader, x: Tensor, extents: Ints, strides: Ints, attrs: dict[str, Any]) -> Ints:
    if not (same := _same(attrs)):
        return attrs.get("pads") or (0, 0) * len(extents)
    sizes = reader.bake(*x.shape[2:]) if max(strides) > 1 else x.shape[2:]
    return padding.same_pads(sizes, extents, strides, same == "SAME_UPPER")


@reads("Conv")
def conv(reader: Reader, x: Value, w: Value, b: Value | None = None, **attrs: Any) -> Value:
    source, weight = reader.tensor(x), reader.kernel(w)
    strides, dilations = _steps(source, weight.shape[2:], attrs)
    return ops.conv(
        source,
        weight,
        reader.weight(b),
        strides=strides,
        pads=_pads(reader, source, dilated(weight.shape[2:], dilations), strides, attrs),
        dilations=dilations,
        groups=attrs.get("group", 1),
    )


@reads("ConvTranspose")
def conv_transpose(
    reader: Reader, x: Value, w: Value, b: Value | None = None, **attrs: Any
) -> Value:
    source, weight = reader.tensor(x), reader.kernel(w)
    strides, dilations = _steps(source, weight.shape[2:], attrs)
    axes, same = len(strides), _same(attrs)
    extra = np.array(attrs.get("output_padding") or (0,) * axes)
    # How far the uncut result overshoots the input's size times the stride.
    excess = dilated(weight.shape[2:], dilations) + extra - strides
    pads = attrs.get("pads") or (0, 0) * axes
    if "output_shape" in attrs:
        stretched = np.multiply(reader.bake(*source.shape[2:]), strides)
        excess += stretched - attrs["output_shape"][-axes:]
    if same or "output_shape" in attrs:
        pads = padding.split_pads(np.maximum(excess, 0).tolist(), same == "SAME_UPPER")
        extra -= np.minimum(excess, 0)
    return padding.conv_transpose(
        source,
        weight,
        reader.weight(b),
        strides=strides,
        pads=(*pads[:axes], *(pads[axes:] - extra).tolist()),
        dilations=dilations,
        groups=attrs.get("group", 1),
    )


@reads("MaxPool", "AveragePool")
def pool(reader: Reader, x: Value, *, kernel_shape: Ints, **attrs: Any) -> Value:
    source = reader.tensor(x)
    strides, dilations = _steps(source, kernel_shape, attrs)
    extents = dilated(kernel_shape, dilations)
    pads = _pads(reader, source, extents, strides, attrs)
    explicit = attrs.get("auto_pad", "NOTSET") in ("", "NOTSET")
    rounding: Rounding = "ceil" if attrs.get("ceil_mode") and explicit else "floor"
    count_pads = bool(attrs.get("count_include_pad"))
    if extents != kernel_shape:
        window = extents, strides, pads, rounding
        return _dilated_pool(reader, source, window, dilations, count_pads)
    if reader.op == "MaxPool":
        return ops.max_pool(source, kernel=extents, strides=strides, pads=pads, rounding=rounding)
    count_pads &= any(pads)
    return ops.avg_pool(
        source, kernel=extents, strides=strides, pads=pads, rounding=rounding, count_pads=count_pads
    )


def _dilated_pool(
    reader: Reader,
    x: Tensor,
    window: tuple[Ints, Ints, Ints, Rounding],
    dilations: Ints,
    count_pads: bool,
) -> Tensor:
    """Gather each window's taps, and reduce them, an axis at a time."""
    sizes, (extents, strides, pads, _) = reader.bake(*x.shape[2:]), window
    kind: Literal["max", "sum"] = "max" if reader.op == "MaxPool" else "sum"
    x = pad_map(x, reached_pads(sizes, *window), LOWEST if kind == "max" else 0)
    for axis, count in enumerate(window_counts(sizes, *window)):
        reader.reserve(count, extents[axis])
        starts = np.arange(count) * strides[axis]
        taps = starts[:, None] + np.arange(0, extents[axis], dilations[axis])
        x = ops.reduce(take(reader, x, axis + 2, taps), kind=kind, axes=(axis + 3,), keep=False)
        if kind == "sum":
            before, after = pads[axis :: len(sizes)]
            end = before + sizes[axis]
            fault = "ONNX's reference and ONNX Runtime disagree on its last window's divisor"
            require(not count_pads or taps.max() < end + after, fault)
            counted = (taps >= 0) if count_pads else (before <= taps) & (taps < end)
            x = x / counted.sum(1).reshape(-1, *[1] * (len(sizes) - 1 - axis))
    return x


@reads("GlobalAveragePool", "GlobalMaxPool")
def global_pool(reader: Reader, x: Value) -> Value:
    return ops.global_pool(reader.tensor(x), kind="max" if "Max" in reader.op else "mean")


@reads("MaxRoiPool")
def roi_pool(
    reader: Reader, x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    source, regions = reader.tensor(x), reader.tensor(rois)
    return ops.roi_pool(source, regions, size=pooled_shape, scale=spatial_scale)
