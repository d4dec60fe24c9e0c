"""Weights laid out for `multiply`."""

from typing import NamedTuple

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.maps import ceil_div
from ir_convert_backends.numpy.tuned.kernels.multiply import POOL, WIDEST, multiplier, tile_height
from ir_convert_backends.numpy.tuned.native.memory import aligned_zeros
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.tracing import Floats


class Panels(NamedTuple):
    """Weights as (panel, depth, channel). Every panel is `width` channels wide."""

    data: Floats
    size: int
    depth: int
    width: int
    multiply: int
    """The kernel for that width."""
    last_width: int
    """A group's last panel may be narrower. It takes as much room, but is dense within it."""
    multiply_last: int
    per_group: int


def panel_width(channels: int, rows: int, shares: int = 1, pooled: bool = False) -> int:
    """The most efficient width, if the panels are to be dealt out evenly in so many shares."""
    total, unit = ceil_div(channels, LANES), POOL if pooled else 1

    def cost(vectors: int) -> float:
        whole, rest = divmod(total, vectors)
        costs = [_row_cost(width, rows, unit) for width in [vectors] * whole + [rest] if width]
        return max(sum(costs[: ceil_div(len(costs), shares)]) * shares, sum(costs))

    return min(range(min(WIDEST, total), 0, -1), key=cost) * LANES


def _row_cost(vectors: int, rows: int, unit: int) -> float:
    """Multiply-adds, and some share of the loads that feed them."""
    height = unit * rows / ceil_div(rows, tile_height(vectors) // unit)
    return max(vectors, 8 / height) + 0.3 * (1 + vectors / height)


def empty_panels(channels: int, depth: int, width: int, groups: int = 1) -> Panels:
    """Room for `groups` matrices, each of `depth` by `channels`."""
    count = ceil_div(channels, width)
    last = ceil_div(channels - (count - 1) * width, LANES) * LANES
    data = aligned_zeros(groups * count, depth * width)
    kernels: list[int] = [multiplier(size // LANES).address for size in (width, last)]
    return Panels(data, groups * count, depth, width, kernels[0], last, kernels[1], count)


def pack(weight: Array, width: int, groups: int = 1) -> Panels:
    """Panels of (outputs, inputs, kernel...) weights. Depth runs over (kernel cell, input)."""
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    _, channels, inputs, cells = filters.shape
    panels = empty_panels(channels, inputs * cells, width, groups)
    for index, room in enumerate(panels.data):
        group, panel = divmod(index, panels.per_group)
        part = filters[group, panel * width : (panel + 1) * width]
        wide = width if panel < panels.per_group - 1 else panels.last_width
        np.copyto(
            room[: panels.depth * wide].reshape(cells, inputs, wide)[..., : len(part)], part.T
        )
    return panels
