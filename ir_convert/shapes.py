"""Shapes, and the sizes in them that may differ from run to run."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod

from ir_convert.errors import ModelError, require
from ir_convert.limits import MAX_ELEMENTS, MAX_RANK

Shape = tuple[int, ...]


class Free(int):
    """A size that may change at run time: a batch, or a count that depends on the data.

    Its value is the declared size (for a count, the largest possible), so shape rules are plain
    integer arithmetic. Whatever is computed from a free size is free as well.
    """

    __slots__ = ()

    def __add__(self, other: int) -> Free:
        return Free(int(self) + int(other)) if isinstance(other, int) else NotImplemented

    def __mul__(self, other: int) -> Free:
        return Free(int(self) * int(other)) if isinstance(other, int) else NotImplemented

    def __neg__(self) -> Free:
        return Free(-int(self))

    def __sub__(self, other: int) -> Free:
        return self.__add__(-other)

    def __rsub__(self, other: int) -> Free:
        return (-self).__add__(other)

    def __floordiv__(self, other: int) -> Free:
        return Free(int(self) // int(other)) if isinstance(other, int) else NotImplemented

    def __rfloordiv__(self, other: int) -> Free:
        return Free(int(other) // int(self)) if isinstance(other, int) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__


class NeedsFixedSize(ModelError):
    """A free size would have been built into the graph as if it could not change."""


def is_free(*sizes: int) -> bool:
    return Free in map(type, sizes)


def pinned(shape: Sequence[int]) -> Shape:
    return tuple(map(int, shape))


def describe(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def check_size(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"a tensor has {len(shape)} axes; the limit is {MAX_RANK}")
    if min(shape, default=1) < 1:
        raise ModelError(f"a tensor of shape {describe(shape)} would be empty")
    if prod(pinned(shape)) > MAX_ELEMENTS:
        raise ModelError(f"a {describe(shape)} tensor is past the limit of {MAX_ELEMENTS:,} values")


def axis_index(axis: int, shape: Shape) -> int:
    """`axis` counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ModelError(f"shape {describe(shape)} has no axis {axis}")
    return axis % len(shape)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_index(axis, shape)
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        size = max(sizes, key=lambda size: (size, is_free(size)))
        if any(other not in (1, size) for other in sizes):
            raise ModelError(f"shapes {' and '.join(map(describe, shapes))} do not match")
        result.append(size)
    return tuple(reversed(result))


def resolve_shape(current: Shape, target: Shape) -> Shape:
    """`target` with each 0 copied from `current` and its -1 worked out."""
    copied = {axis for axis, size in enumerate(target) if size == 0}
    if -1 in target:
        # Copied axes cancel, so that the answer does not depend on them (they may be empty).
        rest = prod(size for axis, size in enumerate(current) if axis not in copied)
        known = prod(size for size in target if size > 0)
        target = tuple(rest // known if size == -1 else size for size in target)
    return tuple(current[axis] if axis in copied else size for axis, size in enumerate(target))


def reshaped(current: Shape, target: Shape) -> Shape:
    """`resolve_shape`, checked."""
    fault = f"cannot reshape {describe(current)} to {list(target)}"
    require(target.count(-1) <= 1 and min(target, default=0) >= -1, fault)
    require(0 not in target[len(current) :], fault)
    result = resolve_shape(current, target)
    require(prod(result) == prod(current), fault)
    return result
