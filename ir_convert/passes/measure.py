"""Sizes as values in a graph: constants where they are fixed, and measured where they are free."""

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.shapes import is_free


def places(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... along one axis of x."""
    size = x.shape[axis]
    return ops.positions(x, axis=axis) if is_free(size) else x.constant(np.arange(size))


def length(x: Tensor, axis: int) -> Tensor | int:
    """The size of one axis of x."""
    if not is_free(x.shape[axis]):
        return x.shape[axis]
    return ops.reduce(ops.positions(x, axis=axis), kind="max", axes=(0,)) + 1


def pair(like: Tensor, first: Tensor | float, second: Tensor | float) -> Tensor:
    """Two numbers, or two tensors whose last axis is 1, side by side."""
    if not isinstance(first, Tensor) and not isinstance(second, Tensor):
        return like.constant([first, second])
    return like.constant([1, 0]) * first + like.constant([0, 1]) * second
