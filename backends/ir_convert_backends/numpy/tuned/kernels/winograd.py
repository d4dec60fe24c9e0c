"""Winograd's convolution, for square filters at stride 1.

The map is cut into tiles. Each tile's patch of inputs is transformed into size x size positions;
at each position one matrix product mixes the channels; a last transform gives the tile's outputs.
"""

from collections.abc import Iterable
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ir_convert_backends.numpy.tuned.kernels.finish import Finish, finish_pixels
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, per_channel, pixel
from ir_convert_backends.numpy.tuned.kernels.multiply import Rows, Target, tile_height
from ir_convert_backends.numpy.tuned.kernels.panels import Panels
from ir_convert_backends.numpy.tuned.kernels.winograd_transforms import (
    Line,
    on_both_axes,
    transform_filter,
    transform_inputs,
    transform_products,
)
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, aligned_zeros, round_up
from ir_convert_backends.numpy.tuned.native.processor import CACHE, LANES, LINE
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Integers,
    loop,
    select,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import largest, load, prefetch, store

_MOST_TILES = 128  # whose products for one panel stay in cache


class Tiling(NamedTuple):
    size: int
    """The side of a patch."""
    side: int
    """The side of a tile."""
    top: int
    left: int
    down: int
    across: int
    total: int


class Spectra(NamedTuple):
    """Transformed tiles, as (position, tile, channel)."""

    data: Floats
    stride: int
    pitch: int


def tiling(images: int, height: int, width: int, window: Window, size: int) -> Tiling:
    """The tiles that cover an output of this size."""
    side = size - window.height + 1
    down, across = ceil_div(height, side), ceil_div(width, side)
    return Tiling(size, side, window.top, window.left, down, across, images * down * across)


def spectra(tiles: int, channels: int, data: Floats = None) -> Spectra:
    pitch = round_up(channels, LANES)
    # An odd number of lines between positions spreads them over the cache's sets.
    return Spectra(data, round_up(tiles * pitch, 2 * LINE) + LINE, pitch)


def locate(tiles: Tiling, tile: int) -> tuple[int, int, int]:
    """A tile's image, and its first output's row and column. For traced code."""
    strip = tile // tiles.across
    image = strip // tiles.down
    return (
        image,
        (strip - image * tiles.down) * tiles.side,
        (tile - strip * tiles.across) * tiles.side,
    )


def square(x: Map, image: int, top: int, left: int, side: int, zeros: Floats) -> list[list[Floats]]:
    """The addresses of a square of pixels, with `zeros` for those outside. For traced code."""

    def address(row: int, column: int) -> Floats:
        is_inside = (row >= 0) & (row < x.height) & (column >= 0) & (column < x.width)
        return select(is_inside, pixel(x, image, row, column), zeros)

    return [[address(top + i, left + j) for j in range(side)] for i in range(side)]


def store_square(rows: Iterable[Line], target: Floats, stride: int) -> None:
    """Store a square of vectors `stride` floats apart. For traced code."""
    for value in chain.from_iterable(rows):
        store(target, value)
        target += stride


def fetch_tile(x: Map, image: int, top: int, left: int, channel: int, side: int) -> None:
    """Prefetch one vector of each pixel of a square, such as the tile below. For traced code."""
    corner = pixel(x, image, top, left) + channel
    for row, column in np.ndindex(side, side):
        prefetch(corner + (row * x.width + column) * x.pitch)


@cache
def input_transform(size: int) -> Kernel:
    """Task t transforms `count` tiles from first + t * count on, into as many from t * count on."""

    @traced
    def transform_patches(
        task: int,
        scratch: Floats,
        x: Map,
        zeros: Floats,
        tiles: Tiling,
        first: int,
        count: int,
        out: Spectra,
    ) -> None:
        for slot in loop(task * count, (task + 1) * count):
            with when(first + slot < tiles.total):
                image, top, left = locate(tiles, first + slot)
                patch = square(x, image, top - tiles.top, left - tiles.left, size, zeros)
                for channel in loop(0, x.channels, LANES):
                    fetch_tile(x, image, top - tiles.top + size, left, channel, size - 2)
                    values = ([load(at + channel) for at in row] for row in patch)
                    target = out.data + slot * out.pitch + channel
                    store_square(on_both_axes(transform_inputs, values), target, out.stride)

    return Kernel(transform_patches, size)


