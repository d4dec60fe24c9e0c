"""Activations and per-channel arithmetic. They join the layer before wherever darknet lets them."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ir_convert.errors import require
from ir_convert.frontends.darknet.activations import ACTIVATIONS
from ir_convert.frontends.darknet.dialect import ALEXEYAB, DIALECTS, Dialect
from ir_convert.graph import Call, Node
from ir_convert.opdef import find_op
from ir_convert_backends.darknet.chain import Chain, Layer, Numbers, Place, handles, map_of
from ir_convert_backends.darknet.filters import depthwise

_FILTERS = ("convolutional", "connected")
_ANY_HOST = (*_FILTERS, "local", "shortcut", "activation")
HOSTS = {
    "mish": ("convolutional", "shortcut"),
    "swish": ("convolutional", "shortcut"),
    "hard_mish": ("convolutional",),
    **{name: ("convolutional",) for name in ACTIVATIONS if name.startswith("normalize_channels")},
}
"""Activations that AlexeyAB's CPU code computes in some sections only. Elsewhere it gives zeros."""
_NEVER_WRITTEN = ("linear", "relu6", "revleaky")  # relu6 gives zeros in every section
_LARGEST_SHIFT = 256  # adding more, and taking it off again, would cost values near 1 their digits


def activate(chain: Chain, x: Place, name: str) -> Place:
    hosts = HOSTS.get(name, _ANY_HOST)
    if not chain.open_layer(x, *hosts):
        is_free_standing = "activation" in hosts
        x = chain.add(x, "activation", {}, x.map) if is_free_standing else depthwise(chain, x)
    chain.layers[x.position].section.values["activation"] = name
    return x


def _activation(name: str, chain: Chain, node: Node) -> Place:
    mixes_channels = node.op == "NormalizeChannels"
    return activate(chain, chain.source_map(node) if mixes_channels else chain.source(node), name)


def _register_activation(name: str, dialect: Dialect) -> None:
    op, attrs = ACTIVATIONS[name]
    attrs = find_op(op).complete(attrs)
    handles(op, when=lambda call: call.attrs == attrs, only=dialect)(partial(_activation, name))


for _dialect in DIALECTS.values():
    for _name in ACTIVATIONS.keys() - {*_NEVER_WRITTEN, *_dialect.other.own_activations}:
        _register_activation(_name, _dialect)


def _filter_layer(chain: Chain, x: Place) -> tuple[Place, Layer]:
    """A layer that gives x and whose numbers may be changed: the one that does, or a new one."""
    x = x if chain.open_layer(x, *_FILTERS) else depthwise(chain, x)
    return x, chain.layers[x.position]


def by_row(vector: Numbers | float, like: Numbers) -> Numbers:
    return np.asarray(vector, np.float32).reshape(-1, *[1] * (like.ndim - 1))


def rescale(chain: Chain, x: Place, gain: Numbers | float, shift: Numbers | float) -> Place:
    """x * gain + shift, for numbers or for vectors with one for each channel."""
    if np.all(gain == 1) and not np.any(shift):
        return x
    x, layer = _filter_layer(chain, x)
    arrays = layer.arrays
    scaled = "gain" if "gain" in arrays else "weight"
    arrays[scaled] = arrays[scaled] * by_row(gain, arrays[scaled])
    arrays["bias"] = arrays["bias"] * gain + shift
    return x


def _has_channel_constant(call: Call) -> bool:
    if not any(call.stored) or call.input_shapes[call.stored.index(False)] != call.shape:
        return False
    shape = call.input_shapes[call.stored.index(True)] or ()
    padded = (1,) * (len(call.shape) - len(shape)) + shape
    return prod(shape) == 1 or (len(padded) in (2, 4) and prod(shape) == padded[1])


def _operands(chain: Chain, node: Node) -> tuple[Place, Numbers]:
    constant, index = chain.weights(node, node.stored.index(True)), node.stored.index(False)
    x = chain.source(node, index) if constant.size == 1 else chain.source_map(node, index)
    return x, constant.ravel()


