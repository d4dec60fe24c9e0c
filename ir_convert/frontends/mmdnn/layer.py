"""One node of MMdnn's IR, as the function that reads it sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.draft import Draft, Tensor
from ir_convert.errors import ModelError, require
from ir_convert.graph import ParameterKind
from ir_convert.irfile import attribute
from ir_convert.names import UniqueNames
from ir_convert.opdef import Floats, Ints
from ir_convert.schema import graph as schema
from ir_convert.shapes import Shape


@dataclass(frozen=True)
class Layer:
    node: schema.NodeDef
    inputs: Sequence[Tensor]
    arrays: Mapping[str, NDArray[Any]]
    draft: Draft
    names: UniqueNames
    resized: bool
    """Whether the inputs have other sizes than those for which MMdnn worked out the padding."""

    def __contains__(self, name: str) -> bool:
        return name in self.node.attr

    def raw(self, name: str) -> Any:
        require(name in self, f"it lacks the attribute {name!r}")
        value = attribute(self.node.attr[name])
        return value.decode("utf-8", "replace") if isinstance(value, bytes) else value

    def get[T: (bool, int, float, str)](
        self, name: str, kind: type[T], default: T | None = None
    ) -> T:
        if name not in self and default is not None:
            return default
        value = self.raw(name)
        fits = {str: str, float: int | float}.get(kind, int)
        if not isinstance(value, fits):
            raise ModelError(f"{name} cannot be {str(value)[:50]!r}")
        return kind(value)

    def ints(self, name: str, default: Ints | None = None) -> Ints:
        return default if name not in self and default is not None else self._list(name, int)

    def floats(self, name: str) -> Floats:
        return self._list(name, int | float)

    def _list(self, name: str, kind: Any) -> tuple[Any, ...]:
        value = self.raw(name)
        items = value if isinstance(value, tuple) else (value,)
        require(all(isinstance(item, kind) for item in items), f"{name} is not a list of numbers")
        return items

    @property
    def hinted_shape(self) -> Shape | None:
        """What MMdnn took the result's shape to be, less the batch. It is often wrong."""
        shapes = self.node.attr["_output_shapes"].list.shape if "_output_shapes" in self else ()
        return tuple(dim.size for dim in shapes[0].dim[1:]) if shapes else None

    def array(self, key: str, rank: int | None = None) -> NDArray[Any]:
        require(key in self.arrays, f"the .npy lacks its array {key!r}")
        array = self.arrays[key]
        require(rank in (None, array.ndim), f"its array {key!r} has {array.ndim} axes, not {rank}")
        return array

    def store(
        self, key: str, data: NDArray[Any], kind: ParameterKind = "weight", decay: float = 0.0
    ) -> Tensor:
        name = self.names.claim(f"{self.node.name}/{key}")
        return self.draft.parameter(name, np.array(data, np.float32, order="C"), kind, decay=decay)

    def vector(self, key: str, kind: ParameterKind = "weight") -> Tensor:
        return self.store(key, self.array(key).reshape(-1), kind)

    def optional_vector(self, key: str, flag: str) -> Tensor | None:
        return self.vector(key) if self.get(flag, bool, key in self.arrays) else None
