"""How to compute a convolution: the choices that inference and training make alike."""

from collections.abc import Callable, Iterable
from math import gcd

import numpy as np

from ir_convert.graph import Array
from ir_convert.shapes import Shape
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.maps import Window, ceil_div
from ir_convert_backends.numpy.tuned.native.processor import LANES

MOST_MERGED = 32
"""Merging this many groups makes the weights as many times larger."""
_TRANSFORM_CYCLES = 4  # for each vector of each position of a tile, on the way in or out


def fastest_patch(
    sizes: Iterable[int],
    window: Window,
    inputs: int,
    result: Shape,
    cycles: Callable[[float, int], float],
) -> int:
    """Which of these sizes of Winograd patch should be fastest, or 0 for the direct product.

    Args:
        inputs: The channels that one group reads.
        result: The shape of what one group writes.
        cycles: A layer's time, from that of its arithmetic and the vectors that its weights fill.
    """
    steps = window.stride_y, window.stride_x, window.dilation_y, window.dilation_x
    if window.height != window.width or max(steps) > 1:
        return 0
    images, outputs, height, width = result
    vectors = ceil_div(outputs, LANES)

    def estimate(size: int) -> float:
        tiles, positions, transforms = images * height * width, window.height**2, 0
        if size:
            tiles = winograd.tiling(images, height, width, window, size).total
            positions, transforms = size**2, (ceil_div(inputs, LANES) + vectors) * _TRANSFORM_CYCLES
        arithmetic = tiles * positions * (inputs * vectors / 2 + transforms)
        return cycles(arithmetic, positions * inputs * vectors)

    return min((0, *sizes), key=estimate)


def groups_to_merge(channels: int, groups: int) -> int:
    """The fewest groups whose channels together fill whole vectors, or else all."""
    count = LANES // gcd(LANES, channels // groups)
    return groups if groups % count else count


def merged_groups(weight: Array, groups: int, count: int) -> tuple[Array, Array]:
    """Zeros for the weights of `count` times fewer groups, and a view of where the old ones go.

    The view holds the blocks on the diagonal, in the order of `weight`.
    """
    outputs, inputs, *kernel = weight.shape
    shape = groups // count, count, outputs // groups, count, inputs, *kernel
    wide = np.zeros(shape, np.float32)
    return wide.reshape(outputs, count * inputs, *kernel), np.einsum("gaoai...->gaoi...", wide)
