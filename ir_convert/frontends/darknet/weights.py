"""The weights file: a short header, then float32 numbers in layer order, with no names or sizes."""

import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from ir_convert.errors import require
from ir_convert.files import is_binary, mapped
from ir_convert.graph import Array
from ir_convert.shapes import Shape


@dataclass(frozen=True)
class Header:
    version: tuple[int, int, int]
    seen: int = 0
    """How many images training has gone through."""

    @property
    def is_from_2015(self) -> bool:
        """Such a file starts with three floats, and stores connected weights transposed."""
        return max(self.version[:2]) > 1000

    @property
    def layout(self) -> struct.Struct:
        major, minor, _ = self.version
        wide = major * 10 + minor >= 2 and not self.is_from_2015
        return struct.Struct("<3iQ" if wide else "<3iI")

    def to_bytes(self) -> bytes:
        return self.layout.pack(*self.version, self.seen % 256 ** (self.layout.size - 12))


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    header: Header
    numbers: Array
    stray_bytes: int
    """Bytes after the last whole number."""


@dataclass(frozen=True)
class Slot:
    """The place of one parameter in the file, which holds the slots in order."""

    layer: int
    name: str
    shape: Shape
    transposed: bool = False
    """Whether the first axis is stored last."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def unpack(self, numbers: Array) -> Array:
        ordered = numbers.reshape(-1, self.shape[0]).T if self.transposed else numbers
        return np.ascontiguousarray(ordered.reshape(self.shape))

    def pack(self, data: Array) -> Array:
        return data.reshape(self.shape[0], -1).T if self.transposed else data


def read_weights(path: Path) -> WeightsFile:
    data = mapped(path)
    require(is_binary(data), f"{path} is a text file, not darknet weights")
    require(len(data) >= 16, f"{path} has {len(data)} bytes, too few for a weights header")
    layout = Header(struct.unpack_from("<3i", data)).layout
    require(len(data) >= layout.size, f"{path} ends inside its header")
    major, minor, revision, seen = layout.unpack_from(data)
    count, stray = divmod(len(data) - layout.size, 4)
    numbers = np.frombuffer(data, "<f4", count, layout.size)
    return WeightsFile(path, Header((major, minor, revision), seen), numbers, stray)
