"""Add a convolution's weight deltas to the trainer's sums.

They are a sum of outer products over *points*: pixels, or else Winograd's tiles at each position.
The result is cut into *pieces*, a band of inputs by a panel of outputs each. Where weights are
many, a task takes one piece over all points. Where they are few, it takes all pieces over a share
of the points, and a second step adds the shares up. Either way the order of additions is fixed.
"""

from typing import NamedTuple

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.layout import transpose
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, per_channel
from ir_convert_backends.numpy.tuned.kernels.multiply import WIDEST
from ir_convert_backends.numpy.tuned.kernels.winograd import Spectra, Tiling
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call, jit
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, round_up
from ir_convert_backends.numpy.tuned.native.processor import CACHE, LANES, LINE
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats
from ir_convert_backends.numpy.tuned.native.vectors import load, store
from ir_convert_backends.numpy.tuned_training.kernels.adjoints import (
    delta_transform,
    filter_delta_transform,
)
from ir_convert_backends.numpy.tuned_training.kernels.deep_winograd import slab_steps
from ir_convert_backends.numpy.tuned_training.kernels.filters import Filters, Span, fetch_filters
from ir_convert_backends.numpy.tuned_training.kernels.outer import Factors, outer_product, spaced

_BAND = 48  # inputs: whole cache lines, and whole tiles of the outer product
_BLOCK = 96  # points whose factors stay in the nearest cache


class Pieces(NamedTuple):
    """Each piece is held as (position, row, output)."""

    size: int
    bands: int
    positions: int
    stride: int
    """Between positions."""
    rows: int
    band: int
    """How many of the rows a piece has."""
    width: int
    lanewise: int
    panel_stride: int
    """Between panels of the right factor."""
    multiply: int
    multiply_last: int
    """The kernel for the last panel, which may be narrower."""


class Shares(NamedTuple):
    data: Floats
    size: int
    """0 if each task has a piece instead."""
    points: int
    block: int


class Transforms(NamedTuple):
    """How a share's blocks of points are transformed, unless the kernels are 0."""

    x: Map
    delta: Map
    zeros: Floats
    tiles: Tiling
    transform_x: int
    transform_delta: int


_NO_MAP = Map(None, 0, 0, 0, 0, 0)
_NO_TRANSFORMS = Transforms(_NO_MAP, _NO_MAP, None, Tiling(*[0] * len(Tiling._fields)), 0, 0)


class Ending(NamedTuple):
    """Where a finished piece goes, and the kernels that take it there."""

    sums: Filters
    untransform: int
    transposer: int


@Kernel
def _fold(task: int, scratch: Floats, pieces: Pieces, shares: Shares, ending: Ending) -> None:
    """Add a piece to the sums."""
    floats, sums, width = pieces.positions * pieces.stride, ending.sums, pieces.width
    piece = shares.data + (task * floats if shares.size else 0)
    for share in range(1, shares.size):
        other = piece + share * pieces.size * floats
        for at in range(0, floats, LANES):
            store(piece + at, load(piece + at) + load(other + at))
    panel, band = divmod(task, pieces.bands)
    first = band * pieces.band
    rows = min(pieces.band, pieces.rows - first)
    if ending.untransform:
        call(ending.untransform, 0, scratch, Spectra(piece, pieces.stride, width), rows, scratch)
        piece, first, rows = scratch, first * sums.cells, rows * sums.cells
    turned = scratch + rows * width
    for lane in range(0, min(width, sums.outputs - panel * width), LANES):
        call(ending.transposer, 0, scratch, piece + lane, width, turned, rows, rows, LANES)
        for index in range(min(LANES, sums.outputs - panel * width - lane)):
            source = turned + index * rows
            target = sums.data + (panel * width + lane + index) * sums.pitch + first
            for at in range(0, rows - LANES + 1, LANES):
                store(target + at, load(target + at) + load(source + at))
            for at in range(rows - rows % LANES, rows):
                target[at] += source[at]


