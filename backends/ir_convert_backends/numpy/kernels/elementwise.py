"""Arithmetic and activations."""

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.kernels.table import KERNELS, kernel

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


@kernel("Greater")
def greater(a: Array, b: Array) -> Array:
    return np.asarray(a > b, np.float32)


@kernel("Where")
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition != 0, a, b)


@kernel("Sigmoid")
def sigmoid(x: Array) -> Array:
    y: Array = 1 / (1 + np.exp(-x))
    return y


@kernel("Relu")
def relu(x: Array) -> Array:
    y: Array = np.maximum(x, 0)
    return y


@kernel("LeakyRelu")
def leaky_relu(x: Array, *, slope: float = 0.1) -> Array:
    pick = np.maximum if slope <= 1 else np.minimum
    y: Array = pick(x, x * slope)
    return y


@kernel("Mish")
def mish(x: Array) -> Array:
    # tanh(log(1 + e)) = n / (n + 2), with n = e (e + 2). Past 20 that is 1 in float32.
    e = np.exp(np.minimum(x, 20))
    n = e * (e + 2)
    y: Array = x * (n / (n + 2))
    return y
