"""Lay the trainer's weights out for a product. They change at every update, so this is a step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.layout import transpose
from ir_convert_backends.numpy.tuned.kernels.maps import ceil_div
from ir_convert_backends.numpy.tuned.kernels.panels import Panels, empty_panels
from ir_convert_backends.numpy.tuned.kernels.winograd import filter_transform
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, Integers
from ir_convert_backends.numpy.tuned.native.vectors import load, store

_TASK_FLOATS = 1 << 13


class Filters(NamedTuple):
    """A block of weights in the trainer's order: (output, input, cell)."""

    data: Floats
    outputs: int
    inputs: int
    cells: int
    pitch: int

    @classmethod
    def of(cls, block: Array) -> "Filters":
        """`block` is a slice, along its first two axes, of a C-ordered array."""
        outputs, inputs, cells = block.shape
        return cls(block, outputs, inputs, cells, block.strides[0] // block.itemsize)


@Kernel
def _pack(
    task: int,
    scratch: Floats,
    filters: Filters,
    chosen: Integers,
    swapped: int,
    panels: Panels,
    band: int,
    transposer: int,
) -> None:
    depth = filters.outputs if swapped else filters.inputs
    breadth = filters.inputs if swapped else filters.outputs
    panel, part = divmod(task, (depth + band - 1) // band)
    first, lane, cells = part * band, panel * panels.width, filters.cells
    rows, lanes = min(band, depth - first), min(panels.width, breadth - lane)
    width = panels.last_width if panel == panels.size - 1 else panels.width
    target = panels.data + panel * panels.depth * panels.width + first * width
    if swapped:
        source = filters.data + first * filters.pitch + lane * cells
        call(transposer, task, scratch, source, filters.pitch, scratch, band, rows, lanes * cells)
    else:
        source = filters.data + lane * filters.pitch + first * cells
        call(transposer, task, scratch, source, filters.pitch, scratch, width, lanes, rows * cells)
    for index in range(panels.depth // depth):
        if swapped:
            source = scratch + chosen[index] * band
            call(transposer, task, scratch, source, cells * band, target, width, lanes, rows)
        else:
            for row in range(rows):
                source = scratch + (row * cells + chosen[index]) * width
                for at in range(0, width, LANES):
                    store(target + row * width + at, load(source + at))
        target += depth * width


def pack_step(
    block: Array, cells: NDArray[np.int64], width: int, *, swapped: bool
) -> tuple[Step, Panels]:
    """The step that packs these cells of each filter, and the panels that it fills.

    If `swapped`, inputs and outputs change places, as they do on the way back.
    """
    filters = Filters.of(block)
    breadth, depth = block.shape[1::-1] if swapped else block.shape[:2]
    panels = _in_arena(empty_panels(breadth, depth * cells.size, width))
    band = round_up(ceil_div(_TASK_FLOATS, width * filters.cells), LANES)
    arguments = filters, np.array(cells, np.int64, order="C"), swapped, panels, band, transpose
    tasks = panels.size * ceil_div(depth, band)
    return Step(_pack, tasks, arguments, band * width * filters.cells), panels


def spectrum_step(plain: Panels, taps: int, size: int) -> tuple[Step, Panels]:
    """The step that gives packed filters Winograd's transform, and the panels that it fills."""
    panels = _in_arena(plain._replace(depth=plain.depth // taps**2 * size**2))
    return Step(filter_transform(size, taps), plain.size, (plain, panels.data)), panels


def _in_arena(panels: Panels) -> Panels:
    return panels._replace(data=Place(Buffer((panels.size, panels.depth, panels.width))))