@jit
def _fetch_sums(sums: Filters, pieces: Pieces, piece: int, position: int) -> None:
    """Start fetching one position's share of what a piece will be added to."""
    panel, band = divmod(piece, pieces.bands)
    inputs = pieces.band * sums.inputs // pieces.rows
    outputs = Span(panel * pieces.width + position, pieces.width - position)
    fetch_filters(sums, outputs, Span(band * inputs, inputs), pieces.positions)


@Kernel
def _correlate(
    task: int,
    scratch: Floats,
    factors: Factors,
    transforms: Transforms,
    pieces: Pieces,
    shares: Shares,
    ending: Ending,
    fold: int,
) -> None:
    floats, t = pieces.positions * pieces.stride, transforms
    start, end, own, result = 0, shares.points, (task, task + 1), scratch
    if shares.size:
        start, end = shares.points * task // shares.size, shares.points * (task + 1) // shares.size
        own, result = (0, pieces.size), shares.data + task * pieces.size * floats
    for first in range(start, end, shares.block):
        count = min(shares.block, end - first)
        left, points = factors.left, factors.points + first
        right = factors.right + first * factors.pitch
        if t.transform_x:
            left, right = scratch, scratch + pieces.positions * factors.left_ahead
            points = factors.points
            room = Spectra(left, factors.left_ahead, points[1])
            call(t.transform_x, 0, scratch, t.x, t.zeros, t.tiles, first, count, room)
            room = Spectra(right, factors.right_ahead, factors.pitch)
            call(t.transform_delta, 0, scratch, t.delta, t.zeros, t.tiles, first, count, room)
        for position in range(pieces.positions):
            if not shares.size and first + count == end:
                _fetch_sums(ending.sums, pieces, task, position)
            for piece in range(own[0], own[1]):
                panel, band = divmod(piece, pieces.bands)
                column, row = panel * pieces.width, band * pieces.band
                part = Factors(
                    left + position * factors.left_ahead + column * pieces.lanewise,
                    factors.rows + row,
                    points,
                    right + position * factors.right_ahead + panel * pieces.panel_stride,
                    factors.pitch,
                    factors.left_ahead,
                    factors.right_ahead,
                )
                is_last = piece >= pieces.size - pieces.bands
                call(
                    pieces.multiply_last if is_last else pieces.multiply,
                    task,
                    scratch,
                    part,
                    min(pieces.band, pieces.rows - row),
                    count,
                    result + (piece - own[0]) * floats + position * pieces.stride,
                    pieces.width,
                    first > start,
                )
    if not shares.size:
        call(fold, task, scratch + floats, pieces, Shares(result, 0, 0, 0), ending)


