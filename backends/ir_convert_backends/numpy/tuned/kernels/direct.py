"""Convolution as one matrix product, whose rows are read straight from the map."""

from math import gcd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ir_convert_backends.numpy.tuned.kernels.finish import Finish
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div
from ir_convert_backends.numpy.tuned.kernels.multiply import POOL, Rows, Target, tile_height
from ir_convert_backends.numpy.tuned.kernels.panels import Panels
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call
from ir_convert_backends.numpy.tuned.native.memory import round_up
from ir_convert_backends.numpy.tuned.native.processor import CACHE, LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats

_PIECE = CACHE // 8  # floats of a panel that are used on every row before going deeper
_TASK_WORK = 1 << 13  # vector multiply-adds that make a task worth handing out


class Blocks(NamedTuple):
    """How the product is cut up. A task is one block of pixels times one panel."""

    size: int
    pixels: int
    by_panel: int
    """Whether neighbouring tasks share a panel rather than a block."""
    taps: int
    """How many taps are taken at a time."""


@Kernel
def direct(
    task: int,
    scratch: Floats,
    rows: Rows,
    group_inputs: int,
    panels: Panels,
    blocks: Blocks,
    y: Map,
    pooled: int,
    finish: Finish,
) -> None:
    if blocks.by_panel:
        panel, block = divmod(task, blocks.size)
    else:
        block, panel = divmod(task, panels.size)
    group, index = divmod(panel, panels.per_group)
    is_last = index == panels.per_group - 1
    width = panels.last_width if is_last else panels.width
    channel = group * (y.channels * panels.per_group // panels.size) + index * panels.width
    unit, first = POOL if pooled else 1, block * blocks.pixels
    x, starts = rows.data + group * group_inputs, rows.starts + first * unit
    count = min(blocks.pixels * unit, rows.size - first * unit)
    weights = panels.data + panel * panels.depth * panels.width
    # After the last panel come no more weights, but the next block's inputs.
    inputs_are_next = not blocks.by_panel and panel == panels.size - 1
    inputs_are_next &= first * unit + 2 * count < rows.size
    for tap in range(0, rows.tap_count, blocks.taps):
        taps = min(blocks.taps, rows.tap_count - tap)
        floats = taps * rows.run * width
        upcoming, ahead = weights + floats, floats
        if inputs_are_next:
            span, end = starts[2 * count] - starts[count], rows.taps[rows.tap_count - 1]
            ahead = span * taps // rows.tap_count
            upcoming = x + starts[count] + end + span * tap // rows.tap_count
        call(
            panels.multiply_last if is_last else panels.multiply,
            task,
            scratch,
            Rows(x, starts, count, rows.taps + tap, taps, rows.run),
            weights,
            upcoming,
            ahead,
            Target(y.data, y.pitch, first, channel, tap, pooled, tap + taps == rows.tap_count),
            finish,
        )
        weights += floats


def is_weight_bound(outputs: int, cells: int, pixels: int) -> bool:
    """Whether the weights outweigh the input, so that threads should divide them instead."""
    return outputs * cells > 2 * pixels


def direct_step(
    x: Map,
    y: Map,
    panels: Panels,
    window: Window,
    finish: Finish,
    threads: int,
    pooled: bool = False,
) -> Step:
    """Convolve x, which already has its padding. If `pooled`, y is the 2x2 maximum of that."""
    groups, cells = panels.size // panels.per_group, window.height * window.width
    starts = _starts(x, y, window, pooled)
    deepest = panels.depth if pooled else _PIECE // panels.width
    taps, run = _taps(x, window, x.channels // groups, deepest)
    pieces = ceil_div(len(taps), max(deepest // run, 1))
    by_panel = is_weight_bound(y.channels // groups, cells, x.pixels)
    pixels = _block_pixels(panels, y.pixels, POOL if pooled else 1, by_panel, threads)
    blocks = Blocks(ceil_div(y.pixels, pixels), pixels, by_panel, ceil_div(len(taps), pieces))
    rows = Rows(x.data, starts, len(starts), taps, len(taps), run)
    arguments = rows, x.channels // groups, panels, blocks, y, pooled, finish
    return Step(direct, blocks.size * panels.size, arguments)


def _starts(x: Map, y: Map, window: Window, pooled: bool) -> NDArray[np.int64]:
    """Where each window begins. The four that one pooled pixel comes from are neighbours."""
    side = 2 if pooled else 1
    image, row, column, down, across = np.ogrid[: y.images, : y.height, : y.width, :side, :side]
    top, left = (row * side + down) * window.stride_y, (column * side + across) * window.stride_x
    return np.ravel(((image * x.height + top) * x.width + left) * x.pitch).astype(np.int64)


def _taps(x: Map, window: Window, inputs: int, deepest: int) -> tuple[NDArray[np.int64], int]:
    """A window as equal runs of neighbouring floats: their offsets, and their length."""
    row, column = np.ogrid[: window.height, : window.width]
    taps = (row * window.dilation_y * x.width + column * window.dilation_x) * x.pitch
    run = inputs
    if window.dilation_x * x.pitch == inputs:
        taps, run = taps[:, :1], inputs * window.width
    length = next((n for n in range(min(run, deepest), deepest // 4, -1) if run % n == 0), run)
    return np.ravel(taps[..., None] + np.arange(0, run, length)).astype(np.int64), length


def _block_pixels(panels: Panels, pixels: int, unit: int, by_panel: bool, threads: int) -> int:
    """Blocks whose inputs stay in cache, and enough of them to share, but none trivial."""
    vectors = panels.width // LANES
    tile = tile_height(vectors) // unit
    if by_panel:
        blocks = threads // gcd(threads, panels.size)
        blocks *= ceil_div(pixels * panels.width * 4, CACHE * blocks)
    else:
        floats_each = (panels.depth + panels.size * panels.width) * unit
        cached = max(CACHE // 8 // floats_each, 8 * tile)
        blocks = max(ceil_div(pixels, cached), ceil_div(4 * threads, panels.size))
        blocks = round_up(blocks, threads)
    least = ceil_div(_TASK_WORK, panels.depth * vectors * unit)
    if least * blocks > pixels:
        blocks = max(pixels // least // threads * threads, min(pixels // least, threads), 1)
    each = ceil_div(pixels, blocks)
    # A few blocks had better be equal; many had better be whole tiles.
    return each if blocks <= 4 * threads else round_up(each, tile)
