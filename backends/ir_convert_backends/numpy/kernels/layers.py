"""Dense layers, batch norm, softmax and reductions."""

import numpy as np

from ir_convert.graph import Array
from ir_convert.windows import Ints
from ir_convert_backends.numpy.kernels.conv import add_bias
from ir_convert_backends.numpy.kernels.table import kernel


@kernel("Dense")
def dense(x: Array, weight: Array, bias: Array | None = None) -> Array:
    y = x @ weight.T
    return y if bias is None else y + bias


def deviation(variance: Array, epsilon: float, outside: bool) -> Array:
    return np.asarray(np.sqrt(variance) + epsilon if outside else np.sqrt(variance + epsilon))


@kernel("BatchNorm", when=lambda call: call.attrs["statistics"] != "batch")
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    gain: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    epsilon_outside: bool = False,
) -> Array:
    per_channel = (-1, *[1] * (x.ndim - 2))
    factor = (1 if gain is None else gain) / deviation(variance, epsilon, epsilon_outside)
    y = x - mean.reshape(per_channel)
    y *= factor.reshape(per_channel)
    return add_bias(y, bias)


@kernel("Softmax")
def softmax(x: Array, *, axis: int = 1) -> Array:
    powers: Array = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers


@kernel("Reduce")
def reduce_axes(x: Array, *, kind: str, axes: Ints, keep: bool = True) -> Array:
    return np.asarray(getattr(x, kind)(axis=axes, keepdims=keep))
