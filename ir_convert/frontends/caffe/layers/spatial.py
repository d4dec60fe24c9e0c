"""Convolution, pooling and resampling."""

from collections.abc import Callable
from typing import Any, Literal

from ir_convert import ops
from ir_convert.draft import END, Tensor
from ir_convert.errors import require
from ir_convert.frontends.caffe.site import Site
from ir_convert.frontends.caffe.table import MANY, layer_type
from ir_convert.frontends.caffe.windows import Window, rounding, window
from ir_convert.frontends.padding import overhanging_pads
from ir_convert.ops.layout import image_shape
from ir_convert.schema import caffe
from ir_convert.shapes import axis_index, describe
from ir_convert.windows import dilated


def _channel_axis(site: Site) -> tuple[int, Window]:
    settings = site.spec.convolution_param
    axis = axis_index(settings.axis, site.x.shape)
    return axis, window(settings, site.x.rank - axis - 1)


def _over_maps(x: Tensor, axis: int, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a layer that wants channels on axis 1, with all the axes before `axis` as its batch."""
    if axis == 1:
        return layer(x)
    maps = ops.reshape_axes(x, start=0, count=axis, shape=(-1,))
    return ops.split_batch(layer(maps), x, axes=axis)


def _window_attrs(taps: Window) -> dict[str, Any]:
    return {"strides": taps.strides, "pads": taps.pads * 2, "dilations": taps.dilations}


def _convolve(site: Site, groups: int, transposed: bool = False) -> list[Tensor]:
    settings, (axis, taps) = site.spec.convolution_param, _channel_axis(site)
    require(all(x.rank == site.x.rank for x in site.bottoms), "its bottoms differ in their axes")
    channels, outputs = site.x.shape[axis], settings.num_output
    require(outputs, "it needs num_output")
    require(
        groups and channels % groups == outputs % groups == 0,
        f"{channels} input and {outputs} output channels do not make {groups} groups",
    )
    if taps.is_pointwise:  # Caffe multiplies such a bottom as it lies, with no copy
        site.refuse_in_place()
    filters = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    weight = site.kernel((*filters, *taps.kernel), settings.weight_filler)
    bias = site.weight("bias", (outputs,), settings.bias_filler) if settings.bias_term else None

    def apply(x: Tensor) -> Tensor:
        if not taps.kernel and groups == 1 and not transposed:
            return ops.dense(x, weight, bias)
        attrs = _window_attrs(taps)
        if transposed:
            return ops.conv_transpose(x, weight, bias, groups=groups, **attrs)
        extents = dilated(taps.kernel, taps.dilations)
        pads = overhanging_pads(x.shape[2:], extents, taps.strides, attrs["pads"])
        site.shop.has_fixed_size |= pads != attrs["pads"]
        return ops.conv(x, weight, bias, groups=groups, **attrs | {"pads": pads})

    return [_over_maps(x, axis, apply) for x in site.bottoms]


@layer_type("DepthwiseConvolution", reads="convolution_param", learns=True, source="MobileNet")
@layer_type("Convolution", reads="convolution_param", bottoms=(1, MANY), learns=True)
def convolution(site: Site) -> list[Tensor]:
    return _convolve(site, site.spec.convolution_param.group)


@layer_type("ConvolutionDepthwise", reads="convolution_param", learns=True, source="MobileNet")
def depthwise(site: Site) -> list[Tensor]:
    return _convolve(site, image_shape(site.x)[1])


@layer_type("Deconvolution", reads="convolution_param", bottoms=(1, MANY), learns=True)
def deconvolution(site: Site) -> list[Tensor]:
    return _convolve(site, site.spec.convolution_param.group, transposed=True)


@layer_type("Im2col", reads="convolution_param")
def im2col(site: Site) -> Tensor:
    axis, taps = _channel_axis(site)
    attrs = _window_attrs(taps)
    return _over_maps(site.x, axis, lambda x: ops.im2col(x, kernel=taps.kernel, **attrs))


def _pool_kind(method: int) -> Literal["max", "mean"]:
    require(method != caffe.PoolingParameter.STOCHASTIC, "STOCHASTIC pooling is not supported")
    return "max" if method == caffe.PoolingParameter.MAX else "mean"


@layer_type("Pooling", reads="pooling_param")
def pooling(site: Site) -> list[Tensor]:
    settings, x = site.spec.pooling_param, site.x
    kind, with_indices = _pool_kind(settings.pool), len(site.spec.top) == 2
    image_shape(x)
    site.refuse_in_place()
    if settings.global_pooling:
        return _global_pooling(site, kind, with_indices)
    taps = window(settings)
    require(
        all(pad < size for pad, size in zip(taps.pads, taps.kernel, strict=True)),
        f"its padding of {describe(taps.pads)} is not less than its {describe(taps.kernel)} kernel",
    )
    attrs: dict[str, Any] = {"kernel": taps.kernel, "strides": taps.strides, "pads": taps.pads * 2}
    attrs["rounding"] = rounding(settings, taps)
    if kind == "mean":
        return [ops.avg_pool(x, count_pads=any(taps.pads), **attrs)]
    return [ops.max_pool(x, **attrs), *([ops.max_pool_indices(x, **attrs)] if with_indices else [])]


def _global_pooling(site: Site, kind: Literal["max", "mean"], with_indices: bool) -> list[Tensor]:
    for known, value in site.spec.pooling_param.ListFields():
        neutral = {"kernel": 0, "pad": 0, "stride": 1}.get(known.name.split("_")[0], value)
        require(value == neutral, f"global pooling cannot have {known.name}: {value}")
    tops = [ops.global_pool(site.x, kind=kind)]
    if with_indices and kind == "max":
        cells = ops.reshape(site.x, shape=(0, 0, 1, -1))
        tops.append(ops.top_indices(cells, count=1))
    return tops


@layer_type("SPP", reads="spp_param")
def spatial_pyramid(site: Site) -> Tensor:
    settings = site.spec.spp_param
    if settings.pyramid_height == 1:
        return ops.global_pool(site.x, kind=_pool_kind(settings.pool))
    return ops.pyramid_pool(site.x, levels=settings.pyramid_height, kind=_pool_kind(settings.pool))


@layer_type("Upsample", reads="upsample_param", source="darknet converters")
def upsample(site: Site) -> Tensor:
    scale = site.spec.upsample_param.scale
    require(site.spec.upsample_param.HasField("scale"), "it needs a scale: forks' defaults differ")
    require(scale >= 1 and scale.is_integer(), f"it needs a whole scale, not {scale:g}")
    return ops.upsample(site.x, factors=(int(scale), int(scale)))


@layer_type("Interp", reads="interp_param", bottoms=(1, 2), source="DeepLab, PSPNet")
def interp(site: Site) -> Tensor:
    settings, x = site.spec.interp_param, site.x
    require(max(settings.pad_beg, settings.pad_end) <= 0, "its pads can only crop: 0 or less")
    if settings.pad_beg or settings.pad_end:
        for axis in (2, 3):
            x = x.slice(axis, -settings.pad_beg, settings.pad_end or END)
    by_factor = settings.HasField("zoom_factor") or settings.HasField("shrink_factor")
    by_size = settings.HasField("height") or settings.HasField("width")
    require(
        by_factor + by_size + len(site.bottoms) == 2,
        "it needs just one of: zoom_factor or shrink_factor, height and width, a second bottom",
    )
    if by_factor:
        return ops.zoom(x, shrink=settings.shrink_factor, factor=settings.zoom_factor)
    if by_size:
        return ops.resize_bilinear(x, size=(settings.height, settings.width))
    return ops.resize_like(x, site.bottoms[1])
