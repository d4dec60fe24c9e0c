"""Arithmetic and activations."""

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.kernels.table import KERNELS, Backward, Deltas, backward, kernel

UFUNCS = {
    "Abs": np.absolute,
    "Add": np.add,
    "Div": np.divide,
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": np.log,
    "MatMul": np.matmul,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Pow": np.power,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
for _op, _ufunc in UFUNCS.items():
    KERNELS.add(_op, _ufunc)

# A tie in Max or Min goes to b. That makes the slope of relu and of clipping 0 at their corners.
_UFUNC_BACKWARDS: dict[str, Backward] = {
    "Abs": lambda d, y, x: [lambda: d * np.sign(x)],
    "Add": lambda d, y, a, b: [lambda: d, lambda: d],
    "Div": lambda d, y, a, b: [lambda: d / b, lambda: -d * y / b],
    "Exp": lambda d, y, x: [lambda: d * y],
    "Log": lambda d, y, x: [lambda: d / x],
    "MatMul": lambda d, y, a, b: [lambda: d @ b.mT, lambda: a.mT @ d],
    "Max": lambda d, y, a, b: [lambda: d * (a > b), lambda: d * (a <= b)],
    "Min": lambda d, y, a, b: [lambda: d * (a < b), lambda: d * (a >= b)],
    "Mul": lambda d, y, a, b: [lambda: d * b, lambda: d * a],
    "Pow": lambda d, y, a, b: [
        lambda: np.where(b == 0, 0, d * b * a ** (b - 1)),
        lambda: np.where(a == 0, 0, d * y * np.log(a)),
    ],
    "Sqrt": lambda d, y, x: [lambda: d / (2 * y)],
    "Sub": lambda d, y, a, b: [lambda: d, lambda: -d],
    "Tanh": lambda d, y, x: [lambda: d * (1 - y * y)],
}
for _op, _backward in _UFUNC_BACKWARDS.items():
    backward(UFUNCS[_op])(_backward)


@kernel("Greater")
def greater(a: Array, b: Array) -> Array:
    return np.asarray(a > b, np.float32)


@kernel("Where")
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition != 0, a, b)


@backward(where)
def where_backward(delta: Array, y: Array, condition: Array, a: Array, b: Array) -> Deltas:
    return None, lambda: delta * (condition != 0), lambda: delta * (condition == 0)


@kernel("Sigmoid")
def sigmoid(x: Array) -> Array:
    y: Array = 1 / (1 + np.exp(-x))
    return y


@backward(sigmoid)
def sigmoid_backward(delta: Array, y: Array, x: Array) -> Deltas:
    return [lambda: delta * y * (1 - y)]


@kernel("Relu")
def relu(x: Array) -> Array:
    y: Array = np.maximum(x, 0)
    return y


@backward(relu)
def relu_backward(delta: Array, y: Array, x: Array) -> Deltas:
    return [lambda: delta * (x > 0)]


@kernel("LeakyRelu")
def leaky_relu(x: Array, *, slope: float = 0.1) -> Array:
    pick = np.maximum if slope <= 1 else np.minimum
    y: Array = pick(x, x * slope)
    return y


@backward(leaky_relu)
def leaky_relu_backward(delta: Array, y: Array, x: Array, *, slope: float) -> Deltas:
    return [lambda: delta * ((x > 0) * np.float32(1 - slope) + slope)]


@kernel("Mish")
def mish(x: Array) -> Array:
    # tanh(log(1 + e)) = n / (n + 2), with n = e (e + 2). Past 20 that is 1 in float32.
    e = np.exp(np.minimum(x, 20))
    n = e * (e + 2)
    y: Array = x * (n / (n + 2))
    return y


@backward(mish)
def mish_backward(delta: Array, y: Array, x: Array) -> Deltas:
    e = np.exp(np.minimum(x, 20))
    n = e * (e + 2)
    rise = 4 * (e / (n + 2)) * ((e + 1) / (n + 2))  # the derivative of n / (n + 2)
    return [lambda: delta * (n / (n + 2) + np.minimum(x, 20) * rise)]
