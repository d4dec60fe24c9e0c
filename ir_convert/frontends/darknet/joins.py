"""Sections that read earlier layers."""

from functools import reduce

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.darknet.activations import activate, activation_of
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.frontends.darknet.learnt import flat
from ir_convert.frontends.darknet.network import Network, section_type
from ir_convert.shapes import describe


@section_type("route")
def route(net: Network, section: Section) -> Tensor:
    parts = net.earlier(section, "layers")
    groups, group = section.integer("groups", 1, least=1), section.integer("group_id", 0)
    maps = [x.shape[2:] or (1, 1) for x in parts]
    differ = len(set(maps)) > 1 or any(x in net.not_maps for x in parts)
    if differ or any(x.rank == 2 for x in parts):
        parts = [flat(x) for x in parts]
    if groups > 1:
        parts = [ops.chunk(x, parts=groups, index=group) for x in parts]
    if len(parts) > 1:
        joined = ops.concat(*parts)
    else:
        joined = parts[0] if groups > 1 else ops.identity(parts[0])
    if differ:
        net.not_maps[joined] = (
            f"the [route] on line {section.line} joins maps of {' and '.join(map(describe, maps))} "
            "into a flat vector: are width and height multiples of the network's largest stride?"
        )
    return joined


@section_type("shortcut")
def shortcut(net: Network, section: Section) -> Tensor:
    terms = [net.previous, *net.earlier(section, "from")]
    if len(terms) > 2 and net.dialect is not ALEXEYAB:
        raise section.fault("from", "lists several layers, and pjreddie's darknet reads only one")
    alpha, beta = section.real("alpha", 1), section.real("beta", 1)
    weights = _shortcut_weights(net, section, len(terms))
    total = terms[0]
    if weights is None:
        for term in terms[1:]:
            total = _added(net, total, term, alpha, beta)
    else:
        x = net.image()
        fitted = [x, *(t if t.shape == x.shape else _added(net, x * 0, t) for t in terms[1:])]
        total = reduce(ops.add, (t * weights.slice(0, i, i + 1) for i, t in enumerate(fitted)))
    return activate(total, activation_of(net, section, "linear"))


def _added(net: Network, x: Tensor, other: Tensor, alpha: float = 1, beta: float = 1) -> Tensor:
    if x.shape == other.shape:
        return x * alpha + other * beta
    x, other = net.image(x), net.image(other)
    if x.shape[2:] != other.shape[2:]:
        reason = (
            "darknet sampled maps of different sizes; AlexeyAB's has stopped at an assertion "
            "since January 2020, or added them as flat vectors if built without assertions"
        )
        announce = net.dialect is ALEXEYAB
        if net.options.reading("shortcut", "sampled", reason, announce=announce) == "flat":
            vectors = net.image(flat(x)), net.image(flat(other))
            return ops.reshape_like(ops.shortcut(*vectors, alpha=alpha, beta=beta), x)
    return ops.shortcut(x, other, alpha=alpha, beta=beta)


def _shortcut_weights(net: Network, section: Section, count: int) -> Tensor | None:
    """Each term's normalised weights, along the first axis."""
    kind = section.word("weights_type", "none", ("none", "per_feature", "per_layer", "per_channel"))
    rule = section.word("weights_normalization", "none", ("none", "relu", "avg_relu", "softmax"))
    if kind == "none":
        return None
    channels = net.previous.shape[1] if kind == "per_channel" else 1
    weights = net.parameter(section, "weight", (count, channels, 1, 1), "weight", centre=1)
    if rule == "none":
        return weights
    if rule == "softmax":
        shares = ops.exp(weights - ops.reduce(weights, kind="max", axes=(0,)))
    else:
        shares = weights.maximum(0.001)
    return shares / (ops.reduce(shares, kind="sum", axes=(0,)) + 0.0001)


@section_type("scale_channels", "sam")
def product(net: Network, section: Section) -> Tensor:
    factors = net.image()
    source = net.image(net.earlier(section, "from")[0])
    expected = source.shape[1:]
    if section.type == "scale_channels":
        expected = (1, *expected[1:]) if section.flag("scale_wh") else (expected[0], 1, 1)
    found = describe(factors.shape[1:])
    require(factors.shape[1:] == expected, f"it needs {describe(expected)} factors, not {found}")
    return activate(source * factors, activation_of(net, section, "linear"))
