"""darknet's activations, as ops."""

from collections.abc import Mapping
from typing import Any

from ir_convert.draft import Tensor
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.network import Network

ACTIVATIONS: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "linear": ("Identity", {}),
    "elu": ("Elu", {}),
    "gelu": ("Gelu", {}),
    "hard_mish": ("HardMish", {}),
    "hardtan": ("Clip", {"low": -1.0, "high": 1.0}),
    "leaky": ("LeakyRelu", {"slope": 0.1}),
    "lhtan": ("LeakyHardTanh", {}),
    "loggy": ("Loggy", {}),
    "logistic": ("Sigmoid", {}),
    "mish": ("Mish", {}),
    "normalize_channels": ("NormalizeChannels", {"kind": "relu"}),
    "normalize_channels_softmax": ("NormalizeChannels", {"kind": "exp"}),
    "normalize_channels_softmax_maxval": ("NormalizeChannels", {"kind": "shifted_exp"}),
    "plse": ("Plse", {}),
    "ramp": ("Ramp", {}),
    "relie": ("LeakyRelu", {"slope": 0.01}),
    "relu": ("Relu", {}),
    "relu6": ("Clip", {"low": 0.0, "high": 6.0}),
    "revleaky": ("LeakyRelu", {"slope": 0.1}),
    "selu": ("Selu", {}),
    "stair": ("Stair", {}),
    "swish": ("Swish", {}),
    "tanh": ("Tanh", {}),
}


def activation_of(net: Network, section: Section, default: str) -> str:
    choices = ACTIVATIONS.keys() - net.dialect.other.own_activations
    return section.word("activation", default, sorted(choices), fallback="relu")


def activate(x: Tensor, name: str) -> Tensor:
    op, attrs = ACTIVATIONS[name]
    return x if name == "linear" else x.builder.apply(op, [x], attrs)
