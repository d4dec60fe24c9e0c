"""Ops that combine values along axes."""

from typing import Literal

from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.opdef import Ints, composite, core
from ir_convert.ops.elementwise import exp
from ir_convert.shapes import Shape, axis_index, broadcast, describe


@core("Reduce")
def reduce(
    x: Tensor, *, kind: Literal["sum", "mean", "max"], axes: Ints, keep: bool = True
) -> Shape:
    """The sum, mean or maximum over `axes`, which stay as sizes of 1 if `keep` is set."""
    reduced = {axis_index(axis, x.shape) for axis in axes}
    require(0 < len(axes) == len(reduced), f"cannot reduce over axes {list(axes)}")
    if keep:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    return tuple(size for axis, size in enumerate(x.shape) if axis not in reduced)


@core("MatMul")
def matmul(a: Tensor, b: Tensor) -> Shape:
    """The matrix product over the last two axes; earlier axes broadcast."""
    require(
        min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2],
        f"cannot multiply matrices {describe(a.shape)} and {describe(b.shape)}",
    )
    return (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _dense_shape(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Shape:
    require(
        weight.rank == 2 and x.rank >= 2 and x.shape[-1] == weight.shape[1],
        f"weights of shape {describe(weight.shape)} do not fit an input of {describe(x.shape)}",
    )
    check_per_channel(bias, weight.shape[0])
    return (*x.shape[:-1], weight.shape[0])


@composite("Dense", _dense_shape)
def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A fully connected layer on the last axis. The weight is (outputs, inputs)."""
    product = matmul(x, weight.transpose(1, 0))
    return product + bias if bias else product


def _softmax_shape(x: Tensor, *, axis: int) -> Shape:
    axis_index(axis, x.shape)
    return x.shape


@composite("Softmax", _softmax_shape)
def softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    """exp(x) divided by its sum along one axis."""
    powers = exp(x - reduce(x, kind="max", axes=(axis,)))
    return powers / reduce(powers, kind="sum", axes=(axis,))


def check_per_channel(vector: Tensor | None, channels: int) -> None:
    if vector and vector.shape != (channels,):
        found = describe(vector.shape)
        raise ModelError(f"expected one value for each of {channels} channels, found {found}")
