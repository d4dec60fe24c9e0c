"""Dense layers, batch norm, softmax and reductions."""

from math import prod

import numpy as np

from ir_convert.graph import Array
from ir_convert.windows import Ints
from ir_convert_backends.numpy.kernels.conv import add_bias, by_channel, channel_sums
from ir_convert_backends.numpy.kernels.table import Deltas, backward, kernel


@kernel("Dense")
def dense(x: Array, weight: Array, bias: Array | None = None) -> Array:
    y = x @ weight.T
    return y if bias is None else y + bias


@backward(dense)
def dense_backward(
    delta: Array, y: Array, x: Array, weight: Array, bias: Array | None = None
) -> Deltas:
    rows = delta.reshape(-1, len(weight))
    return lambda: delta @ weight, lambda: rows.T @ x.reshape(len(rows), -1), lambda: delta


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
    divisor = deviation(variance, epsilon, epsilon_outside)
    factor: Array = np.divide(1 if gain is None else gain, divisor)
    y = x - by_channel(mean, x)
    y *= by_channel(factor, x)
    return add_bias(y, bias)


@backward(batch_norm)
def batch_norm_backward(
    delta: Array,
    y: Array,
    x: Array,
    mean: Array,
    variance: Array,
    gain: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float,
    epsilon_outside: bool,
) -> Deltas:
    """The exact derivative, where the statistics do not depend on x."""
    divisor = deviation(variance, epsilon, epsilon_outside)
    factor: Array = np.divide(1 if gain is None else gain, divisor)

    def gain_delta() -> Array:
        return channel_sums(delta * (x - by_channel(mean, x))) / divisor

    root = np.sqrt(variance) if epsilon_outside else divisor
    return (
        lambda: delta * by_channel(factor, x),
        lambda: -factor * channel_sums(delta),
        lambda: -factor * gain_delta() / (2 * root),
        gain_delta,
        lambda: channel_sums(delta),
    )


def batch_statistics(x: Array) -> tuple[Array, Array]:
    """Each channel's mean and variance. darknet's variance divides by one less than the count."""
    count = x.size // x.shape[1]
    mean = channel_sums(x) / count
    centred = x - by_channel(mean, x)
    return mean, channel_sums(np.square(centred, out=centred)) / (count - 1)


def rolling_batch_norm_backward(
    delta: Array,
    y: Array,
    x: Array,
    mean: Array,
    variance: Array,
    gain: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float,
    epsilon_outside: bool,
    gradient_epsilon: float,
    gradient_epsilon_outside: bool,
) -> Deltas:
    """darknet's backward pass, given `batch_statistics`. It is close to the derivative, no more."""
    count, centred = x.size // x.shape[1], x - by_channel(mean, x)
    total, moment = channel_sums(delta), channel_sums(delta * centred)

    def input_delta() -> Array:
        scale, guarded = 1 if gain is None else gain, variance + gradient_epsilon
        divisor = deviation(variance, gradient_epsilon, gradient_epsilon_outside)
        direct: Array = np.divide(scale, divisor)
        indirect = scale / (count * np.sqrt(guarded))
        result = delta * by_channel(direct, x)
        result -= by_channel(indirect * total, x)
        result -= centred * by_channel(indirect * moment / guarded, x)
        return result

    divisor = deviation(variance, epsilon, epsilon_outside)
    return input_delta, None, None, lambda: moment / divisor, lambda: total


@kernel("Softmax")
def softmax(x: Array, *, axis: int = 1) -> Array:
    powers: Array = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers


@backward(softmax)
def softmax_backward(delta: Array, y: Array, x: Array, *, axis: int) -> Deltas:
    return [lambda: y * (delta - (delta * y).sum(axis, keepdims=True))]


@kernel("Reduce")
def reduce_axes(x: Array, *, kind: str, axes: Ints, keep: bool = True) -> Array:
    return np.asarray(getattr(x, kind)(axis=axes, keepdims=keep))


@backward(reduce_axes)
def reduce_backward(
    delta: Array, y: Array, x: Array, *, kind: str, axes: Ints, keep: bool
) -> Deltas:
    """Among equal maxima, the first in row order takes the delta."""
    delta = delta if keep else np.expand_dims(delta, axes)
    if kind != "max":
        share = delta / (x.size // y.size) if kind == "mean" else delta
        return [lambda: np.broadcast_to(share, x.shape)]
    sizes = [1 if size == kept else size for size, kept in zip(x.shape, delta.shape, strict=True)]
    order = np.arange(prod(sizes)).reshape(sizes)
    places = np.where(x == y.reshape(delta.shape), order, order.size)
    return [lambda: delta * (order == places.min(axes, keepdims=True))]
