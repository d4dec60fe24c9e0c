"""Layers other than convolutions that hold weights or statistics."""

from typing import Literal

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.caffe.fillers import constant
from ir_convert.frontends.caffe.site import Site
from ir_convert.frontends.caffe.table import layer_type
from ir_convert.schema import caffe
from ir_convert.shapes import Shape, axis_index, describe


def flattened(x: Tensor, start: int) -> Tensor:
    """x with its axes from `start` on merged into one, which is of size 1 if there are none."""
    if x.rank <= start:
        return ops.reshape(x, shape=(0,) * x.rank + (1,))
    return x if x.rank == start + 1 else ops.flatten(x, start=start)


def _channels(x: Tensor) -> Shape:
    return (x.shape[axis_index(1, x.shape)],)


@layer_type("InnerProduct", reads="inner_product_param", learns=True)
def inner_product(site: Site) -> Tensor:
    settings = site.spec.inner_product_param
    require(settings.num_output, "it needs num_output")
    site.refuse_in_place()
    axis = axis_index(settings.axis, site.x.shape)
    x = flattened(site.x, axis) if axis else ops.reshape(site.x, shape=(1, -1))
    shape = (settings.num_output, x.shape[-1])
    if settings.transpose:
        weight = site.kernel(shape[::-1], settings.weight_filler).transpose(1, 0)
    else:
        weight = site.kernel(shape, settings.weight_filler)
    bias = site.weight("bias", shape[:1], settings.bias_filler) if settings.bias_term else None
    y = ops.dense(x, weight, bias)
    return y if axis else ops.reshape(y, shape=(-1,))


@layer_type("Embed", reads="embed_param", learns=True)
def embed(site: Site) -> Tensor:
    settings = site.spec.embed_param
    shape = (settings.input_dim, settings.num_output)
    y = ops.gather(site.kernel(shape, settings.weight_filler), site.x)
    return y + site.weight("bias", shape[1:], settings.bias_filler) if settings.bias_term else y


@layer_type("BatchNorm", reads="batch_norm_param", learns=True)
def batch_norm(site: Site) -> Tensor:
    settings, shape = site.spec.batch_norm_param, _channels(site.x)
    sums = site.values(shape), site.values(shape, constant(1))
    (count,) = site.values((1,), constant(1))
    with np.errstate(all="ignore"):
        mean, variance = (values * (1 / count if count else 0) for values in sums)
    is_given = settings.HasField("use_global_stats")
    by_batch = not settings.use_global_stats if is_given else site.layer.is_in_training_mode
    stored: Literal["frozen", "rolling"] = "frozen" if settings.use_global_stats else "rolling"
    return ops.batch_norm(
        site.x,
        site.stored("mean", mean, "statistic"),
        site.stored("variance", variance, "statistic"),
        epsilon=settings.eps,
        statistics="batch" if by_batch and not site.shop.overrides_training_mode else stored,
        rolling_rate=round(1 - settings.moving_average_fraction, 7),
    )


def _operand(
    site: Site, settings: caffe.ScaleParameter | caffe.BiasParameter, role: str, start: float
) -> Tensor:
    """What Scale multiplies by or Bias adds: the second bottom, or else a weight."""
    if len(site.bottoms) == 2:
        return site.bottoms[1]
    count, shape = settings.num_axes, site.x.shape
    spanned = shape[axis_index(settings.axis, shape) :] if count else ()
    fault = f"{describe(shape)} does not have {count} axes from axis {settings.axis} on"
    require(-1 <= count <= len(spanned), fault)
    filler = settings.filler if settings.HasField("filler") else constant(start)
    return site.weight(role, spanned if count == -1 else spanned[:count], filler)


@layer_type("Scale", reads="scale_param", bottoms=(1, 2), learns=True)
def scale(site: Site) -> Tensor:
    settings = site.spec.scale_param
    gain = _operand(site, settings, "weight", 1)
    bias = site.weight("bias", gain.shape, settings.bias_filler) if settings.bias_term else None
    return ops.scale(site.x, gain, bias, axis=settings.axis)


@layer_type("Bias", reads="bias_param", bottoms=(1, 2), learns=True)
def bias(site: Site) -> Tensor:
    settings = site.spec.bias_param
    return ops.scale(site.x, None, _operand(site, settings, "bias", 0), axis=settings.axis)


@layer_type("PReLU", reads="prelu_param", learns=True)
def prelu(site: Site) -> Tensor:
    settings = site.spec.prelu_param
    filler = settings.filler if settings.HasField("filler") else constant(0.25)
    shape = () if settings.channel_shared else _channels(site.x)
    return ops.prelu(site.x, site.weight("weight", shape, filler))


@layer_type("Normalize", reads="norm_param", learns=True, source="SSD")
def normalize(site: Site) -> Tensor:
    settings, channels = site.spec.norm_param, _channels(site.x)
    filler = settings.scale_filler if settings.HasField("scale_filler") else constant(1)
    gain = site.weight("weight", () if settings.channel_shared else channels, filler)
    axes = tuple(range(1, site.x.rank)) if settings.across_spatial else (1,)
    return ops.scale(ops.l2_normalize(site.x, axes=axes, epsilon=settings.eps), gain)


@layer_type("Parameter", reads="parameter_param", bottoms=0, learns=True)
def parameter(site: Site) -> Tensor:
    return site.weight("weight", tuple(site.spec.parameter_param.shape.dim))
