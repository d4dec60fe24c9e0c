"""Padding that a format implies by the size that the result should have."""

from collections.abc import Sequence
from typing import Any

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints
from ir_convert.ops.spatial import pad_map


def split_pads(totals: Sequence[int], odd_cell_last: bool = True) -> Ints:
    """Each axis's total, shared between its two ends."""
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*small, *large) if odd_cell_last else (*large, *small)


def same_pads(sizes: Ints, extents: Ints, strides: Ints, odd_cell_last: bool = True) -> Ints:
    """The padding that gives ceil(size / stride) windows."""
    fits = len(sizes) == len(extents) == len(strides) and min(strides, default=0) > 0
    require(fits, f"a window {list(extents)} with strides {list(strides)} does not fit the input")
    totals = [
        max(extent - (size % stride or stride), 0)
        for size, extent, stride in zip(sizes, extents, strides, strict=True)
    ]
    return split_pads(totals, odd_cell_last)


def overhanging_pads(sizes: Ints, extents: Ints, strides: Ints, pads: Ints) -> Ints:
    """`pads`, lengthened at the end where a window overhangs the map by less than its stride.

    Caffe and darknet count windows with C's division, which rounds that shortfall to 0 and so
    allows one window. The result is right for these sizes alone.
    """
    before, after = pads[: len(sizes)], list(pads[len(sizes) :])
    for axis, size in enumerate(sizes):
        shortfall = extents[axis] - (before[axis] + size + after[axis])
        if 0 < shortfall < strides[axis]:
            after[axis] += shortfall
    return (*before, *after)


def conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, pads: Ints, **attrs: Any
) -> Tensor:
    """ConvTranspose, where a negative pad adds cells that no window reaches."""
    if min(pads, default=0) >= 0:
        return ops.conv_transpose(x, weight, bias, pads=pads, **attrs)
    y = ops.conv_transpose(x, weight, pads=tuple(max(pad, 0) for pad in pads), **attrs)
    y = pad_map(y, tuple(max(-pad, 0) for pad in pads))
    return ops.scale(y, None, bias) if bias else y
