"""Losses that compare a tensor with the truth, value by value."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.errors import ModelError, require
from ir_convert.graph import Array
from ir_convert.shapes import Shape, describe
from ir_convert.training.learner import DeviceArray
from ir_convert.training.losses.base import Context, Loss, truth_array

CustomFunction = Callable[[Array, Any], tuple[float, ArrayLike]]
"""From a tensor and the truth to the cost and its gradient, in NumPy."""

Terms = tuple[DeviceArray, DeviceArray]
_TINY = float(np.finfo(np.float32).tiny)


def _log(xp: Any, p: DeviceArray) -> DeviceArray:
    # A probability that underflows has a sound delta, so it must not look like divergence.
    return xp.log(p.clip(min=_TINY))


def _softmax(xp: Any, p: DeviceArray, truth: DeviceArray) -> Terms:
    return -_log(xp, p) * (truth != 0), truth - p


def _logistic(xp: Any, p: DeviceArray, truth: DeviceArray) -> Terms:
    return -truth * _log(xp, p) - (1 - truth) * _log(xp, 1 - p), truth - p


def _sse(xp: Any, x: DeviceArray, truth: DeviceArray) -> Terms:
    error = truth - x
    return error * error, error


def _l1(xp: Any, x: DeviceArray, truth: DeviceArray) -> Terms:
    error, one = truth - x, xp.ones_like(x)
    return abs(error), xp.where(error > 0, one, -one)


def _smooth(xp: Any, x: DeviceArray, truth: DeviceArray) -> Terms:
    error = truth - x
    return xp.where(abs(error) < 1, error * error, 2 * abs(error) - 1), error.clip(-1, 1)


PLAIN: Mapping[str, Callable[[Any, DeviceArray, DeviceArray], Terms]] = {
    "softmax": _softmax,
    "logistic": _logistic,
    "sse": _sse,
    "L1": _l1,
    "smooth": _smooth,
}


def plain(kind: str, scale: float = 1.0) -> Loss:
    """`scale` multiplies the delta, and not the cost."""

    def loss(x: DeviceArray, truth: Any, context: Context) -> Terms:
        wanted = context.device.put(_like(tuple(x.shape), truth))
        costs, delta = PLAIN[kind](context.device.xp, x, wanted)
        return costs.sum(), delta * scale

    return loss


def custom(function: CustomFunction) -> Loss:
    def loss(x: DeviceArray, truth: Any, context: Context) -> Terms:
        cost, gradient = function(context.device.get(x).copy(), truth)
        delta = np.asarray(np.negative(gradient, dtype=np.float32))
        fault = f"its gradient is {describe(delta.shape)}, and the tensor {describe(x.shape)}"
        require(delta.shape == tuple(x.shape), fault)
        return float(cost), context.device.put(delta)

    return loss


def _like(shape: Shape, truth: Any) -> Array:
    """The truth in the tensor's shape. Whole numbers that lack the class axis become one-hot."""
    array = truth_array(truth)

    def fits(target: Shape) -> bool:
        flat = (*target[:1], prod(target[1:]))
        return _squeezed(array.shape) in (_squeezed(target), _squeezed(flat))

    if fits(shape):
        return np.asarray(array, np.float32).reshape(shape)
    if len(shape) < 2 or array.dtype.kind not in "iu" or not fits((shape[0], *shape[2:])):
        raise ModelError(
            f"the truth is {describe(array.shape)}: expected {describe(shape)}, or class numbers "
            "in an integer array without axis 1"
        )
    for label in array.min(), array.max():
        require(0 <= label < shape[1], f"class {label} is not among the {shape[1]} classes")
    one_hot = np.zeros(shape, np.float32)
    np.put_along_axis(one_hot, array.astype(np.intp).reshape(shape[0], 1, *shape[2:]), 1, axis=1)
    return one_hot


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
