"""Winograd's convolution for weights that outgrow the cache once transformed.

Inference transforms them once and for all. Here they are new at every step, so a task transforms a
slab of them at a time and uses it up at once, on a block of tiles whose products stay in cache too.
"""

from typing import NamedTuple

import numpy as np

from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.finish import Finish
from ir_convert_backends.numpy.tuned.kernels.maps import Map, ceil_div, per_channel
from ir_convert_backends.numpy.tuned.kernels.multiply import Rows, Target, multiplier, tile_height
from ir_convert_backends.numpy.tuned.kernels.winograd import Spectra, Tiling
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place, round_up
from ir_convert_backends.numpy.tuned.native.processor import CACHE, LANES, LINE
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, Integers
from ir_convert_backends.numpy.tuned_training.kernels.filters import (
    Block,
    Packing,
    Span,
    block_scratch,
    fetch_filters,
    pack_block,
)

_VECTORS = 2  # a narrow panel leaves room for more tiles, which share the cost of its transform
_WIDTH = _VECTORS * LANES
_DEPTH = 64


class Slabs(NamedTuple):
    """Every tile's transform, as (slab, position, tile, channel). A slab is some channels."""

    spectra: Spectra
    stride: int


class Blocks(NamedTuple):
    tiles: int
    starts: Integers
    """Where each of a block's tiles lies among its spectra. The first is 0."""
    pack: int
    multiply: int
    transform_outputs: int


def slab_steps(
    transform: Kernel, x: Map, tiles: Tiling, channels: int, threads: int
) -> tuple[list[Step], Slabs]:
    """The steps that transform a whole map, and the slabs of that many channels that they fill."""
    spectra, firsts = winograd.spectra(tiles.total, channels), range(0, x.channels, channels)
    stride = tiles.size**2 * spectra.stride
    data, zeros = Place(Buffer((len(firsts), stride))), per_channel(0, channels)
    each, transforms = ceil_div(tiles.total, 4 * threads), []
    for slab, first in enumerate(firsts):
        part = x.part(first, min(channels, x.channels - first))
        arguments = part, zeros, tiles, 0, each, spectra._replace(data=data + slab * stride)
        transforms.append(Step(transform, ceil_div(tiles.total, each), arguments))
    return transforms, Slabs(spectra._replace(data=data), stride)


@Kernel
def _deep_winograd(
    task: int,
    scratch: Floats,
    slabs: Slabs,
    tiles: Tiling,
    how: Packing,
    blocks: Blocks,
    y: Map,
    finish: Finish,
) -> None:
    block, panel = divmod(task, (y.channels + _WIDTH - 1) // _WIDTH)
    first, positions = block * blocks.tiles, tiles.size * tiles.size
    count, channel = min(blocks.tiles, tiles.total - first), panel * _WIDTH
    products = Spectra(scratch, blocks.tiles * _WIDTH + LINE, _WIDTH)
    weights, stride = scratch + positions * products.stride, _DEPTH * _WIDTH + LINE
    left = slabs.spectra.data + first * _DEPTH
    for row in range(0, how.depth, _DEPTH):
        rows = min(_DEPTH, how.depth - row)
        slab = Block(row, rows, channel, _WIDTH, weights, stride)
        call(blocks.pack, task, weights + positions * stride, how, slab)
        down, across = Span(row + _DEPTH, _DEPTH), Span(channel, _WIDTH)
        outputs, inputs = (down, across) if how.swapped else (across, down)
        for position in range(positions):
            share = Span(outputs.first + position, outputs.size - position)
            fetch_filters(how.filters, share, inputs, positions)  # for the next slab
            call(
                blocks.multiply,
                task,
                scratch,
                Rows(left, blocks.starts, count, blocks.starts, 1, rows),
                weights + position * stride,
                left + slabs.spectra.stride,
                count * _DEPTH,
                Target(scratch + position * products.stride, _WIDTH, 0, 0, row, 0, 0),
                finish,
            )
            left += slabs.spectra.stride
    call(blocks.transform_outputs, 0, scratch, products, tiles, first, count, y, channel, finish)


def suits(tiles: Tiling, inputs: int, outputs: int) -> bool:
    """Whether this beats transforming the weights whole. It writes whole panels."""
    is_large = tiles.size**2 * inputs * outputs > CACHE
    return is_large and tiles.total < 4 * outputs and round_up(outputs, LANES) % _WIDTH == 0


def steps(x: Map, y: Map, how: Packing, tiles: Tiling, finish: Finish, threads: int) -> list[Step]:
    positions = tiles.size**2
    transforms, slabs = slab_steps(winograd.input_transform(tiles.size), x, tiles, _DEPTH, threads)
    most = CACHE // 2 // (positions * _WIDTH)
    each = round_up(ceil_div(tiles.total, ceil_div(tiles.total, most)), tile_height(_VECTORS))
    kernels = pack_block, multiplier(_VECTORS), winograd.output_transform(*tiles[:2], False)
    starts = np.arange(each, dtype=np.int64) * _DEPTH
    blocks = Blocks(each, starts, *(kernel.address for kernel in kernels))
    tasks = ceil_div(tiles.total, each) * ceil_div(y.channels, _WIDTH)
    scratch = positions * ((each + _DEPTH) * _WIDTH + 2 * LINE) + block_scratch(how, _DEPTH, _WIDTH)
    arguments = slabs, tiles, how, blocks, y, finish
    return [*transforms, Step(_deep_winograd, tasks, arguments, scratch)]
