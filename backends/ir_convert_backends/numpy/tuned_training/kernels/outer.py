"""A sum of outer products: how a weight's delta comes from its inputs and its outputs' deltas."""

from functools import cache
from typing import NamedTuple

from ir_convert_backends.numpy.tuned.kernels.multiply import tile_height
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES, LINE
from ir_convert_backends.numpy.tuned.native.tracing import (
    Floats,
    Integers,
    Variable,
    loop,
    select,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.native.vectors import load, prefetch, splat, store

_LANEWISE_HEIGHT = 9  # the cells of the usual depthwise filter


class Factors(NamedTuple):
    """Entry (r, c) of the product is the sum over p of left[rows[r] + points[p]] * right[p, c]."""

    left: Floats
    rows: Integers
    points: Integers
    right: Floats
    pitch: int
    left_ahead: int
    """How far on the next product's factors lie. They are fetched meanwhile."""
    right_ahead: int


def spaced(channels: int) -> int:
    """A pitch at which one channel of many pixels does not crowd into a few sets of the cache."""
    pitch = round_up(channels, LANES)
    return pitch if pitch % (16 * LINE) else pitch + LINE


@cache
def outer_product(vectors: int, lanewise: bool) -> Kernel:
    """The product for this many vectors of columns. If `lanewise`, left's index gains c too."""
    height = _LANEWISE_HEIGHT if lanewise else tile_height(vectors)
    columns = range(0, vectors * LANES, LANES)

    @traced
    def multiply_out(
        task: int,
        scratch: Floats,
        factors: Factors,
        rows: int,
        points: int,
        target: Floats,
        pitch: int,
        resume: int,
    ) -> None:
        fetched = Variable(0)  # each tile of rows fetches another line of the next right factor
        for first in loop(0, rows, height):
            # Rows past the end repeat the last one.
            indices = [smaller(first + index, rows - 1) for index in range(height)]
            starts = [factors.left + factors.rows[index] for index in indices]
            places = [target + index * pitch + at for index in indices for at in columns]
            for place in places:
                prefetch(place)
            sums = [Variable(splat(0)) for _ in places]
            next_left, next_right = starts[-1] + factors.left_ahead, factors.right_ahead + fetched
            for point in loop(0, points):
                offset, right = factors.points[point], factors.right + point * factors.pitch
                prefetch(next_left + offset)
                prefetch(right + next_right)
                deltas, totals = [load(right + at) for at in columns], iter(sums)
                for start in starts:
                    for at, delta, total in zip(columns, deltas, totals, strict=False):
                        value = load(start + offset + at) if lanewise else splat(start[offset])
                        total.set(value * delta + total)
            with when(resume):
                for total, place in zip(sums, places, strict=True):
                    total.set(total + load(place))
            for total, place in zip(sums, places, strict=True):
                store(place, total)
            fetched.set(select(fetched + LINE < vectors * LANES, fetched + LINE, 0))

    return Kernel(multiply_out, vectors, lanewise)