@handles("Add", "Mul", when=_has_channel_constant)
@handles("Div", when=lambda call: call.stored[1] and _has_channel_constant(call))
def arithmetic(chain: Chain, node: Node) -> Place:
    x, constant = _operands(chain, node)
    if node.op == "Add":
        return rescale(chain, x, 1, constant)
    return rescale(chain, x, constant if node.op == "Mul" else 1 / constant, 0)


@handles("Max", when=_has_channel_constant)
def at_least(chain: Chain, node: Node) -> Place:
    x, bound = _operands(chain, node)
    require(np.abs(bound).max() <= _LARGEST_SHIFT, "darknet cannot clip so far from 0")
    return rescale(chain, activate(chain, rescale(chain, x, 1, -bound), "relu"), 1, bound)


def _has_near_bounds(call: Call) -> bool:
    return bool(-_LARGEST_SHIFT <= call.attrs["low"] < call.attrs["high"] <= _LARGEST_SHIFT)


@handles("Clip", when=_has_near_bounds)
def clip(chain: Chain, node: Node) -> Place:
    low, high = node.attrs["low"], node.attrs["high"]
    middle, radius = (high + low) / 2, (high - low) / 2
    x = rescale(chain, chain.source(node), 1 / radius, -middle / radius)
    return rescale(chain, activate(chain, x, "hardtan"), radius, middle)


def _uses_stored_statistics(call: Call) -> bool:
    return call.has_stored_weights and call.attrs["statistics"] != "batch"


@handles("BatchNorm", when=lambda call: _uses_stored_statistics(call) and map_of(call.shape))
def batch_norm(chain: Chain, node: Node) -> Place:
    """Always part of a filter layer: pjreddie's darknet crashes in a lone [batchnorm]."""
    mean, gain, bias = (
        chain.weights(node, 1),
        chain.optional_weights(node, 3),
        chain.optional_weights(node, 4),
    )
    gain = np.ones_like(mean) if gain is None else gain
    bias = np.zeros_like(mean) if bias is None else bias
    deviation = divisor(chain.weights(node, 2), node.attrs)
    x, layer = _filter_layer(chain, chain.source_map(node))
    if "gain" in layer.arrays:
        return rescale(chain, x, gain / deviation, bias - mean * gain / deviation)
    layer.section.values = {"batch_normalize": "1", **layer.section.values}
    centre = mean - layer.arrays["bias"]
    layer.arrays |= {"gain": gain, "bias": bias, "mean": centre, "divisor": deviation}
    return x


def divisor(variance: Numbers, attrs: Mapping[str, Any]) -> Numbers:
    """What a BatchNorm with these attributes divides by."""
    exact, epsilon = variance.astype(np.float64), float(attrs["epsilon"])
    return np.sqrt(exact) + epsilon if attrs.get("epsilon_outside") else np.sqrt(exact + epsilon)


def stored_arrays(layer: Layer, dialect: Dialect, *, for_both_forks: bool) -> dict[str, Numbers]:
    """A layer's numbers, with the variance that gives its divisor under this fork's epsilon."""
    arrays = dict(layer.arrays)
    if "divisor" not in arrays:
        return arrays
    wanted = arrays.pop("divisor")
    if for_both_forks:
        # From a variance of 1 up, the forks' divisors agree to 4e-6. Doubling a filter is exact.
        lift = np.exp2(np.clip(np.ceil(-np.log2(np.maximum(wanted, 1e-30))), 0, 32))
        arrays["weight"] = arrays["weight"] * by_row(lift, arrays["weight"])
        arrays["mean"], wanted = arrays["mean"] * lift, wanted * lift
    epsilon = dialect.batch_norm["epsilon"]
    if dialect is ALEXEYAB:
        variance = np.maximum(wanted**2 - epsilon, 0)
    else:
        variance = np.maximum(wanted - epsilon, 0) ** 2
    # The gain makes up for a divisor below the least that the epsilon allows.
    arrays["gain"] = arrays["gain"] * divisor(variance, dialect.batch_norm) / wanted
    return arrays | {"variance": variance}
