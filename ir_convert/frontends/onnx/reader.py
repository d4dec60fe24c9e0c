"""The values of an ONNX graph while it is read, and the table of functions that read its ops.

A value is a `Tensor` if it depends on the inputs, and otherwise an array, on which ops are folded.
`Shape` gives an array of `Size` objects, so that a size can be followed to where it is used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert import ops
from ir_convert.draft import Draft, Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.table import Table
from ir_convert.graph import ParameterKind
from ir_convert.opdef import Ints
from ir_convert.shapes import check_size, is_free

Known = NDArray[Any]
Value = Tensor | Known

HANDLERS = Table[Callable[..., Value | Sequence[Value]]]()
"""Each takes the reader, then the node's inputs by position and its attributes by name."""
reads = HANDLERS.register

MAX_FOLDED = 1 << 29  # values that folding may make in all, beyond copies of what the file holds
_MAX_ITEMS = 1 << 16  # in a list of sizes or settings
_MAX_EXACT = 1 << 24  # float32 holds every whole number up to here


@dataclass(frozen=True)
class Size:
    """The length of one axis of a tensor."""

    tensor: Tensor
    axis: int

    @property
    def value(self) -> int:
        return self.tensor.shape[self.axis]


def sizes_of(x: Value) -> list[Any]:
    """The shape of x, with a `Size` for each axis of a tensor."""
    return [Size(x, axis) for axis in range(x.rank)] if isinstance(x, Tensor) else list(x.shape)


def peek(item: Any) -> Any:
    """An entry of a known array as a number. Unlike `Reader.number`, this commits to nothing."""
    return item.value if isinstance(item, Size) else item


