"""One stored array of a caffemodel or a mean file."""

from dataclasses import dataclass, replace
from itertools import islice
from math import prod

import numpy as np

from ir_convert.errors import require
from ir_convert.files import raw_floats
from ir_convert.frontends.caffe.wire import integers, scan
from ir_convert.graph import Array
from ir_convert.limits import MAX_RANK
from ir_convert.schema import caffe
from ir_convert.shapes import Shape, check_size, describe
from ir_convert.streaming import Pieces, nested

_DATA, _SHAPE, _DOUBLE_DATA, _RAW_TYPE, _RAW_DATA = 5, 7, 8, 10, 12
_LEGACY_SIZES = (1, 2, 3, 4)
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


@dataclass(frozen=True, eq=False)
class Blob:
    shape: Shape
    is_legacy: bool
    """Whether `shape` is the old four sizes: the true shape, padded with ones on the left."""
    dtype: str
    pieces: list[memoryview]

    @classmethod
    def decode(cls, data: memoryview) -> Blob:
        """A BlobProto. Its values stay where they are in the file."""
        numbers: dict[int, int] = {}
        parts: dict[int, list[memoryview]] = {}
        for number, value in scan(data):
            if isinstance(value, int):
                numbers[number] = value
            elif len(value):
                parts.setdefault(number, []).append(value)
        is_legacy = any(number in numbers for number in _LEGACY_SIZES)
        if is_legacy:
            shape = tuple(numbers.get(number, 0) for number in _LEGACY_SIZES)
        else:
            dims = (dim for part in parts.get(_SHAPE, ()) for key, dim in scan(part) if key == 1)
            shape = tuple(islice((size for dim in dims for size in integers(dim)), MAX_RANK + 1))
        if _DOUBLE_DATA in parts:
            dtype, pieces = "<f8", parts[_DOUBLE_DATA]
        elif _DATA in parts or _RAW_DATA not in parts:
            dtype, pieces = "<f4", parts.get(_DATA, [])
        else:
            kind = numbers.get(_RAW_TYPE, 0)
            require(kind in _RAW_TYPES, f"a blob holds raw values of the unknown type {kind}")
            dtype, pieces = _RAW_TYPES[kind], parts[_RAW_DATA]
        return cls(shape, is_legacy, dtype, pieces)

    def encode(self) -> Pieces:
        """The BlobProto, with its shape as it was stored and its values as float32."""
        header = caffe.BlobProto()
        if self.is_legacy:
            header.num, header.channels, header.height, header.width = self.shape
        else:
            header.shape.CopyFrom(caffe.BlobShape(dim=self.shape))
        return [header.SerializeToString(), *nested(_DATA, [raw_floats(self.values())])]

    def viewed_as(self, other: Blob) -> Blob:
        return replace(self, shape=other.shape, is_legacy=other.is_legacy)

    def fits(self, shape: Shape) -> bool:
        if self.is_legacy:
            return self.shape == (1,) * (4 - len(shape)) + shape
        return self.shape == shape or {self.shape, shape} == {(), (1,)}

    def values(self) -> Array:
        """The flat values: a view of the file, if that holds them as packed float32."""
        check_size(self.shape)
        count = sum(map(len, self.pieces)) / np.dtype(self.dtype).itemsize
        require(
            count == prod(self.shape),
            f"a stored blob of shape {describe(self.shape)} holds {count:,.0f} values",
        )
        data = self.pieces[0] if len(self.pieces) == 1 else b"".join(self.pieces)
        with np.errstate(over="ignore"):
            return np.frombuffer(data, self.dtype).astype(np.float32, copy=False)
