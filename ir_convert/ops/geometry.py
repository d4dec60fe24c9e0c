"""Caffe's layers that rearrange a tensor by sizes which are known only once the input is."""

from typing import Any, Literal

import numpy as np

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints, composite
from ir_convert.ops.layout import concat, flatten, gather, image_shape
from ir_convert.ops.spatial import avg_pool, global_pool, max_pool, resize_bilinear
from ir_convert.shapes import Shape, axis_index, describe, is_free, reshaped, with_size


@composite("ReshapeAxes")
def reshape_axes(x: Tensor, *, start: int, count: int, shape: Ints) -> Tensor:
    """`count` axes from `start` on, replaced by `shape`, in which 0 and -1 are as for Reshape."""
    require(0 <= start <= start + count <= x.rank, f"{describe(x.shape)} lacks the axes to reshape")
    before, after = x.shape[:start], x.shape[start + count :]
    require(0 not in shape[x.rank - start :], f"{describe(x.shape)} lacks an axis that a 0 copies")
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape, start)]
    return x.reshape(*before, *reshaped(x.shape[start : start + count], tuple(sizes)), *after)


@composite("SplitBatch")
def split_batch(x: Tensor, like: Tensor, *, axes: int) -> Tensor:
    """The first axis of x, split into the first `axes` axes of `like`."""
    return x.reshape(*like.shape[:axes], *x.shape[1:])


def _crop_shape(x: Tensor, like: Tensor, *, offsets: Ints) -> Shape:
    start = x.rank - len(offsets)
    require(
        x.rank == like.rank
        and start >= 0
        and all(0 <= at <= x.shape[i] - like.shape[i] for i, at in enumerate(offsets, start)),
        f"cannot crop {describe(x.shape)} to {describe(like.shape)} at offsets {list(offsets)}",
    )
    return (*x.shape[:start], *like.shape[start:])


@composite("CropLike", _crop_shape)
def crop_like(x: Tensor, like: Tensor, *, offsets: Ints) -> Tensor:
    """The last axes of x, one for each offset, cut to their sizes in `like`."""
    for axis, offset in enumerate(offsets, x.rank - len(offsets)):
        size = like.shape[axis]
        if size is not x.shape[axis] and (is_free(size, x.shape[axis]) or size < x.shape[axis]):
            x = x.slice(axis, offset, offset + size)
    return x


def _tile_shape(x: Tensor, *, axis: int, count: int) -> Shape:
    return with_size(x.shape, axis, x.shape[axis_index(axis, x.shape)] * count)


@composite("Tile", _tile_shape)
def tile(x: Tensor, *, axis: int, count: int) -> Tensor:
    """`count` copies of x, joined along one axis."""
    if is_free(x.shape[axis]) or count <= 4:
        return concat(*[x] * count, axis=axis)
    return gather(x, x.constant(np.tile(np.arange(x.shape[axis]), count)), axis=axis)


@composite("PyramidPool")
def pyramid_pool(x: Tensor, *, levels: int, kind: Literal["mean", "max"] = "max") -> Tensor:
    """Spatial pyramid pooling: 1x1, 2x2, 4x4... bins, each level flattened, and all joined."""
    require(0 < levels < 32, f"a pyramid cannot have {levels} levels")
    sizes = x.fixed(*image_shape(x)[2:])
    parts = [global_pool(x, kind=kind)]
    for bins in (2**level for level in range(1, levels)):
        kernel = tuple(-(-size // bins) for size in sizes)
        pads = tuple((k * bins - size + 1) // 2 for k, size in zip(kernel, sizes, strict=True))
        fits = all(pad < k for pad, k in zip(pads, kernel, strict=True))
        require(fits, f"a {describe(sizes)} map is too small for {bins}x{bins} bins")
        window: dict[str, Any] = {"kernel": kernel, "strides": kernel, "pads": pads * 2}
        if kind == "max":
            parts.append(max_pool(x, rounding="ceil", **window))
        else:
            parts.append(avg_pool(x, rounding="ceil", count_pads=True, **window))
    return concat(*map(flatten, parts))


@composite("Zoom")
def zoom(x: Tensor, *, shrink: int = 1, factor: int = 1) -> Tensor:
    """Bilinear resampling, corners aligned, of n cells to (n - 1) // shrink * factor + 1."""
    require(min(shrink, factor) > 0, f"cannot shrink by {shrink} and zoom by {factor}")
    size = tuple((n - 1) // shrink * factor + 1 for n in image_shape(x)[2:])
    return resize_bilinear(x, size=size)


@composite("ResizeLike")
def resize_like(x: Tensor, like: Tensor) -> Tensor:
    """Bilinear resampling, corners aligned, to the height and width of `like`."""
    return resize_bilinear(x, size=image_shape(like)[2:])