class Reader:
    def __init__(
        self, opset: int, is_ours: bool, assumes_batch: bool, has_one_symbol: bool
    ) -> None:
        self.draft, self.opset = Draft(), opset
        self.is_ours = is_ours
        """Whether irconv wrote the file. Other exporters turn sizes into constants unawares."""
        self.assumes_batch = assumes_batch
        """Whether the file fixes the batch size, and we are trying it as free."""
        self.has_one_symbol = has_one_symbol
        """Whether free sizes that are equal now must always be."""
        self.size_is_baked = False
        """Whether the graph is right for the declared height and width alone."""
        self.op, self.output_count = "", 0
        self.types: list[np.dtype[Any]] = []
        """The element types, in ONNX, of the current node's inputs."""
        self.selections: dict[Tensor, Tensor] = {}
        """For the indices that NonZero or NonMaxSuppression list, the mask that they stand for."""
        self.fills: dict[Tensor, float] = {}
        """Tensors that are one number throughout."""
        self.repeats: dict[Tensor, tuple[Tensor, int]] = {}
        """Tensors that are another one, repeated along a new axis: that tensor, and the axis."""
        self._names: dict[int, str] = {}
        self._stored: dict[tuple[int, bool], tuple[Known, Tensor]] = {}
        self._folded = 0

    def name_array(self, array: Known, name: str) -> Known:
        """The array as an object of its own, whose parameter will have this name."""
        array = array.view()
        self._names[id(array)] = name
        return array

    def initializer(self, array: Known, name: str) -> Known:
        """`name_array` for an array of the file's, which earns room for a few copies of itself."""
        self._folded -= 4 * array.size
        return self.name_array(array, name)

    def reserve(self, *shape: int) -> None:
        """Count an array that is about to be made, and refuse it if that is too much."""
        if 0 not in shape:
            check_size(shape)
        self._folded += int(prod(shape))
        fault = f"its constants grow past the limit of {MAX_FOLDED:,} values"
        require(self._folded <= MAX_FOLDED, fault)

    def bake(self, *sizes: int) -> Ints:
        """Declare that the graph will be right for these sizes alone."""
        self.size_is_baked = True
        return self.draft.fixed(*sizes)

    def number(self, item: Any) -> Any:
        """An entry of a known array as a number, which may be `Free`."""
        if not isinstance(item, Size):
            return item
        self.size_is_baked |= not is_free(item.value)
        return item.value

    def items(self, value: Value | Sequence[Any], role: str) -> list[Any]:
        """The entries of an input that must be known when the model is read."""
        if isinstance(value, Tensor):
            raise ModelError(f"its {role} must be constant, and here depends on the model's input")
        too_long = isinstance(value, np.ndarray) and value.size > _MAX_ITEMS
        require(not too_long, f"its {role} has more than {_MAX_ITEMS:,} entries")
        return value.ravel().tolist() if isinstance(value, np.ndarray) else list(value)

    def numbers(self, value: Value | Sequence[Any], role: str) -> tuple[Any, ...]:
        return self.draft.fixed(*map(self.number, self.items(value, role)))

    def fixed_size(self, x: Value, axis: int) -> int:
        """The length of one axis of x, which is about to be built into the graph."""
        size: int = self.numbers([sizes_of(x)[axis]], "input")[0]
        return size

    def scalar(self, value: Value, role: str) -> Any:
        numbers = self.numbers(value, role)
        require(len(numbers) == 1, f"its {role} must be one number")
        return numbers[0]

    def plain(self, array: Known) -> Known:
        """The array with no `Size` in it."""
        if array.dtype != object:
            return array
        return np.array(self.numbers(array, "input")).reshape(array.shape)

    def tensor(self, value: Value) -> Tensor:
        return self.stored(value, "constant")

    def weight(self, value: Value | None) -> Tensor | None:
        return None if value is None else self.stored(value, "weight")

    def kernel(self, value: Value, transposed: bool = False) -> Tensor:
        if isinstance(value, Tensor):
            return value.transpose(1, 0) if transposed else value
        return self.stored(value, "weight", decay=1, transposed=transposed)

    def stored(
        self, value: Value, kind: ParameterKind, decay: float = 0, transposed: bool = False
    ) -> Tensor:
        """A known value as a parameter. Nodes that share an initializer share the parameter."""
        if isinstance(value, Tensor):
            return value
        size = value.item() if value.dtype == object and value.size == 1 else None
        if isinstance(size, Size) and is_free(size.value):
            count = ops.reduce(self.zeros_along(size) + 1, kind="sum", axes=(0,))
            return count.reshape(*value.shape)
        if (key := (id(value), transposed)) not in self._stored:
            data = self.plain(value).T if transposed else self.plain(value)
            exact = data.dtype.kind not in "iu" or np.abs(data).max(initial=0) <= _MAX_EXACT
            require(exact, f"it computes with integers past {_MAX_EXACT:,}, which float32 rounds")
            name = "" if transposed else self._names.get(id(value), "")
            self.reserve(*data.shape)
            data = np.asarray(data, np.float32, order="C")
            self._stored[key] = value, self.draft.parameter(name, data, kind, decay=decay)
        return self._stored[key][1]

    def zeros_along(self, size: Size) -> Tensor:
        return ops.positions(size.tensor, axis=size.axis) * 0

    def rearranged(self, x: Tensor, axes: Sequence[int | None]) -> Tensor:
        """x with only these of its axes, and a new one of size 1 for each None."""
        if list(axes) == list(range(x.rank)):
            return x
        if list(axes) == [0, 1]:
            return ops.flatten(x)
        target = [1 if axis is None else 0 for axis in axes]
        moved = {i: x.shape[old] for i, old in enumerate(axes) if old is not None and old != i}
        if moved:  # a 0 cannot copy these. One, the free one if any, is left to be worked out.
            inferred = max(moved, key=lambda axis: is_free(moved[axis]))
            for axis, size in moved.items():
                target[axis] = -1 if axis == inferred else self.bake(size)[0]
        return ops.reshape(x, shape=tuple(target))


def is_known(*values: Value | None) -> bool:
    return not any(isinstance(value, Tensor) for value in values)


def known(items: Sequence[Any], shape: Ints = (-1,)) -> Known:
    """A list of sizes as an array: of objects, if any of them must stay traceable."""
    traced = any(isinstance(item, Size) or is_free(item) for item in items)
    return np.array(items, object if traced else np.int64).reshape(shape)
