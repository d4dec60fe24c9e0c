"""Convolution, pooling and resampling, over any number of spatial axes after (batch, channel)."""

from functools import reduce as fold
from math import prod
from typing import Any, Literal

import numpy as np

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints, composite, core
from ir_convert.ops.layout import gather, image_shape, pad
from ir_convert.ops.reduction import check_per_channel, matmul, reduce
from ir_convert.shapes import Shape, check_size, describe
from ir_convert.windows import Rounding, dilated, reached_pads, window_cells, window_counts

LOWEST = float(np.finfo(np.float32).min)


def _check_window(x: Tensor, kernel: Ints, pads: Ints, **steps: Ints) -> None:
    axes = len(kernel)
    require(0 < axes == x.rank - 2, f"a {describe(kernel)} kernel cannot cover {describe(x.shape)}")
    for name, sizes in {"kernel": kernel, **steps}.items():
        require(len(sizes) == axes and min(sizes) > 0, f"{name} cannot be {list(sizes)}")
    require(len(pads) == 2 * axes and min(pads) >= 0, f"pads cannot be {list(pads)}")
    check_size((*x.shape[:2], *(size + sum(pads[i::axes]) for i, size in enumerate(x.shape[2:]))))


def _counts(x: Tensor, kernel: Ints, strides: Ints, pads: Ints, rounding: Rounding) -> Shape:
    counts = window_counts(x.shape[2:], kernel, strides, pads, rounding)
    fault = f"a {describe(kernel)} window does not fit a {describe(x.shape[2:])} map"
    require(min(counts) > 0, fault)
    # Rounding up pads the map as far as its last window reaches.
    reach = ((n - 1) * step + size for n, step, size in zip(counts, strides, kernel, strict=True))
    check_size((*x.shape[:2], *map(max, reach, x.shape[2:], strict=True)))
    return counts


def _check_channels(x: Tensor, weight: Tensor, expected: int, groups: int) -> None:
    require(groups > 0 and weight.shape[0] % groups == 0, f"cannot split into {groups} groups")
    fault = f"the weights expect {expected} channels, and the input has {x.shape[1]}"
    require(x.shape[1] == expected, fault)


def pad_map(x: Tensor, pads: Ints, value: float = 0.0) -> Tensor:
    """Pad the spatial axes alone."""
    if not any(pads):
        return x
    half = len(pads) // 2
    return pad(x, pads=(0, 0, *pads[:half], 0, 0, *pads[half:]), value=value)


