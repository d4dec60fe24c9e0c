"""Activations, arithmetic, and normalisation without weights."""

import math
from functools import reduce

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.caffe.site import Site
from ir_convert.frontends.caffe.table import MANY, layer_type
from ir_convert.shapes import axis_index, describe

layer_type("AbsVal")(lambda site: ops.absolute(site.x))
layer_type("BNLL")(lambda site: ops.softplus(site.x))
layer_type("Sigmoid", reads="sigmoid_param")(lambda site: ops.sigmoid(site.x))
layer_type("TanH", reads="tanh_param")(lambda site: ops.tanh(site.x))
layer_type("Mish", source="darknet converters")(lambda site: ops.mish(site.x))


@layer_type("ReLU", reads="relu_param")
def relu(site: Site) -> Tensor:
    slope = site.spec.relu_param.negative_slope
    return ops.leaky_relu(site.x, slope=slope) if slope else ops.relu(site.x)


@layer_type("ReLU6", reads="relu_param", source="MobileNet")
def relu6(site: Site) -> Tensor:
    require(not site.spec.relu_param.negative_slope, "forks differ on its negative_slope")
    return ops.clip(site.x, low=0, high=6)


@layer_type("ELU", reads="elu_param")
def elu(site: Site) -> Tensor:
    return ops.elu(site.x, alpha=site.spec.elu_param.alpha)


@layer_type("Swish", reads="swish_param")
def swish(site: Site) -> Tensor:
    return ops.swish(site.x, beta=site.spec.swish_param.beta)


@layer_type("Clip", reads="clip_param")
def clip(site: Site) -> Tensor:
    settings = site.spec.clip_param
    require(settings.HasField("min") and settings.HasField("max"), "it needs min and max")
    return ops.clip(site.x, low=settings.min, high=max(settings.min, settings.max))


@layer_type("Threshold", reads="threshold_param")
def threshold(site: Site) -> Tensor:
    return site.x > site.spec.threshold_param.threshold


@layer_type("Power", reads="power_param")
def power(site: Site) -> Tensor:
    settings = site.spec.power_param
    if settings.power and settings.scale:
        return ops.power(site.x, power=settings.power, scale=settings.scale, shift=settings.shift)
    with np.errstate(all="ignore"):
        return ops.power(site.x, scale=0, shift=np.power(settings.shift, settings.power))


def _log_of_base(base: float) -> float:
    require(base == -1 or (base > 0 and base != 1), f"its base cannot be {base:g}")
    return 1.0 if base == -1 else math.log(base)


@layer_type("Exp", reads="exp_param")
def exp(site: Site) -> Tensor:
    settings = site.spec.exp_param
    rate = 0.0 if settings.base == 1 else _log_of_base(settings.base)
    return ops.exp(site.x * (settings.scale * rate) + settings.shift * rate)


@layer_type("Log", reads="log_param")
def log(site: Site) -> Tensor:
    settings = site.spec.log_param
    return ops.log(site.x * settings.scale + settings.shift) / _log_of_base(settings.base)


@layer_type("Dropout", reads="dropout_param")
def dropout(site: Site) -> Tensor:
    settings = site.spec.dropout_param
    is_random = site.layer.is_in_training_mode and not site.shop.overrides_training_mode
    require(not is_random, "its own `phase: TRAIN` makes it random at inference: remove that line")
    y = ops.dropout(site.x, ratio=settings.dropout_ratio)
    return y if settings.scale_train else y * (1 - settings.dropout_ratio)


@layer_type("Softmax", reads="softmax_param")
def softmax(site: Site) -> Tensor:
    return ops.softmax(site.x, axis=axis_index(site.spec.softmax_param.axis, site.x.shape))


def _check_same_shape(first: Tensor, *others: Tensor) -> None:
    for other in others:
        fault = f"its bottoms are {describe(first.shape)} and {describe(other.shape)}"
        require(other.shape == first.shape, f"{fault}, and must have one shape")


@layer_type("Eltwise", reads="eltwise_param", bottoms=(2, MANY))
def eltwise(site: Site) -> Tensor:
    settings, count = site.spec.eltwise_param, len(site.bottoms)
    _check_same_shape(*site.bottoms)
    fault = f"it has {len(settings.coeff)} coeff for {count} bottoms"
    require(len(settings.coeff) in (0, count), fault)
    if settings.operation == settings.PROD:
        require(not settings.coeff, "PROD takes no coeff")
        return reduce(ops.mul, site.bottoms)
    site.refuse_in_place()
    if settings.operation == settings.MAX:
        return reduce(ops.maximum, site.bottoms)
    first, *factors = settings.coeff or [1.0] * count
    total = site.x * first
    for x, factor in zip(site.bottoms[1:], factors, strict=True):
        total = total - x if factor == -1 else total + x * factor
    return total


@layer_type("Axpy", bottoms=3, source="SENet")
def axpy(site: Site) -> Tensor:
    gate, x, y = site.bottoms
    _check_same_shape(x, y)
    fault = f"a gate of {describe(gate.shape)} is not one value for each map of {describe(x.shape)}"
    require(gate.shape[:2] == x.shape[:2] and math.prod(gate.shape[2:]) == 1, fault)
    if gate.rank != x.rank:
        gate = ops.reshape(gate, shape=(0, 0) + (1,) * (x.rank - 2))
    return gate * x + y


@layer_type("Reduction", reads="reduction_param")
def reduction(site: Site) -> Tensor:
    settings, x = site.spec.reduction_param, site.x
    axes = tuple(range(axis_index(settings.axis, x.shape), x.rank))
    if settings.operation == settings.ASUM:
        x = ops.absolute(x)
    elif settings.operation == settings.SUMSQ:
        x = x * x
    is_mean = settings.operation == settings.MEAN
    return ops.reduce(x, kind="mean" if is_mean else "sum", axes=axes, keep=False) * settings.coeff


@layer_type("LRN", reads="lrn_param")
def lrn(site: Site) -> Tensor:
    settings = site.spec.lrn_param
    require(settings.local_size % 2, f"its local_size must be odd, not {settings.local_size}")
    within = settings.norm_region == settings.WITHIN_CHANNEL
    if not within:
        site.refuse_in_place()
    return ops.lrn(
        site.x,
        size=settings.local_size,
        alpha=settings.alpha,
        beta=settings.beta,
        bias=1 if within else settings.k,
        within_channel=within,
    )


@layer_type("MVN", reads="mvn_param")
def mvn(site: Site) -> Tensor:
    settings, x = site.spec.mvn_param, site.x
    if x.rank < 4:  # Caffe's result always has four axes
        x = ops.reshape(x, shape=(0,) * x.rank + (1,) * (4 - x.rank))
    axes = tuple(range(1 if settings.across_channels else 2, x.rank))
    if settings.normalize_variance:
        return ops.standardize(x, axes=axes, epsilon=settings.eps, epsilon_outside=True)
    return x - ops.reduce(x, kind="mean", axes=axes)
