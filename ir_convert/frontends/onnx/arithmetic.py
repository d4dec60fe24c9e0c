"""ONNX's elementwise ops. Booleans and integers are whole float32 numbers at run time."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.onnx.model import element_type
from ir_convert.frontends.onnx.reader import (
    HANDLERS,
    Known,
    Reader,
    Size,
    Value,
    is_known,
    known,
    reads,
)
from ir_convert.shapes import is_free

_LARGEST = float(np.finfo(np.float32).max)
# A fit of atanh(erf(x)) / x as a polynomial in x^2, on 0 <= x <= 4. erf is then within 6e-8.
_ERF = (1.1283797, 0.10276548, -1.8438146e-4, -6.257217e-4, 8.971345e-5, -5.985842e-6, 1.589694e-7)


def _truncate(x: Tensor) -> Tensor:
    return ops.floor(ops.relu(x)) - ops.floor(ops.relu(-x))


def _erf(x: Tensor) -> Tensor:
    x = ops.clip(x, low=-4, high=4)
    square = x * x
    series = square * _ERF[-1]
    for coefficient in _ERF[-2:0:-1]:
        series = (series + coefficient) * square
    return ops.tanh((series + _ERF[0]) * x)


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.clip(x * alpha + beta, low=0, high=1)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x) if approximate == "tanh" else x * 0.5 * (_erf(x * math.sqrt(0.5)) + 1)


_UNARY: dict[str, Callable[..., Tensor]] = {
    "Abs": ops.absolute,
    "Ceil": lambda x: -ops.floor(-x),
    "Celu": lambda x, alpha=1.0: ops.elu(x / alpha) * alpha,
    "Elu": ops.elu,
    "Erf": _erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, slope=alpha),
    "Log": ops.log,
    "Mish": ops.mish,
    "Neg": operator.neg,
    "Not": lambda x: 1 - x,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ops.relu,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: ops.selu(x, alpha=alpha, gain=gamma),
    "Sigmoid": ops.sigmoid,
    "Sign": lambda x: (x > 0) - (x < 0),
    "Softplus": ops.softplus,
    "Softsign": lambda x: x / (ops.absolute(x) + 1),
    "Sqrt": ops.sqrt,
    "Swish": lambda x, alpha=1.0: ops.swish(x, beta=alpha),
    "Tanh": ops.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: ops.where(x > alpha, x, x.constant(0)),
}
_UNARY_FOLDS: dict[str, Callable[[Known], Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": np.sqrt,
}


@reads(*_UNARY)
def unary(reader: Reader, x: Value, **attrs: Any) -> Value:
    if isinstance(x, np.ndarray) and reader.op in _UNARY_FOLDS:
        reader.reserve(*x.shape)
        return np.asarray(_UNARY_FOLDS[reader.op](reader.plain(x)))
    return _UNARY[reader.op](reader.tensor(x), **attrs)


def _whole_quotient(a: Known, b: Known) -> Any:
    """ONNX rounds a quotient of integers towards zero. Sizes, being positive, may round down."""
    require(np.all(b != 0), "it divides by zero")
    return a // b if object in (a.dtype, b.dtype) else (a - np.fmod(a, b)) // b


_BINARY: dict[str, tuple[Callable[..., Any], Callable[[Tensor, Tensor], Tensor]]] = {
    "Add": (np.add, ops.add),
    "And": (np.logical_and, ops.mul),
    "Div": (np.divide, ops.div),
    "Equal": (np.equal, lambda a, b: 1 - ((a > b) + (a < b))),
    "Greater": (np.greater, ops.greater),
    "GreaterOrEqual": (np.greater_equal, lambda a, b: 1 - (a < b)),
    "Less": (np.less, lambda a, b: a < b),
    "LessOrEqual": (np.less_equal, lambda a, b: 1 - (a > b)),
    "Max": (np.maximum, ops.maximum),
    "Min": (np.minimum, ops.minimum),
    "Mul": (np.multiply, ops.mul),
    "Or": (np.logical_or, ops.maximum),
    "Pow": (lambda a, b: np.power(a, b).astype(a.dtype), ops.pow_),
    "Sub": (np.subtract, ops.sub),
    "Sum": (np.add, ops.add),
}
_LINEAR = ("Add", "Sub", "Mul", "Div")


def _fold(reader: Reader, op: str, a: Known, b: Known) -> Known:
    reader.reserve(*np.broadcast_shapes(a.shape, b.shape))
    dtype = reader.types[0]
    function = _whole_quotient if op == "Div" and dtype.kind != "f" else _BINARY[op][0]
    if object not in (a.dtype, b.dtype):
        return np.asarray(function(a, b))
    if op == "Equal" and b.dtype != object and (b < 0).all():  # how exporters look for a -1
        items = [0 if isinstance(x, Size) or is_free(x) else x for x in reader.items(a, "input")]
        return np.asarray(np.reshape(items, a.shape) == b)
    if op in _LINEAR and dtype.kind != "f":
        a, b = (known([*map(reader.number, reader.items(x, "input"))], x.shape) for x in (a, b))
        return np.asarray(function(a, b), np.result_type(a, b))
    return np.asarray(function(reader.plain(a).astype(dtype), reader.plain(b).astype(dtype)))


def _combine(reader: Reader, op: str, a: Value, b: Value) -> Value:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return _fold(reader, op, a, b)
    dtype = reader.types[0]
    wraps = dtype.kind in "iu" and (dtype.kind == "u" or dtype.itemsize < 4)
    require(not wraps or op not in (*_LINEAR, "Pow"), f"arithmetic in {dtype} is not supported")
    result = _BINARY[op][1](reader.tensor(a), reader.tensor(b))
    if "Equal" in op and dtype.kind == "f":  # built by negation, these would be true of NaN
        for x in map(reader.tensor, (a, b)):
            result *= (x > -np.inf).maximum(x < np.inf)
    return _truncate(result) if op in ("Div", "Pow") and dtype.kind != "f" else result


@reads(*_BINARY)
def binary(reader: Reader, *values: Value, broadcast: int = 0, axis: int | None = None) -> Value:
    if broadcast and axis is not None:  # before opset 7, an operand lined up with a given axis
        a, b = values
        values = a, b.reshape(*b.shape, *[1] * (len(a.shape) - axis % len(a.shape) - len(b.shape)))
    return reduce(partial(_combine, reader, reader.op), values)


@reads("Mean")
def mean(reader: Reader, *values: Value) -> Value:
    return reader.tensor(reduce(partial(_combine, reader, "Sum"), values)) / len(values)


@reads("Mod")
def mod(reader: Reader, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        reader.reserve(*np.broadcast_shapes(a.shape, b.shape))
        return np.asarray((np.fmod if fmod else np.mod)(reader.plain(a), reader.plain(b)))
    require(reader.types[0].kind != "f", "the remainder of real numbers is not supported")
    x, y = reader.tensor(a), reader.tensor(b)
    return x - (_truncate if fmod else ops.floor)(x / y) * y


@reads("Where")
def where(reader: Reader, condition: Value, a: Value, b: Value) -> Value:
    if not is_known(condition, a, b):
        return ops.where(reader.tensor(condition), reader.tensor(a), reader.tensor(b))
    reader.reserve(*np.broadcast_shapes(condition.shape, a.shape, b.shape))
    return np.where(np.asarray(condition), np.asarray(a), np.asarray(b))


@reads("Clip")
def clip(
    reader: Reader, x: Value, low: Value | None = None, high: Value | None = None, **attrs: float
) -> Value:
    if attrs:  # before opset 11
        low, high = (np.array(attrs[k], "f") if k in attrs else None for k in ("min", "max"))
    if isinstance(x, Tensor) and low is not None and high is not None and is_known(low, high):
        bounds = reader.scalar(low, "minimum"), reader.scalar(high, "maximum")
        if bounds[0] == 0 and bounds[1] >= _LARGEST:
            return ops.relu(x)
        return ops.clip(x, low=max(bounds[0], -_LARGEST), high=min(bounds[1], _LARGEST))
    for op, bound in ("Max", low), ("Min", high):
        if bound is not None:
            scalar = bound.reshape(()) if isinstance(bound, np.ndarray) else bound
            x = _combine(reader, op, x, scalar)
    return x


def _cast(reader: Reader, x: Value, dtype: np.dtype[Any]) -> Value:
    source = reader.types[0]
    if isinstance(x, np.ndarray):
        if x.dtype == object and dtype.kind != "b":
            return x
        reader.reserve(*x.shape)
        return reader.plain(x).astype(dtype, copy=False)
    if dtype.kind == "b" and source.kind != "b":
        return ops.absolute(x) > 0
    if dtype.kind in "iu" and source.kind == "f":
        return _truncate(x)
    narrows = dtype.kind in "iu" and dtype.itemsize < 4 and not np.can_cast(source, dtype)
    require(not narrows, f"narrowing {source} to {dtype} is not supported")
    return x


HANDLERS["Cast"] = lambda reader, x, *, to, **_: _cast(reader, x, element_type(to))
HANDLERS["CastLike"] = lambda reader, x, like, **_: _cast(reader, x, reader.types[1])
HANDLERS["Identity"] = lambda reader, x: x