@cache
def filter_transform(size: int, taps: int) -> Kernel:
    """Task t turns panel t from (filter cell, input, channel) into (position, input, channel)."""

    @traced
    def transform_filters(task: int, scratch: Floats, plain: Panels, out: Floats) -> None:
        inputs = plain.depth // taps**2
        floats = inputs * select(task == plain.size - 1, plain.last_width, plain.width)
        for at in loop(0, floats, LANES):
            source = plain.data + task * plain.depth * plain.width + at
            target = out + task * size**2 * inputs * plain.width + at
            cells = (
                [load(source + (i * taps + j) * floats) for j in range(taps)] for i in range(taps)
            )
            store_square(on_both_axes(partial(transform_filter, size=size), cells), target, floats)

    return Kernel(transform_filters, size, taps)


def _halved(rows: list[Line]) -> list[Line]:
    """The maxima of a tile's 2x2 squares. For traced code."""
    return [
        [largest([*upper[at : at + 2], *lower[at : at + 2]]) for at in range(0, len(upper), 2)]
        for upper, lower in zip(rows[::2], rows[1::2], strict=True)
    ]


@cache
def output_transform(size: int, side: int, pooled: bool) -> Kernel:
    """Turn `count` tiles of products into finished pixels, or the maxima of their 2x2 squares."""
    shrink = 2 if pooled else 1

    @traced
    def transform_tiles(
        task: int,
        scratch: Floats,
        products: Spectra,
        tiles: Tiling,
        first: int,
        count: int,
        y: Map,
        channel: int,
        finish: Finish,
    ) -> None:
        for slot in loop(0, count):
            image, top, left = locate(tiles, first + slot)
            top, left = top // shrink, left // shrink
            for lane in loop(0, products.pitch, LANES):
                fetch_tile(y, image, top + side // shrink, left, channel + lane, side // shrink)
                source = products.data + slot * products.pitch + lane
                values = (
                    [load(source + (i * size + j) * products.stride) for j in range(size)]
                    for i in range(size)
                )
                rows = list(on_both_axes(partial(transform_products, outputs=side), values))
                if pooled:
                    rows = _halved(rows)
                for i, row in enumerate(rows):
                    with when(top + i < y.height):
                        start = (image * y.height + top + i) * y.width + left
                        finish_pixels(row, y, start, y.width - left, channel + lane, finish)

    return Kernel(transform_tiles, size, side, pooled)


class Schedule(NamedTuple):
    """A task takes one block of tiles through some of the panels."""

    tiles: int
    blocks: int
    panels: int
    starts: Integers
    """Where each of a block's tiles lies among its spectra. The first is 0."""
    transform_inputs: int
    """The kernel for that, unless an earlier step has transformed every tile."""
    transform_outputs: int


@Kernel
def winograd(
    task: int,
    scratch: Floats,
    x: Map,
    zeros: Floats,
    tiles: Tiling,
    shared: Spectra,
    panels: Panels,
    plan: Schedule,
    y: Map,
    finish: Finish,
) -> None:
    share, block = divmod(task, plan.blocks)
    first, positions = block * plan.tiles, tiles.size * tiles.size
    count, stride = min(plan.tiles, tiles.total - first), plan.tiles * panels.width + LINE
    inputs = shared.data + first * shared.pitch
    if plan.transform_inputs:
        inputs = scratch + positions * stride
        own = Spectra(inputs, shared.stride, shared.pitch)
        call(plan.transform_inputs, 0, scratch, x, zeros, tiles, first, count, own)
    for panel in range(share * plan.panels, min((share + 1) * plan.panels, panels.size)):
        is_last = panel == panels.size - 1
        width = panels.last_width if is_last else panels.width
        weights, floats = panels.data + panel * panels.depth * panels.width, x.channels * width
        for position in range(positions):
            left = inputs + position * shared.stride
            call(
                panels.multiply_last if is_last else panels.multiply,
                task,
                scratch,
                Rows(left, plan.starts, count, plan.starts, 1, x.channels),
                weights,
                weights + floats,
                floats,
                Target(scratch + position * stride, width, 0, 0, 0, 0, 0),
                finish,
            )
            weights += floats
        products, channel = Spectra(scratch, stride, width), panel * panels.width
        call(plan.transform_outputs, 0, scratch, products, tiles, first, count, y, channel, finish)


def transform_step(plain: Panels, taps: int, size: int) -> tuple[Step, Panels]:
    """The step that transforms packed filters, and the panels that it fills."""
    depth = plain.depth // taps**2 * size**2
    panels = plain._replace(data=aligned_zeros(plain.size, depth * plain.width), depth=depth)
    return Step(filter_transform(size, taps), plain.size, (plain, panels.data)), panels


def block_tiles(tiles: Tiling, inputs: int, outputs: int) -> int:
    """How many tiles to take at a time: few if the weights stay in cache beside them."""
    positions = tiles.size**2
    if positions * inputs * outputs <= CACHE // 2:
        return max(CACHE // 8 // (positions * (inputs + outputs)), 12)
    return 48


def divides_panels(tiles: Tiling, inputs: int, outputs: int, threads: int) -> bool:
    """Whether tiles are so few that threads should divide the weights instead."""
    blocks = ceil_div(tiles.total, block_tiles(tiles, inputs, outputs))
    return blocks <= 2 * threads and outputs > 3 * tiles.total


def winograd_steps(
    x: Map,
    y: Map,
    panels: Panels,
    window: Window,
    size: int,
    finish: Finish,
    threads: int,
    pooled: bool = False,
) -> list[Step]:
    """Convolve x with transformed panels. If `pooled`, y is the 2x2 maximum of that."""
    shrink, positions = 2 if pooled else 1, size**2
    tiles = tiling(y.images, y.height * shrink, y.width * shrink, window, size)
    zeros, steps = per_channel(0, x.channels), []
    blocks = ceil_div(tiles.total, block_tiles(tiles, x.channels, y.channels))
    by_panel = divides_panels(tiles, x.channels, y.channels, threads)
    if by_panel:
        blocks = max(ceil_div(tiles.total, _MOST_TILES), threads // panels.size)
    else:
        blocks = round_up(blocks, threads)
    each = ceil_div(tiles.total, blocks)
    if blocks >= 8 * threads:
        each = round_up(each, tile_height(panels.width // LANES))
    inputs = spectra(tiles.total if by_panel else each, x.channels)
    scratch = positions * (each * panels.width + LINE)
    if by_panel:
        inputs = inputs._replace(data=Place(Buffer((positions, inputs.stride))))
        count = ceil_div(tiles.total, 4 * threads)
        arguments = x, zeros, tiles, 0, count, inputs
        steps.append(Step(input_transform(size), ceil_div(tiles.total, count), arguments))
    else:
        scratch += positions * inputs.stride
    plan = Schedule(
        tiles=each,
        blocks=ceil_div(tiles.total, each),
        panels=1 if by_panel else panels.size,
        starts=np.arange(each, dtype=np.int64) * inputs.pitch,
        transform_inputs=0 if by_panel else input_transform(size).address,
        transform_outputs=output_transform(size, tiles.side, pooled).address,
    )
    tasks = plan.blocks * ceil_div(panels.size, plan.panels)
    return [
        *steps,
        Step(winograd, tasks, (x, zeros, tiles, inputs, panels, plan, y, finish), scratch),
    ]
