"""Tensors of any rank, as strides through memory. Slicing or transposing one moves nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ir_convert.graph import Array
from ir_convert.shapes import Shape
from ir_convert.windows import Ints
from ir_convert_backends.numpy.tuned.kernels.maps import Map
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place


@dataclass(frozen=True)
class View:
    """Its strides and its offset count floats."""

    data: Place | Array
    shape: Shape
    strides: Ints
    offset: int = 0

    @classmethod
    def dense(cls, data: Place | Array, shape: Shape, offset: int = 0) -> View:
        """Values in row order."""
        strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(data, shape, strides, offset)

    @classmethod
    def new(cls, shape: Shape) -> View:
        return cls.dense(Place(Buffer(shape)), shape)

    @classmethod
    def constant(cls, values: Array | float) -> View:
        array = np.require(values, np.float32, ("A", "C"))
        return cls.dense(array, array.shape)

    @classmethod
    def of_map(cls, x: Map, shape: Shape) -> View:
        strides = x.height * x.width * x.pitch, 1, x.width * x.pitch, x.pitch
        return cls(x.data, shape, strides[: len(shape)])

    @property
    def is_dense(self) -> bool:
        wanted = View.dense(self.data, self.shape).strides
        axes = zip(self.shape, self.strides, wanted, strict=True)
        return all(size == 1 or stride == usual for size, stride, usual in axes)

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (tuple(row[axis] for axis in order) for row in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, part: slice) -> View:
        kept, stride = range(self.shape[axis])[part], self.strides[axis]
        moved = replace(self, offset=self.offset + kept.start * stride)
        return moved.with_axis(axis, (len(kept),), (kept.step * stride,))

    def with_axis(self, axis: int, sizes: Shape, strides: Ints) -> View:
        """With these axes, or none, in place of one."""
        return replace(
            self,
            shape=(*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], *strides, *self.strides[axis + 1 :]),
        )

    def broadcast(self, shape: Shape) -> View:
        axes = zip(self.shape, self.strides, strict=True)
        own = [0 if size == 1 else stride for size, stride in axes]
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - len(own)), *own))
