"""Sections that have weights: convolutional, connected and their like."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import Any

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.darknet.activations import activate, activation_of
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.frontends.darknet.network import Network, Role, section_type
from ir_convert.shapes import Shape, describe
from ir_convert.windows import Ints, window_counts

_NORM_ROLES: tuple[Role, ...] = ("gain", "mean", "variance")


def flat(x: Tensor) -> Tensor:
    return x if x.rank == 2 else ops.flatten(x)


def _has_norm(section: Section) -> bool:
    flags = [section.flag(key) for key in ("batch_normalize", "cbn")]  # both count as read
    return any(flags)


def _norm_parameters(net: Network, section: Section, prefix: str, size: int) -> list[Tensor]:
    stored = section.type == "batchnorm" or not section.flag("dontloadscales")
    return [
        net.parameter(section, prefix + role, (size,), role, stored=stored) for role in _NORM_ROLES
    ]


def _normalized(
    net: Network, x: Tensor, bias: Tensor | None, norm: Sequence[Tensor], **attrs: Any
) -> Tensor:
    gain, mean, variance = norm
    return ops.batch_norm(x, mean, variance, gain, bias, **net.dialect.batch_norm | attrs)


def filter_parameters(
    net: Network, section: Section, filters: int, shape: Shape, prefix: str = ""
) -> list[Tensor]:
    """A convolution's kernel, bias and batch-norm vectors. The file has the kernel last."""
    bias = net.parameter(section, f"{prefix}bias", (filters,), "bias")
    norm = _norm_parameters(net, section, prefix, filters) if _has_norm(section) else []
    kernel = net.parameter(
        section,
        f"{prefix}weight",
        shape,
        "weight",
        spread=sqrt(2 * filters / prod(shape)),
        transposed=section.type == "convolutional" and section.flag("flipped"),
    )
    return [kernel, bias, *norm]


def convolve(
    net: Network, x: Tensor, parameters: Sequence[Tensor], op: str = "Conv", **attrs: Any
) -> Tensor:
    kernel, bias, *norm = parameters
    y = net.builder.apply(op, [x, kernel, None if norm else bias], attrs)
    return _normalized(net, y, bias, norm) if norm else y


def connect(net: Network, section: Section, x: Tensor, size: int, prefix: str = "") -> Tensor:
    """A connected block, before its activation. The file has its batch-norm vectors last."""
    x = flat(x)
    bias = net.parameter(section, f"{prefix}bias", (size,), "bias")
    matrix = net.parameter(
        section,
        f"{prefix}weight",
        (size, *x.fixed(x.shape[1])),
        "weight",
        spread=sqrt(2 / x.shape[1]),
        transposed=bool(net.weights and net.weights.header.is_from_2015),
    )
    if not section.flag("batch_normalize"):
        return ops.dense(x, matrix, bias)
    rate = {"rolling_rate": 0.05} if net.dialect is ALEXEYAB else {}
    norm = _norm_parameters(net, section, prefix, size)
    return _normalized(net, ops.dense(x, matrix), bias, norm, **rate)


def padding_of(section: Section, size: int) -> int:
    padding = section.integer("padding", 0, least=0)
    return size // 2 if section.flag("pad") else padding


def strides_of(section: Section) -> Ints:
    stride = section.integer("stride", 1, least=1)
    return tuple(section.integer(key, stride, least=1) for key in ("stride_y", "stride_x"))


