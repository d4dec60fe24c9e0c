"""The matrix product under every dense convolution: some rows times one panel of weights.

A panel holds the weights of up to WIDEST vectors of output channels, ordered (depth, channel).
A tile of sums, a few rows by the panel's width, stays in registers for the whole depth.
"""

from functools import cache
from typing import Any, NamedTuple

from ir_convert_backends.numpy.tuned.kernels.finish import Finish, apply_finish
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.processor import LANES, LINE, REGISTERS
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Integers,
    Variable,
    loop,
    select,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import (
    claim,
    largest,
    load,
    prefetch,
    splat,
    store,
)

WIDEST = 4 if REGISTERS == 32 else 3
POOL = 4
"""The rows that fused pooling reduces to one."""


class Rows(NamedTuple):
    """The left matrix. Row i is, for each tap t, the `run` floats at data + starts[i] + taps[t]."""

    data: Floats
    starts: Integers
    size: int
    taps: Integers
    tap_count: int
    run: int


class Target(NamedTuple):
    """Row i of the product goes to data + (pixel + i) * pitch + channel."""

    data: Floats
    pitch: int
    pixel: int
    channel: int
    resume: int
    """Whether to add to what is there."""
    pooled: int
    """Whether to keep only the maximum of every POOL rows."""
    is_final: int
    """Whether the sums are complete, and so to be finished."""


def tile_height(vectors: int) -> int:
    """The most rows whose sums fit in registers, beside the weights and one input."""
    return min((REGISTERS - vectors - 1) // vectors, 8)


@cache
def multiplier(vectors: int) -> Kernel:
    """The product for panels of this width. It also prefetches `ahead` floats at `upcoming`."""
    tallest = tile_height(vectors)

    @traced
    def multiply(
        task: int,
        scratch: Floats,
        rows: Rows,
        panel: Floats,
        upcoming: Floats,
        ahead: int,
        y: Target,
        finish: Finish,
    ) -> None:
        # Tiles differ in height by one unit at most, so that none is too short to be efficient.
        unit, limit = select(y.pooled > 0, POOL, 1), select(y.pooled > 0, tallest // POOL, tallest)
        units = rows.size // unit
        tiles = (units + limit - 1) // limit
        short, tall = units // tiles, units - units // tiles * tiles
        fetches = tiles * rows.tap_count * rows.run * _fetches(vectors)
        pace = (ahead + fetches - 1) // fetches
        initial = [Variable(splat(0)) for _ in range(vectors)]
        with when(y.is_final), when(finish.bias):
            for column, bias in enumerate(initial):
                bias.set(load(finish.bias + y.channel + column * LANES))
        done, fetch = Variable(0), Variable(upcoming)
        for tile in loop(0, tiles):
            kept = short + select(tile < tall, 1, 0)
            with when(finish.shortcut * y.is_final):
                for row in range(tallest):
                    for at in range(0, vectors * LANES, LINE):
                        prefetch(
                            finish.addend + (y.pixel + done + row) * finish.pitch + y.channel + at
                        )
            for row in range(tallest):
                for at in range(0, vectors * LANES, LINE):
                    claim(y.data + (y.pixel + done + 2 * tallest + row) * y.pitch + y.channel + at)
            sums = [list(map(Variable, initial)) for _ in range(tallest)]
            for height in range(1, tallest + 1):
                with when(kept * unit == height):
                    _accumulate(sums[:height], rows, done * unit, panel, fetch, pace)
            with when(y.pooled):
                windows = (sums[at : at + POOL] for at in range(0, tallest - POOL + 1, POOL))
                maxima = [
                    [Variable(largest(cells)) for cells in zip(*w, strict=True)] for w in windows
                ]
                _write(maxima, kept, y, y.pixel + done, finish)
            with when(y.pooled == 0):
                _write(sums, kept, y, y.pixel + done, finish)
            done.set(done + kept)

    return Kernel(multiply, vectors)


def _fetches(vectors: int) -> int:
    """Prefetches for each step of depth: enough for a whole panel in the course of two tiles."""
    return -(-vectors * LANES // (2 * LINE))


def _accumulate(
    sums: list[list[Variable]], rows: Rows, first: Any, panel: Floats, fetch: Variable, pace: Any
) -> None:
    vectors, weights_at = len(sums[0]), Variable(panel)
    starts = [rows.data + rows.starts[first + index] for index in range(len(sums))]
    for tap in loop(0, rows.tap_count):
        offset = rows.taps[tap]
        for at in loop(offset, offset + rows.run):
            weights = [load(weights_at + column * LANES) for column in range(vectors)]
            weights_at.set(weights_at + vectors * LANES)
            for _ in range(_fetches(vectors)):
                prefetch(fetch)
                fetch.set(fetch + pace)
            for row, start in zip(sums, starts, strict=True):
                value = splat(start[at])
                for total, weight in zip(row, weights, strict=True):
                    total.set(value * weight + total)


def _write(tile: list[list[Variable]], kept: Any, y: Target, first: Any, finish: Finish) -> None:
    """Finish a tile, and store its first `kept` rows. The rest read the first row's addends."""
    vectors = len(tile[0])
    sums = [total for row in tile for total in row]
    channels = [y.channel + column * LANES for column in range(vectors)] * len(tile)
    pixels = [
        first + select(kept > row, row, 0) for row in range(len(tile)) for _ in range(vectors)
    ]
    with when(y.resume):
        for total, pixel, channel in zip(sums, pixels, channels, strict=True):
            total.set(total + load(y.data + pixel * y.pitch + channel))
    with when(y.is_final):
        apply_finish(finish._replace(bias=None), sums, channels, pixels)
    for index, row in enumerate(tile):
        with when(kept > index):
            for total, channel in zip(row, channels, strict=False):
                store(y.data + (first + index) * y.pitch + channel, total)
