"""Layers that move or choose values."""

from itertools import pairwise
from math import prod

from ir_convert import ops
from ir_convert.draft import END, Tensor
from ir_convert.errors import require
from ir_convert.frontends.caffe.layers.learned import flattened
from ir_convert.frontends.caffe.site import Site
from ir_convert.frontends.caffe.table import MANY, layer_type
from ir_convert.shapes import axis_index, describe


@layer_type("Split")
def split(site: Site) -> list[Tensor]:
    return [site.x] * len(site.spec.top)


@layer_type("Flatten", reads="flatten_param")
def flatten(site: Site) -> Tensor:
    settings = site.spec.flatten_param
    return ops.flatten(site.x, start=settings.axis, end=settings.end_axis)


@layer_type("Reshape", reads="reshape_param")
def reshape(site: Site) -> Tensor:
    settings, x = site.spec.reshape_param, site.x
    start = settings.axis if settings.axis >= 0 else x.rank + settings.axis + 1
    count = x.rank - start if settings.num_axes == -1 else settings.num_axes
    fault = f"{describe(x.shape)} lacks axis {settings.axis} with num_axes {settings.num_axes}"
    require(0 <= start <= start + count <= x.rank, fault)
    shape, kept = tuple(settings.shape.dim), x.rank - start - count
    if kept and len(shape) != count:  # later axes move, so a 0 would not copy them
        return ops.reshape_axes(x, start=start, count=count, shape=shape)
    return ops.reshape(x, shape=(0,) * start + shape + (0,) * kept)


@layer_type("Permute", reads="permute_param", source="SSD")
def permute(site: Site) -> Tensor:
    order = site.spec.permute_param.order
    return site.x.transpose(*order, *(axis for axis in range(site.x.rank) if axis not in order))


def _axis(site: Site, block: str, old_name: str) -> int:
    settings = getattr(site.spec, block)
    is_old = settings.HasField(old_name)
    require(not (is_old and settings.HasField("axis")), f"it has both axis and {old_name}")
    return axis_index(getattr(settings, old_name) if is_old else settings.axis, site.x.shape)


@layer_type("Concat", reads="concat_param", bottoms=(1, MANY))
def concat(site: Site) -> Tensor:
    axis = _axis(site, "concat_param", "concat_dim")
    return ops.concat(*site.bottoms, axis=axis) if len(site.bottoms) > 1 else site.x


@layer_type("Slice", reads="slice_param")
def slice_(site: Site) -> list[Tensor]:
    axis, parts = _axis(site, "slice_param", "slice_dim"), len(site.spec.top)
    points, size = list(site.spec.slice_param.slice_point), site.x.shape[axis]
    if not points:
        return [ops.chunk(site.x, parts=parts, index=index, axis=axis) for index in range(parts)]
    require(
        all(start < stop for start, stop in pairwise([0, *points, size])),
        f"slice points {points} do not rise within an axis of size {size}",
    )
    return [site.x.slice(axis, start, stop) for start, stop in pairwise([0, *points, END])]


@layer_type("Tile", reads="tile_param")
def tile(site: Site) -> Tensor:
    settings = site.spec.tile_param
    require(settings.tiles > 0, "it needs tiles, above 0")
    return ops.tile(site.x, axis=axis_index(settings.axis, site.x.shape), count=settings.tiles)


@layer_type("Crop", reads="crop_param", bottoms=2)
def crop(site: Site) -> Tensor:
    settings = site.spec.crop_param
    axes = site.x.rank - axis_index(settings.axis, site.x.shape)
    offsets = tuple(settings.offset) or site.shop.forks.crop_offsets(site.layer) or (0,)
    require(len(offsets) in (1, axes), f"it has {len(offsets)} offsets for {axes} axes")
    return ops.crop_like(*site.bottoms, offsets=offsets * axes if len(offsets) == 1 else offsets)


@layer_type("ShuffleChannel", reads="shuffle_channel_param", source="ShuffleNet")
def shuffle_channel(site: Site) -> Tensor:
    return ops.channel_shuffle(site.x, groups=site.spec.shuffle_channel_param.group)


@layer_type("BatchReindex", bottoms=2)
def batch_reindex(site: Site) -> Tensor:
    x, indices = site.bottoms
    require(indices.rank == 1, f"its indices must have one axis, not {describe(indices.shape)}")
    return ops.gather(x, indices)


@layer_type("Filter", bottoms=(2, MANY))
def filter_(site: Site) -> list[Tensor]:
    *batches, selector = site.bottoms
    fault = f"its selector must be one value for each item, not {describe(selector.shape)}"
    require(prod(selector.shape[1:]) == 1, fault)
    mask = selector if selector.rank == 1 else ops.reshape(selector, shape=(-1,))
    return [ops.compress(x, mask) for x in batches]


@layer_type("ArgMax", reads="argmax_param")
def arg_max(site: Site) -> Tensor:
    settings = site.spec.argmax_param
    if settings.HasField("axis"):
        axis = axis_index(settings.axis, site.x.shape)
        indices = ops.arg_max(site.x, count=settings.top_k, axis=axis)
        return ops.take_along(site.x, indices, axis=axis) if settings.out_max_val else indices
    x = flattened(site.x, 1)
    y = ops.arg_max(x, count=settings.top_k)
    if settings.out_max_val:
        y = ops.concat(y, ops.take_along(x, y))
    shape = (0, 1 + settings.out_max_val, settings.top_k) + (1,) * (site.x.rank - 3)
    return ops.reshape(y, shape=shape)