def direct_steps(x: Map, delta: Map, window: Window, sums: Array, threads: int) -> list[Step]:
    """x already has its padding. The convolution is depthwise if `sums` has fewer inputs than x."""
    outputs, inputs, cells = sums.shape
    channel, down, across = np.ogrid[:inputs, : window.height, : window.width]
    rows = channel + (down * window.dilation_y * x.width + across * window.dilation_x) * x.pitch
    image, row, column = np.ogrid[: delta.images, : delta.height, : delta.width]
    tops = image * x.height + row * window.stride_y
    points = np.ravel((tops * x.width + column * window.stride_x) * x.pitch).astype(np.int64)
    band = _BAND * max(8 // cells, 1) * cells
    pieces = _pieces(outputs, rows.size, band, 1, lanewise=inputs < x.channels)
    shares = _shares(pieces, len(points), _BLOCK, x.channels + outputs, threads)
    ahead = points[-1] * shares.block // len(points), shares.block * delta.pitch
    offsets = rows.ravel().astype(np.int64)
    factors = Factors(x.data, offsets, points, delta.data, delta.pitch, *ahead)
    ending = Ending(Filters.of(sums), 0, transpose.address)
    return _steps(factors, _NO_TRANSFORMS, pieces, shares, ending)


def winograd_steps(
    x: Map, delta: Map, window: Window, size: int, sums: Array, threads: int
) -> list[Step]:
    tiles = winograd.tiling(delta.images, delta.height, delta.width, window, size)
    positions, channels = size**2, x.channels + delta.channels
    kernels = winograd.input_transform(size), delta_transform(size, tiles.side)
    pieces = _pieces(delta.channels, x.channels, _BAND, positions, lanewise=False)
    block = max(CACHE // 4 // (positions * channels), _BLOCK // 2)
    shares = _shares(pieces, tiles.total, block, channels, threads)
    rows = np.arange(x.channels, dtype=np.int64)
    if shares.size:
        left, right = (winograd.spectra(shares.block, spaced(m.channels)) for m in (x, delta))
        zeros = per_channel(0, max(x.channels, delta.channels))
        transforms = Transforms(x, delta, zeros, tiles, *(kernel.address for kernel in kernels))
        steps, scratch = list[Step](), positions * (left.stride + right.stride)
    else:
        band = round_up(pieces.band, LANES)
        steps, (left, band_stride) = slab_steps(kernels[0], x, tiles, band, threads)
        more, (right, panel_stride) = slab_steps(kernels[1], delta, tiles, pieces.width, threads)
        steps, transforms, scratch = steps + more, _NO_TRANSFORMS, 0
        rows = rows // band * band_stride + rows % band
        pieces = pieces._replace(panel_stride=panel_stride)
    points = np.arange(tiles.total + 1, dtype=np.int64) * left.pitch
    factors = Factors(left.data, rows, points, right.data, right.pitch, left.stride, right.stride)
    untransform = filter_delta_transform(size, window.height)
    ending = Ending(Filters.of(sums), untransform.address, transpose.address)
    return steps + _steps(factors, transforms, pieces, shares, ending, scratch)


def _pieces(outputs: int, rows: int, band: int, positions: int, *, lanewise: bool) -> Pieces:
    total = ceil_div(outputs, LANES)
    panels = ceil_div(total, 1 if lanewise else WIDEST)
    vectors = ceil_div(total, panels)
    last = total - (panels - 1) * vectors
    kernels = (outer_product(count, lanewise).address for count in (vectors, last))
    band = rows if rows < 2 * band else band
    bands, width = ceil_div(rows, band), vectors * LANES
    stride = round_up(band * width, 2 * LINE) + LINE
    return Pieces(
        panels * bands, bands, positions, stride, rows, band, width, lanewise, width, *kernels
    )


def _shares(pieces: Pieces, points: int, block: int, channels: int, threads: int) -> Shares:
    """Divide the points between tasks, unless copies of the result would outweigh the factors."""
    result, blocks = pieces.size * pieces.stride, ceil_div(points, block)
    if pieces.size >= min(2 * threads, blocks) and points * channels < 2 * threads * result:
        return Shares(None, 0, points, ceil_div(points, ceil_div(points, 2 * _BLOCK)))
    floats = result * pieces.positions
    count = min(threads * (4 if floats <= CACHE // 4 else 1), blocks)
    each = ceil_div(points, count)
    block = ceil_div(each, ceil_div(each, block))
    return Shares(Place(Buffer((count, floats))), count, points, block)


def _steps(
    factors: Factors,
    transforms: Transforms,
    pieces: Pieces,
    shares: Shares,
    ending: Ending,
    scratch: int = 0,
) -> list[Step]:
    arguments = factors, transforms, pieces, shares, ending, _fold
    floats = pieces.positions * pieces.stride
    if not shares.size:
        return [Step(_correlate, pieces.size, arguments, 3 * floats)]
    return [
        Step(_correlate, shares.size, arguments, scratch),
        Step(_fold, pieces.size, (pieces, shares, ending), 2 * floats),
    ]
