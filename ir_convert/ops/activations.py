"""Activation functions."""

import math
from typing import Literal

from ir_convert.draft import Tensor
from ir_convert.opdef import composite, core, same_shape
from ir_convert.ops.elementwise import absolute, aligned, exp, floor, log
from ir_convert.ops.reduction import check_per_channel, reduce
from ir_convert.shapes import Shape, axis_index


@core("Sigmoid")
def sigmoid(x: Tensor) -> Shape:
    """1 / (1 + exp(-x))."""
    return x.shape


@core("Tanh")
def tanh(x: Tensor) -> Shape:
    """The hyperbolic tangent."""
    return x.shape


@composite("Relu", same_shape)
def relu(x: Tensor) -> Tensor:
    """x above 0, else 0."""
    return x.maximum(0)


@composite("LeakyRelu", same_shape)
def leaky_relu(x: Tensor, *, slope: float = 0.1) -> Tensor:
    """x above 0, else slope * x."""
    return relu(x) - relu(-x) * slope


def _prelu_shape(x: Tensor, slope: Tensor) -> Shape:
    if slope.shape not in ((), (1,)):
        check_per_channel(slope, x.shape[axis_index(1, x.shape)])
    return x.shape


@composite("PRelu", _prelu_shape)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """LeakyRelu with a learnt slope: one for each channel, or one for all."""
    return relu(x) - relu(-x) * aligned(slope, x, 1)


@composite("Clip", same_shape)
def clip(x: Tensor, *, low: float, high: float) -> Tensor:
    """x held between `low` and `high`."""
    return x.maximum(low).minimum(high)


@composite("Elu", same_shape)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x above 0, else alpha (exp(x) - 1)."""
    return relu(x) + (exp(x.minimum(0)) - 1) * alpha


@composite("Selu", same_shape)
def selu(x: Tensor, *, alpha: float = 1.6732, gain: float = 1.0507) -> Tensor:
    """Elu times a gain. The defaults are darknet's rounded constants."""
    return elu(x, alpha=alpha) * gain


@composite("Softplus", same_shape)
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    return relu(x) + log(exp(-absolute(x)) + 1)


@composite("Mish", same_shape)
def mish(x: Tensor) -> Tensor:
    """x tanh(softplus(x))."""
    return x * tanh(softplus(x))


@composite("Swish", same_shape)
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    """x sigmoid(beta x)."""
    return x * sigmoid(x * beta)


@composite("Gelu", same_shape)
def gelu(x: Tensor) -> Tensor:
    """GELU in its tanh form."""
    return x * 0.5 * (tanh((x * x * x * 0.044715 + x) * math.sqrt(2 / math.pi)) + 1)


@composite("HardMish", same_shape)
def hard_mish(x: Tensor) -> Tensor:
    """x above 0, x^2 / 2 + x down to -2, then 0."""
    return x * clip(x * 0.5 + 1, low=0, high=1)


@composite("Loggy", same_shape)
def loggy(x: Tensor) -> Tensor:
    """2 sigmoid(x) - 1."""
    return sigmoid(x) * 2 - 1


@composite("Ramp", same_shape)
def ramp(x: Tensor) -> Tensor:
    """relu(x) + 0.1 x."""
    return relu(x) + x * 0.1


@composite("LeakyHardTanh", same_shape)
def leaky_hard_tanh(x: Tensor) -> Tensor:
    """x from 0 to 1, with slope 0.001 outside."""
    inside = clip(x, low=0, high=1)
    return inside + (x - inside) * 0.001


@composite("Plse", same_shape)
def plse(x: Tensor) -> Tensor:
    """x / 8 + 0.5 from -4 to 4, with slope 0.01 outside."""
    inside = clip(x, low=-4, high=4)
    return inside * 0.125 + 0.5 + (x - inside) * 0.01


@composite("Stair", same_shape)
def stair(x: Tensor) -> Tensor:
    """Level from each even number to the next odd one, and rising with slope 1 in between."""
    pairs = floor(x * 0.5)
    return pairs + relu(x - pairs * 2 - 1)


@composite("NormalizeChannels")
def normalize_channels(
    x: Tensor, *, kind: Literal["relu", "exp", "shifted_exp"] = "relu"
) -> Tensor:
    """relu(x), exp(x) or exp(x - max x), divided by its sum over channels plus 0.0001."""
    if kind == "shifted_exp":
        x = x - reduce(x, kind="max", axes=(1,))
    shares = relu(x) if kind == "relu" else exp(x)
    return shares / (reduce(shares, kind="sum", axes=(1,)) + 0.0001)


@composite("Dropout", same_shape)
def dropout(x: Tensor, *, ratio: float = 0.5) -> Tensor:
    """x at inference. Training drops that share of the values and scales up the rest."""
    return x
