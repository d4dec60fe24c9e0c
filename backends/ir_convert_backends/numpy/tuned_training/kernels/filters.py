"""Lay the trainer's weights out for a product. They change at every update, so this is a step."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.layout import transpose
from ir_convert_backends.numpy.tuned.kernels.maps import ceil_div
from ir_convert_backends.numpy.tuned.kernels.panels import Panels, empty_panels
from ir_convert_backends.numpy.tuned.kernels.winograd import store_square
from ir_convert_backends.numpy.tuned.kernels.winograd_transforms import (
    on_both_axes,
    transform_filter,
)
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES, LINE
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, Integers, loop, traced
from ir_convert_backends.numpy.tuned.native.vectors import load, prefetch, store

Cells = NDArray[np.int64]

_TASK_FLOATS = 1 << 13


class Filters(NamedTuple):
    """A block of weights in the trainer's order: (output, input, cell)."""

    data: Floats
    outputs: int
    inputs: int
    cells: int
    pitch: int

    @classmethod
    def of(cls, block: Array) -> Filters:
        """`block` is a slice, along its first two axes, of a C-ordered array."""
        outputs, inputs, cells = block.shape
        return cls(block, outputs, inputs, cells, block.strides[0] // block.itemsize)


class Packing(NamedTuple):
    """How filters become a matrix of `depth` rows by `breadth` columns for each chosen cell."""

    filters: Filters
    swapped: int
    """Whether rows are outputs and columns inputs, as on the way back."""
    depth: int
    breadth: int
    chosen: Integers
    chosen_count: int
    transposer: int
    deliver: int
    """The kernel that copies the chosen cells to their matrices, or transforms them."""

    @classmethod
    def of(cls, block: Array, cells: Cells, patch: int, *, swapped: bool) -> Packing:
        """With a `patch` size, there is a matrix for each of Winograd's positions instead."""
        depth, breadth = block.shape[:2] if swapped else block.shape[1::-1]
        deliver = _transform_cells(patch, len(cells)) if patch else _copy_cells
        chosen, kernels = np.array(cells, np.int64, order="C"), (transpose.address, deliver.address)
        return cls(Filters.of(block), swapped, depth, breadth, chosen, chosen.size, *kernels)


class Span(NamedTuple):
    first: int
    size: int


class Block(NamedTuple):
    """Some rows and columns of every matrix, and where they go."""

    row: int
    rows: int
    column: int
    width: int
    data: Floats
    stride: int
    """Between matrices."""


@Kernel
@traced
def _copy_cells(task: int, scratch: Floats, how: Packing, block: Block) -> None:
    for index in loop(0, how.chosen_count):
        for row in loop(0, block.rows):
            source = scratch + (row * how.filters.cells + how.chosen[index]) * block.width
            target = block.data + index * block.stride + row * block.width
            for at in loop(0, block.width, LANES):
                store(target + at, load(source + at))


@cache
def _transform_cells(size: int, taps: int) -> Kernel:
    @traced
    def transform_cells(task: int, scratch: Floats, how: Packing, block: Block) -> None:
        cells = [[how.chosen[i * taps + j] * block.width for j in range(taps)] for i in range(taps)]
        for row in loop(0, block.rows):
            for at in loop(0, block.width, LANES):
                source = scratch + row * taps**2 * block.width + at
                target = block.data + row * block.width + at
                values = ([load(source + cell) for cell in line] for line in cells)
                transformed = on_both_axes(partial(transform_filter, size=size), values)
                store_square(transformed, target, block.stride)

    return Kernel(transform_cells, size, taps)


@traced
def fetch_filters(filters: Filters, outputs: Span, inputs: Span, every: int) -> None:
    """Start bringing part of the weights, which are seldom in any cache, from memory."""
    for output in loop(outputs.first, outputs.first + outputs.size, every):
        start = filters.data + output * filters.pitch + inputs.first * filters.cells
        for at in loop(0, inputs.size * filters.cells, LINE):
            prefetch(start + at)


@Kernel
def pack_block(task: int, scratch: Floats, how: Packing, block: Block) -> None:
    """Goes by way of (row, cell, column) order, in `block_scratch` floats of scratch."""
    filters, rows, width = how.filters, block.rows, block.width
    cells, pitch, columns = filters.cells, filters.pitch, min(width, how.breadth - block.column)
    if how.swapped and cells == 1 and columns == width:  # already in order
        for row in range(rows):
            source = filters.data + (block.row + row) * pitch + block.column
            for at in range(0, width, LANES):
                store(block.data + row * width + at, load(source + at))
        return
    if how.swapped:
        source = filters.data + block.row * pitch + block.column * cells
        turned = scratch + rows * cells * width
        call(how.transposer, task, scratch, source, pitch, turned, rows, rows, columns * cells)
        for index in range(how.chosen_count):
            source, target = turned + how.chosen[index] * rows, scratch + how.chosen[index] * width
            before, after = cells * rows, cells * width
            call(how.transposer, task, scratch, source, before, target, after, columns, rows)
    else:
        source = filters.data + block.column * pitch + block.row * cells
        call(how.transposer, task, scratch, source, pitch, scratch, width, columns, rows * cells)
    call(how.deliver, task, scratch, how, block)


def block_scratch(how: Packing, rows: int, width: int) -> int:
    return 2 * rows * how.filters.cells * width


@Kernel
def _pack(task: int, scratch: Floats, how: Packing, panels: Panels, band: int, packer: int) -> None:
    panel, part = divmod(task, (how.depth + band - 1) // band)
    if how.swapped:  # so that neighbouring tasks read neighbouring weights
        part, panel = divmod(task, panels.size)
    row, width = part * band, panels.last_width if panel == panels.size - 1 else panels.width
    target = panels.data + panel * panels.depth * panels.width + row * width
    rows, column = min(band, how.depth - row), panel * panels.width
    down, across = Span(row, rows), Span(column, width)
    fetch_filters(how.filters, down if how.swapped else across, across if how.swapped else down, 1)
    call(packer, task, scratch, how, Block(row, rows, column, width, target, how.depth * width))


def pack_step(how: Packing, matrices: int, width: int) -> tuple[Step, Panels]:
    """The step that packs that many matrices whole, and the panels that it fills."""
    panels = empty_panels(how.breadth, how.depth * matrices, width)
    panels = panels._replace(data=Place(Buffer(panels.data.shape)))
    band = round_up(ceil_div(_TASK_FLOATS, width * how.filters.cells), LANES)
    tasks, arguments = panels.size * ceil_div(how.depth, band), (how, panels, band, pack_block)
    return Step(_pack, tasks, arguments, block_scratch(how, band, width)), panels
