"""A list of kernel calls, bound to memory once and run many times."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, flatten
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, aligned_zeros, lay_out
from ir_convert_backends.numpy.tuned.native.threads import HEADER, run_steps

Values = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Step:
    """A kernel, to be called once for each task. Tasks may run in any order, or at once."""

    kernel: Kernel
    tasks: int
    arguments: tuple[Any, ...]
    """An address is given as a Place, an array or None; a Kernel stands for its own address."""
    scratch: int = 0
    """How many floats each thread needs to itself."""

    def slots(self) -> Iterator[int | Place]:
        for annotation, value in flatten(self.kernel.annotations, self.arguments):
            if annotation is float:
                yield int(np.float32(value).view(np.uint32))
            elif isinstance(value, np.ndarray):
                yield value.ctypes.data
            elif isinstance(value, Kernel):
                yield value.address
            else:
                yield value if isinstance(value, Place) else int(value or 0)


class Pause:
    """Where `Program.start` hands back to its caller."""


Stage = Step | Pause | Callable[[Values], None]
"""A callable runs between steps, and may add to the run's values."""


@dataclass
class _Stretch:
    """Steps with no Python between them."""

    start: int
    steps: int = 0
    is_parallel: bool = False
    named: dict[Buffer, list[tuple[int, int]]] = field(default_factory=dict)
    """For each named buffer, the table entries that point into it and their offsets."""


@dataclass
class _Workspace:
    """What one caller needs to itself."""

    table: NDArray[np.int64]
    scratches: list[int]
    memory: list[Array]


class Program:
    """Threads may share one: each run takes a workspace that no other is using."""

    def __init__(self, stages: Sequence[Stage], threads: int) -> None:
        self._stages = stages  # they own the arrays that the table points to
        self._threads = threads
        self._table: list[int] = []
        self._places: dict[int, Place] = {}
        self._lives: dict[Buffer, tuple[int, int]] = {}
        self._scratch = 0
        self._parts: list[Any] = []
        self._idle: list[_Workspace] = []
        for are_steps, group in groupby(stages, lambda stage: isinstance(stage, Step)):
            run = list(group)
            self._parts += [self._encode(run)] if are_steps else run

    def run(self, values: Values) -> Values:
        """Run every stage. `values` holds the inputs, and gains the other named buffers."""
        for _ in self.start(values):
            pass
        return values

    def start(self, values: Values) -> Generator[None]:
        """A run that stops at each pause. It keeps its workspace until it ends or is closed."""
        try:
            space = self._idle.pop()
        except IndexError:
            space = self._new_workspace()
        try:
            for part in self._parts:
                if isinstance(part, _Stretch):
                    self._launch(part, space, values)
                elif isinstance(part, Pause):
                    yield
                else:
                    part(values)
        finally:
            self._idle.append(space)

    def release(self) -> None:
        """Free the workspaces that no run is using."""
        self._idle.clear()

    def _encode(self, steps: Sequence[Any]) -> _Stretch:
        stretch = _Stretch(len(self._table))
        for step in steps:
            slots, now = list(step.slots()), len(self._table)
            self._table += [HEADER + len(slots), step.kernel.address, step.tasks]
            for index, slot in enumerate(slots, now + HEADER):
                self._table.append(0 if isinstance(slot, Place) else slot)
                if isinstance(slot, Place) and slot.buffer.name:
                    stretch.named.setdefault(slot.buffer, []).append((index, slot.offset))
                elif isinstance(slot, Place):
                    self._places[index] = slot
                    self._lives[slot.buffer] = self._lives.get(slot.buffer, (now,))[0], now
            stretch.steps += 1
            stretch.is_parallel |= step.tasks > 1
            self._scratch = max(self._scratch, step.scratch)
        return stretch

    def _new_workspace(self) -> _Workspace:
        offsets, size = lay_out(self._lives)
        arena, table = aligned_zeros(size), np.array(self._table, np.int64)
        base = arena.ctypes.data
        for index, place in self._places.items():
            table[index] = base + 4 * (offsets[place.buffer] + place.offset)
        scratches = [aligned_zeros(self._scratch) for _ in range(self._threads)]
        return _Workspace(table, [own.ctypes.data for own in scratches], [arena, *scratches])

    def _launch(self, stretch: _Stretch, space: _Workspace, values: Values) -> None:
        arrays = []
        for buffer, entries in stretch.named.items():
            if (array := values.get(buffer.name)) is None:
                array = values[buffer.name] = np.empty(buffer.shape, np.float32)
            elif array.shape != buffer.shape:
                raise ValueError(f"{buffer.name} has shape {array.shape}, not {buffer.shape}")
            elif not (array.dtype == np.float32 and array.flags.carray):
                array = np.require(array, np.float32, ("C", "A"))
            base = array.ctypes.data
            for index, offset in entries:
                space.table[index] = base + 4 * offset
            arrays.append(array)
        scratches = space.scratches if stretch.is_parallel else space.scratches[:1]
        run_steps(space.table[stretch.start :], stretch.steps, scratches, (self, space, arrays))
