"""Sections that work on the previous layer alone, with no weights."""

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.frontends.darknet.activations import activate, activation_of
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.frontends.darknet.learnt import blurred, flat, strides_of
from ir_convert.frontends.darknet.network import Network, section_type
from ir_convert.frontends.padding import split_pads
from ir_convert.ops.spatial import LOWEST
from ir_convert.shapes import describe


@section_type("maxpool", "local_avgpool")
def pool(net: Network, section: Section) -> Tensor:
    x, strides = net.image(), strides_of(section)
    size = section.integer("size", section.integer("stride", 1), least=1)
    padding = section.integer("padding", size - 1, least=0)
    antialiasing = section.integer("antialiasing", 0) if section.type == "maxpool" else 0
    if section.type == "maxpool" and section.flag("maxpool_depth"):
        y = _depth_maximum(x, section.integer("out_channels", 1, least=1))
    else:
        own_strides = (1, 1) if antialiasing else strides
        pads = net.window_pads(x, size, own_strides, split_pads((padding, padding)))
        op = ops.max_pool if section.type == "maxpool" else ops.avg_pool
        y = op(x, kernel=(size, size), strides=own_strides, pads=pads)
    return blurred(y, antialiasing, strides) if antialiasing else y


def _depth_maximum(x: Tensor, channels: int) -> Tensor:
    """Channel g of the result is the maximum of channels g, g + `channels`, and so on."""
    if missing := -x.shape[1] % channels:
        x = ops.pad(x, pads=(0, 0, 0, 0, 0, missing, 0, 0), value=LOWEST)
    stacked = x.reshape(x.shape[0], x.shape[1] // channels, channels, -1)
    best = ops.reduce(stacked, kind="max", axes=(1,), keep=False)
    return ops.reshape_like(best, x.slice(1, 0, channels))


@section_type("avgpool")
def avgpool(net: Network, section: Section) -> Tensor:
    return ops.global_pool(net.image())


@section_type("upsample")
def upsample(net: Network, section: Section) -> Tensor:
    stride, scale = section.integer("stride", 2), section.real("scale", 1)
    if stride >= 0:
        return ops.upsample(net.image(), factors=(stride, stride)) * scale
    x, block = net.image(), (-stride, -stride)
    if any(size % stride for size in x.shape[2:]):
        fault = f"does not divide a {describe(x.shape[2:])} map, whose rows darknet then misreads"
        raise section.fault("stride", fault)
    return ops.avg_pool(x, kernel=block, strides=block) * (scale * stride**2)


@section_type("reorg", "reorg_old", "reorg3d")
def reorg(net: Network, section: Section) -> Tensor:
    x, block = net.image(), section.integer("stride", 1, least=1)
    if section.flag("flatten"):
        if block > 1 or section.flag("extra"):
            raise section.fault("flatten", "is implemented only with stride=1 and no extra")
        n, channels = x.shape[:2]
        matrix = (-1, channels) if section.flag("reverse") else (channels, -1)
        return ops.reshape_like(x.reshape(n, *matrix).transpose(0, 2, 1), x)
    if extra := section.integer("extra", 0, least=0):
        return ops.pad(flat(x), pads=(0, 0, 0, extra))
    if section.flag("reverse"):
        return ops.depth_to_space(x, block=block)
    if section.type == "reorg":
        reason = "[reorg] meant that, except in AlexeyAB's fork from March 2018 to May 2019"
        announce = net.dialect is ALEXEYAB and net.weights is not None
        shuffle = net.options.reading("reorg", "shuffle", reason, announce=announce) == "shuffle"
    else:
        shuffle = section.type == "reorg_old"
    return ops.reorg(x, block=block) if shuffle else ops.space_to_depth(x, block=block)


@section_type("crop")
def crop(net: Network, section: Section) -> Tensor:
    height, width = section.integer("crop_height", 1), section.integer("crop_width", 1)
    y = ops.center_crop(net.image(), height=height, width=width)
    return y if section.flag("noadjust") else ops.power(y, scale=2, shift=-1)


@section_type("normalization")
def normalization(net: Network, section: Section) -> Tensor:
    x, size = net.image(), section.integer("size", 5, least=1)
    if size // 2 > x.shape[1]:
        raise section.fault("size", f"makes darknet read past its {x.shape[1]} channels")
    return ops.lrn(
        x,
        size=size,
        alpha=section.real("alpha", 0.0001) * size,
        beta=section.real("beta", 0.75),
        bias=section.real("kappa", 1),
        less_channel=size // 2 if size // 2 < x.shape[1] else -1,
    )


@section_type("l2norm")
def l2norm(net: Network, section: Section) -> Tensor:
    return ops.l2_normalize(net.previous)


@section_type("dropout")
def dropout(net: Network, section: Section) -> Tensor:
    ratio = section.real("probability", 0.2 if net.dialect is ALEXEYAB else 0.5)
    return ops.dropout(net.previous, ratio=ratio)


@section_type("activation")
def activation(net: Network, section: Section) -> Tensor:
    return activate(net.previous, activation_of(net, section, "linear"))


@section_type("empty")
def empty(net: Network, section: Section) -> Tensor:
    return net.previous
