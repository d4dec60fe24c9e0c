"""Arithmetic on each element, with NumPy's broadcasting."""

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import composite, core, same_shape
from ir_convert.shapes import Shape, axis_index, broadcast, describe


def _broadcast(*inputs: Tensor) -> Shape:
    return broadcast(*(tensor.shape for tensor in inputs))


@core("Identity")
def identity(x: Tensor) -> Shape:
    """x under another name."""
    return x.shape


@core("Exp")
def exp(x: Tensor) -> Shape:
    """e to the power x."""
    return x.shape


@core("Log")
def log(x: Tensor) -> Shape:
    """The natural logarithm."""
    return x.shape


@core("Floor")
def floor(x: Tensor) -> Shape:
    """The largest whole number not above x."""
    return x.shape


@core("Add")
def add(a: Tensor, b: Tensor) -> Shape:
    """a + b."""
    return _broadcast(a, b)


@core("Mul")
def mul(a: Tensor, b: Tensor) -> Shape:
    """a * b."""
    return _broadcast(a, b)


@core("Div")
def div(a: Tensor, b: Tensor) -> Shape:
    """a / b."""
    return _broadcast(a, b)


@core("Pow")
def pow_(a: Tensor, b: Tensor) -> Shape:
    """a to the power b."""
    return _broadcast(a, b)


@core("Max")
def maximum(a: Tensor, b: Tensor) -> Shape:
    """The larger of a and b."""
    return _broadcast(a, b)


@core("Greater")
def greater(a: Tensor, b: Tensor) -> Shape:
    """1 where a > b, else 0."""
    return _broadcast(a, b)


@core("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Shape:
    """a where the condition is not 0, else b."""
    return _broadcast(condition, a, b)


@composite("Sub", _broadcast)
def sub(a: Tensor, b: Tensor) -> Tensor:
    """a - b."""
    return a + -b


@composite("Min", _broadcast)
def minimum(a: Tensor, b: Tensor) -> Tensor:
    """The smaller of a and b."""
    return -(-a).maximum(-b)


@composite("Abs", same_shape)
def absolute(x: Tensor) -> Tensor:
    """The magnitude of x."""
    return x.maximum(-x)


@composite("Sqrt", same_shape)
def sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return x**0.5


@composite("Power", same_shape)
def power(x: Tensor, *, power: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """(shift + scale x) to a fixed power."""
    return (x * scale + shift) ** power


def aligned(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """`operand` shaped so that broadcasting lines its first axis up with `axis` of x."""
    if operand.rank == 0:
        return operand
    return operand.reshape(*operand.shape, *[1] * (x.rank - axis % x.rank - operand.rank))


def _scale_shape(x: Tensor, *operands: Tensor | None, axis: int) -> Shape:
    for operand in operands:
        if operand and operand.rank:
            start = axis_index(axis, x.shape)
            require(
                x.shape[start : start + operand.rank] == operand.shape,
                f"an operand of shape {describe(operand.shape)} does not line up with axis "
                f"{start} of {describe(x.shape)}",
            )
    return x.shape


@composite("Scale", _scale_shape)
def scale(
    x: Tensor, gain: Tensor | None = None, bias: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    """x * gain + bias, where each operand matches the axes of x from `axis` on, or is a scalar."""
    if gain:
        x = x * aligned(gain, x, axis)
    return x + aligned(bias, x, axis) if bias else x