def kernel_shape(section: Section, x: Tensor, filters: int, size: int, groups: int) -> Shape:
    if x.shape[1] % groups or filters % groups:
        raise section.fault(
            "groups", f"does not divide {x.shape[1]} channels and {filters} filters"
        )
    return (filters, x.shape[1] // groups, size, size)


def blurred(x: Tensor, antialiasing: int, strides: Ints) -> Tensor:
    """The low-pass filter with which `antialiasing` takes over a layer's stride."""
    taps, padding = ([0.5, 0.5], 0) if antialiasing == 2 else ([0.25, 0.5, 0.25], 1)
    kernel = x.constant(np.tile(np.outer(taps, taps), (x.shape[1], 1, 1, 1)))
    return ops.conv(x, kernel, strides=strides, pads=(padding,) * 4, groups=x.shape[1])


@section_type("convolutional")
def convolutional(net: Network, section: Section) -> Tensor:
    x = net.image()
    filters, size, groups = (section.integer(k, 1, least=1) for k in ("filters", "size", "groups"))
    strides, antialiasing = strides_of(section), section.integer("antialiasing", 0)
    padding, dilation = padding_of(section, size), section.integer("dilation", 1, least=1)
    if size == 1:
        dilation = 1
    if dilation > 1 and 2 * padding != size - 1:
        raise section.fault("dilation", "needs an odd size and pad=1, or darknet miscounts the map")
    shape = kernel_shape(section, x, filters, size, groups)
    if section.text("share_index") is None:
        parameters = filter_parameters(net, section, filters, shape)
    else:
        parameters = _shared_parameters(net, section, shape)
    net.convolutions[net.index] = parameters
    own_strides = (1, 1) if antialiasing else strides
    y = convolve(
        net,
        x,
        parameters,
        strides=own_strides,
        pads=net.window_pads(x, size, own_strides, (padding * dilation,) * 4),
        dilations=(dilation, dilation),
        groups=groups,
    )
    y = activate(y, activation_of(net, section, "logistic"))
    return blurred(y, antialiasing, strides) if antialiasing else y


def _shared_parameters(net: Network, section: Section, shape: Shape) -> list[Tensor]:
    index = net.earlier_index(section, "share_index", section.integer("share_index", 0))
    parameters = net.convolutions.get(index)
    if not parameters or parameters[0].shape != shape:
        raise section.fault("share_index", f"names no convolution with a {describe(shape)} kernel")
    if not _has_norm(section):
        return parameters[:2]
    require(parameters[2:], f"it normalises, but layer {index}, whose weights it shares, does not")
    return parameters


@section_type("deconvolutional")
def deconvolutional(net: Network, section: Section) -> Tensor:
    x = net.image()
    filters, size, stride = (section.integer(k, 1, least=1) for k in ("filters", "size", "stride"))
    parameters = filter_parameters(net, section, filters, (x.shape[1], filters, size, size))
    pads = (padding_of(section, size),) * 4
    y = convolve(net, x, parameters, "ConvTranspose", strides=(stride, stride), pads=pads)
    return activate(y, activation_of(net, section, "logistic"))


@section_type("connected")
def connected(net: Network, section: Section) -> Tensor:
    y = connect(net, section, net.previous, section.integer("output", 1, least=1))
    return activate(y, activation_of(net, section, "logistic"))


@section_type("local")
def local(net: Network, section: Section) -> Tensor:
    x = net.image()
    filters, size, stride = (section.integer(k, 1, least=1) for k in ("filters", "size", "stride"))
    pad = section.integer("pad", 0, least=0)
    if pad and (size, pad) != (3, 1):
        raise section.fault("pad", "works only as pad=1 with size=3, or darknet miscounts the map")
    kernel, strides, pads = (size, size), (stride, stride), (pad,) * 4
    places, depth = window_counts(x.shape[2:], kernel, strides, pads), x.shape[1] * size * size
    bias = net.parameter(section, "bias", (filters, *places), "bias")
    shape = (prod(places), filters, depth)
    weight = net.parameter(section, "weight", shape, "weight", spread=sqrt(2 / depth))
    y = ops.local_conv(x, weight, bias, kernel=kernel, strides=strides, pads=pads)
    return activate(y, activation_of(net, section, "logistic"))


@section_type("batchnorm")
def batchnorm(net: Network, section: Section) -> Tensor:
    x = net.previous
    bias = net.parameter(section, "bias", x.shape[1:2], "bias") if net.batchnorm_bias else None
    return _normalized(net, x, bias, _norm_parameters(net, section, "", x.shape[1]))


@section_type("implicit")
def implicit(net: Network, section: Section) -> Tensor:
    shape = section.integer("filters", 128, least=1), section.integer("atoms", 1, least=1), 1
    centre, spread = section.real("mean", 0), section.real("std", 0.2)
    values = net.parameter(section, "weight", shape, "weight", centre=centre, spread=spread)
    return ops.repeat_batch(values, net.data)
