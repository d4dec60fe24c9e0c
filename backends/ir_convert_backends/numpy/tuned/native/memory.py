"""Memory that steps name before it exists, and the arena that it then shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from ir_convert.graph import Array
from ir_convert.shapes import Shape
from ir_convert_backends.numpy.tuned.native.processor import LINE


@dataclass(frozen=True, eq=False)
class Buffer:
    """Floats that last from the first step that names them to the last.

    One with a `name` is instead the C-ordered array of that name among a run's values, and is
    made if it is not there. Only unnamed buffers may be read a vector past their end.
    """

    shape: Shape
    name: str = ""


@dataclass(frozen=True)
class Place:
    """An address in a buffer."""

    buffer: Buffer
    offset: int = 0

    def __add__(self, floats: int) -> Place:
        return Place(self.buffer, self.offset + floats)


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, and may be read a line past their end."""
    size = prod(shape)
    memory = np.zeros(size + 2 * LINE, np.float32)
    skip = -memory.ctypes.data // 4 % LINE
    return memory[skip : skip + size].reshape(shape)


def lay_out(lives: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset and the arena's size, given first and last steps in order of the first.

    A buffer takes the lowest gap that fits, which is likely still in cache.
    """
    offsets, size = {}, 0
    alive: list[tuple[int, int, int]] = []  # start, end, last step
    for buffer, (first, last) in lives.items():
        alive = sorted(span for span in alive if span[2] >= first)
        at, floats = 0, round_up(prod(buffer.shape), LINE) + LINE
        for start, end, _ in alive:
            if at + floats <= start:
                break
            at = end
        alive.append((at, at + floats, last))
        offsets[buffer], size = at, max(size, at + floats)
    return offsets, size