@core("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Shape:
    """Cross-correlation. The weight is (outputs, inputs / groups, kernel...)."""
    _check_window(x, weight.shape[2:], pads, strides=strides, dilations=dilations)
    _check_channels(x, weight, weight.shape[1] * groups, groups)
    check_per_channel(bias, weight.shape[0])
    extent = dilated(weight.shape[2:], dilations)
    return (x.shape[0], weight.shape[0], *_counts(x, extent, strides, pads, "floor"))


@conv.lowering
def _simpler_conv(x: Tensor, *weights: Any, **attrs: Any) -> Tensor | None:
    pads, strides = attrs["pads"], attrs["strides"]
    if any(pads):
        attrs["pads"] = (0,) * len(pads)
        return conv(pad_map(x, pads), *weights, **attrs)
    if max(strides) == 1 or max(attrs["dilations"]) == 1:
        return None
    attrs["strides"] = (1,) * len(strides)
    y = conv(x, *weights, **attrs)
    for axis, stride in enumerate(strides, 2):
        y = y.slice(axis, 0, step=stride)
    return y


@core("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Shape:
    """The transpose of Conv; `pads` are cut off. The weight is (inputs, outputs / groups, ...)."""
    _check_window(x, weight.shape[2:], pads, strides=strides, dilations=dilations)
    _check_channels(x, weight, weight.shape[0], groups)
    check_per_channel(bias, weight.shape[1] * groups)
    extent = dilated(weight.shape[2:], dilations)
    uncut = [(size - 1) * strides[axis] + extent[axis] for axis, size in enumerate(x.shape[2:])]
    leading = x.shape[0], weight.shape[1] * groups
    check_size((*leading, *uncut))
    return (*leading, *(size - sum(pads[axis :: len(extent)]) for axis, size in enumerate(uncut)))


@conv_transpose.lowering
def _simpler_conv_transpose(x: Tensor, *weights: Any, **attrs: Any) -> Tensor:
    pads = attrs.pop("pads")
    if not any(pads):
        return _transposed_as_conv(x, *weights, **attrs)
    y = conv_transpose(x, *weights, pads=(0,) * len(pads), **attrs)
    for axis in range(x.rank - 2):
        before, after = pads[axis :: x.rank - 2]
        y = y.slice(axis + 2, before, -after) if after else y.slice(axis + 2, before)
    return y


def _transposed_as_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints,
    dilations: Ints,
    groups: int,
) -> Tensor:
    """Spread the cells out with zeros, and convolve with the mirrored kernel."""
    for axis, stride in enumerate(strides, 2):
        if stride > 1:
            (size,) = x.fixed(x.shape[axis])
            source = np.full((size - 1) * stride + 1, size)  # the index of the zero padded on below
            source[::stride] = np.arange(size)
            zero_last = tuple(int(at == x.rank + axis) for at in range(2 * x.rank))
            x = gather(pad(x, pads=zero_last), x.constant(source), axis=axis)
    inputs, outputs, *kernel = weight.shape
    swapped = weight.reshape(groups, inputs // groups, outputs, -1).transpose(0, 2, 1, 3)
    mirrored = gather(swapped, x.constant(np.arange(prod(kernel))[::-1]), axis=3)
    return conv(
        x,
        mirrored.reshape(groups * outputs, inputs // groups, *kernel),
        bias,
        strides=(1,) * len(kernel),
        pads=tuple(extent - 1 for extent in dilated(tuple(kernel), dilations)) * 2,
        dilations=dilations,
        groups=groups,
    )


@core("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    rounding: Rounding = "floor",
) -> Shape:
    """Each window's maximum. Padding never wins; a window of nothing gives the lowest float."""
    _check_window(x, kernel, pads, strides=strides)
    return (*x.shape[:2], *_counts(x, kernel, strides, pads, rounding))


@max_pool.lowering
def _unpadded_max_pool(x: Tensor, **attrs: Any) -> Tensor | None:
    pads, plain = _plain_pooling(x, **attrs)
    return None if plain == attrs else max_pool(pad_map(x, pads, LOWEST), **plain)


@core("AvgPool")
def avg_pool(
    x: Tensor,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    rounding: Rounding = "floor",
    count_pads: bool = False,
) -> Shape:
    """Each window's mean. `pads` count as zeros if `count_pads`; rounding's overhang never does."""
    _check_window(x, kernel, pads, strides=strides)
    return (*x.shape[:2], *_counts(x, kernel, strides, pads, rounding))


@avg_pool.lowering
def _unpadded_avg_pool(x: Tensor, **attrs: Any) -> Tensor | None:
    count_pads = attrs.pop("count_pads")
    pads, plain = _plain_pooling(x, **attrs)
    if plain == attrs:
        return None
    pooled = avg_pool(pad_map(x, pads), **plain)
    cells = window_cells(x.fixed(*x.shape[2:]), count_pads=count_pads, **attrs)
    share = fold(np.multiply.outer, map(np.array, cells)) / prod(attrs["kernel"])
    return pooled if (share == 1).all() else pooled / share


def _plain_pooling(
    x: Tensor, kernel: Ints, strides: Ints, pads: Ints, rounding: Rounding
) -> tuple[Ints, dict[str, Any]]:
    """Padding to apply first, and the attributes of a pooling that then needs none."""
    if rounding != "floor":
        pads = reached_pads(x.fixed(*x.shape[2:]), kernel, strides, pads, rounding)
    plain = {"kernel": kernel, "strides": strides, "pads": (0,) * len(pads), "rounding": "floor"}
    return pads, plain


@composite("GlobalPool")
def global_pool(x: Tensor, *, kind: Literal["mean", "max"] = "mean") -> Tensor:
    """The mean or maximum of each whole map, whose axes stay as sizes of 1."""
    return reduce(x, kind=kind, axes=tuple(range(2, x.rank)))


def _upsample_shape(x: Tensor, *, factors: Ints) -> Shape:
    require(0 < len(factors) == x.rank - 2, f"cannot scale {describe(x.shape)} by {list(factors)}")
    return (*x.shape[:2], *(n * factor for n, factor in zip(x.shape[2:], factors, strict=True)))


@composite("Upsample", _upsample_shape)
def upsample(x: Tensor, *, factors: Ints = (2, 2)) -> Tensor:
    """Each cell repeated a whole number of times along each spatial axis."""
    for axis, factor in enumerate(factors, 2):
        source = np.arange(*x.fixed(x.shape[axis])).repeat(factor)
        x = gather(x, x.constant(source), axis=axis)
    return x


def _resize_shape(x: Tensor, *, size: Ints, align_corners: bool) -> Shape:
    require(len(size) == 2, f"cannot resize to {list(size)}")
    return (*image_shape(x)[:2], *size)


@composite("ResizeBilinear", _resize_shape)
def resize_bilinear(x: Tensor, *, size: Ints, align_corners: bool = True) -> Tensor:
    """Bilinear resampling, with the corner cells' centres aligned or else their outer edges."""
    for axis, new in enumerate(size, 2):
        (old,) = x.fixed(x.shape[axis])
        if align_corners:
            source = np.arange(new) * ((old - 1) / max(new - 1, 1))
        else:
            source = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        low = np.floor(source)
        share = (source - low).reshape(-1, *[1] * (3 - axis))
        near, far = (gather(x, x.constant(at), axis=axis) for at in (low, np.ceil(source)))
        x = near * (1 - share) + far * share
    return x


@composite("Im2col")
def im2col(
    x: Tensor,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
) -> Tensor:
    """Each window's cells as channels, ordered (channel, kernel...)."""
    _check_window(x, kernel, pads, strides=strides, dilations=dilations)
    channels, taps = x.shape[1], prod(kernel)
    check_size((channels, taps, taps))
    pick = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *kernel)
    return conv(
        x, x.constant(pick), strides=strides, pads=pads, dilations=dilations, groups=channels
    )


@composite("LocalConv")
def local_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    kernel: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
) -> Tensor:
    """A convolution with its own filters at each place.

    The weight is (places, outputs, inputs * kernel); the bias is (outputs, height, width).
    """
    windows = im2col(x, kernel=kernel, strides=strides, pads=pads)
    n, depth, height, width = image_shape(windows)
    by_place = windows.reshape(n, depth, height * width).transpose(2, 1, 0)
    product = matmul(weight, by_place).transpose(2, 1, 0)
    return product.reshape(n, product.shape[1], height, width) + bias
