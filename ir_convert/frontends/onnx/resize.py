"""ONNX's Resize. The usual forms are ops of the IR; any other is a weighted sum of gathers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.onnx.layout import take
from ir_convert.frontends.onnx.reader import Known, Reader, Size, Value, peek, reads
from ir_convert.opdef import Floats
from ir_convert.shapes import axis_index

_ROUNDINGS: dict[str, Callable[[Known], Known]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0, 1)

    def sources(self, rule: str) -> Known:
        """Where in the input each cell of the output lies."""
        at, last, exact = np.arange(self.new), self.old - 1, self.scale * self.old
        centres = (at + 0.5) / self.scale - 0.5
        along = at / (self.new - 1) if self.new > 1 else np.full(1, 0.5)
        start, end = self.region
        found: dict[str, Known] = {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + self.old / 2 * (1 - self.new / exact),
            "pytorch_half_pixel": centres * (self.new > 1),
            "tf_half_pixel_for_nn": centres + 0.5,
            "align_corners": at * last / max(self.new - 1, 1),
            "asymmetric": at / self.scale,
            "tf_crop_and_resize": (start + along * (end - start)) * last,
        }
        require(rule in found, f"coordinate_transformation_mode cannot be {rule!r}")
        return found[rule]


@reads("Upsample")
def upsample(reader: Reader, x: Value, scales: Value | Floats, *, mode: str = "nearest") -> Value:
    source = reader.tensor(x)
    axes = _by_scales(reader, source, range(source.rank), reader.numbers(scales, "scales"))
    rounding = "floor" if all(axis.scale >= 1 for axis in axes.values()) else "ceil"
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return _resample(reader, source, axes, attrs | {"mode": mode}, by_size=False)


@reads("Resize")
def resize(
    reader: Reader,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attrs: Any,
) -> Value:
    if reader.opset < 11 and roi is not None:  # the second input was then the scales
        return upsample(reader, x, roi, **attrs)
    source = reader.tensor(x)
    along = [axis_index(axis, x.shape) for axis in attrs.get("axes", range(source.rank))]
    crops = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if sizes is not None and 0 not in sizes.shape:
        axes = _by_sizes(reader, source, along, reader.items(sizes, "sizes"), attrs)
    elif scales is not None:
        sizes, axes = None, _by_scales(reader, source, along, reader.numbers(scales, "scales"))
    else:
        raise ModelError("it has neither scales nor sizes")
    if crops and roi is not None:
        corners = reader.numbers(roi, "region")
        for index, axis in enumerate(along):
            start, end = corners[index :: len(along)]
            if (start, end) != (0, 1):
                plan = axes.get(axis) or _Axis(source.shape[axis], source.shape[axis], 1)
                axes[axis] = _Axis(plan.old, plan.new, plan.scale, (start, end))
    return _resample(reader, source, axes, attrs, by_size=sizes is not None)


def _by_scales(reader: Reader, x: Tensor, along: Sequence[int], scales: Floats) -> dict[int, _Axis]:
    require(len(scales) == len(along) and min(scales) > 0, f"its scales cannot be {list(scales)}")
    return {
        # In float32, as runtimes do it: 0.7 times 10 cells must come to 7.
        axis: _Axis(x.shape[axis], int(np.float32(scale) * np.float32(x.shape[axis])), scale)
        for axis, scale in zip(along, scales, strict=True)
        if scale != 1
    }


def _by_sizes(
    reader: Reader, x: Tensor, along: list[int], items: list[Any], attrs: dict[str, Any]
) -> dict[int, _Axis]:
    require(len(items) == len(along), f"it has {len(items)} sizes for {len(along)} axes")
    policy = attrs.get("keep_aspect_ratio_policy", "stretch")
    axes = {}
    for axis, item in zip(along, items, strict=True):
        old, new = x.shape[axis], peek(item)
        if policy != "stretch" or not (item == Size(x, axis) or (axis < 2 and new == old)):
            (new,) = reader.numbers([item], "sizes")
            axes[axis] = _Axis(old, new, new / old)
    if policy == "stretch":
        return axes
    require(policy in ("not_larger", "not_smaller"), f"its policy cannot be {policy!r}")
    scale = (min if policy == "not_larger" else max)(axis.scale for axis in axes.values())
    reader.bake()
    return {i: _Axis(axis.old, int(scale * axis.old + 0.5), scale) for i, axis in axes.items()}


def _resample(
    reader: Reader, x: Tensor, axes: dict[int, _Axis], attrs: dict[str, Any], by_size: bool
) -> Tensor:
    mode = attrs.get("mode", "nearest")
    rule = attrs.get("coordinate_transformation_mode", "half_pixel")
    require(mode in ("nearest", "linear", "cubic"), f"its mode cannot be {mode!r}")
    for axis in axes.values():
        require(axis.new > 0, "its result would be empty")
        reader.reserve(axis.new, 8 * ceil(max(1 / axis.scale, 1)))
    if not axes:
        return x
    if mode == "linear" and _is_bilinear(x, axes, rule, attrs):
        if not by_size or len(axes) < 2:
            reader.bake(*x.shape[2:])
        size = tuple(axes[i].new if i in axes else x.shape[i] for i in (2, 3))
        return ops.resize_bilinear(x, size=size, align_corners=rule == "align_corners")
    sources = {index: axis.sources(rule) for index, axis in axes.items()}
    if mode == "nearest" and (factors := _repeats(x, axes, sources, attrs)):
        if by_size or rule in ("align_corners", "tf_crop_and_resize"):
            reader.bake()
        return ops.upsample(x, factors=factors)
    for index, axis in axes.items():
        reader.bake(axis.old)
        if mode == "nearest":
            x = take(reader, x, index, _nearest(sources[index], axis, attrs))
        else:
            x = _interpolate(reader, x, index, *_taps(sources[index], axis, attrs))
    if rule != "tf_crop_and_resize":
        return x
    for index, axis in axes.items():
        outside = (sources[index] < 0) | (sources[index] > axis.old - 1)
        mask = x.constant(outside.reshape(-1, *[1] * (x.rank - 1 - index)))
        x = ops.where(mask, x.constant(attrs.get("extrapolation_value", 0.0)), x)
    return x


def _is_bilinear(x: Tensor, axes: dict[int, _Axis], rule: str, attrs: dict[str, Any]) -> bool:
    return (
        x.rank == 4
        and min(axes) >= 2
        and rule in ("half_pixel", "pytorch_half_pixel", "align_corners")
        and all(
            axis.scale == axis.new / axis.old
            and (axis.scale >= 1 or not attrs.get("antialias"))
            and (axis.new > 1 or rule != "pytorch_half_pixel")
            for axis in axes.values()
        )
    )


def _nearest(sources: Known, axis: _Axis, attrs: dict[str, Any]) -> Known:
    rounding = attrs.get("nearest_mode", "round_prefer_floor")
    require(rounding in _ROUNDINGS, f"nearest_mode cannot be {rounding!r}")
    # Rounding first keeps a position that is exactly on a cell, or between two, where it is.
    return np.clip(_ROUNDINGS[rounding](sources.round(9)), 0, axis.old - 1).astype(np.int64)


def _repeats(
    x: Tensor, axes: dict[int, _Axis], sources: dict[int, Known], attrs: dict[str, Any]
) -> tuple[int, ...]:
    """The factors, if this only repeats each cell of a map a whole number of times."""
    for index, axis in axes.items():
        if index < 2 or axis.scale % 1 or axis.region != (0, 1):
            return ()
        if (_nearest(sources[index], axis, attrs) != np.arange(axis.new) // axis.scale).any():
            return ()
    return tuple(int(axes[i].scale) if i in axes else 1 for i in range(2, x.rank))


def _taps(sources: Known, axis: _Axis, attrs: dict[str, Any]) -> tuple[Known, Known]:
    """For each cell of the output, the cells of the input that it mixes, and their weights."""
    cubic = attrs["mode"] == "cubic"
    squeeze = min(axis.scale, 1) if attrs.get("antialias") else 1
    reach = ceil((2 if cubic else 1) / squeeze)
    cells = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
    gap = np.abs(cells - sources[:, None]) * squeeze
    if cubic:
        a = attrs.get("cubic_coeff_a", -0.75)
        near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
        weights = np.where(gap <= 1, near, far) * (gap < 2)
    else:
        weights = np.maximum(1 - gap, 0)
    if attrs.get("exclude_outside"):
        weights *= (cells >= 0) & (cells < axis.old)
    return np.clip(cells, 0, axis.old - 1), weights / weights.sum(1, keepdims=True)


def _interpolate(reader: Reader, x: Tensor, axis: int, cells: Known, weights: Known) -> Tensor:
    shares = weights.reshape(*weights.shape, *[1] * (x.rank - 1 - axis))
    mixed = take(reader, x, axis, cells) * shares
    return ops.reduce(mixed, kind="sum", axes=(axis + 1,), keep=False)
