"""A large dense layer on one row, which takes as long as its weights take to come from memory.

After a ReLU many inputs are zero, and the weights of those need not be read.
"""

import numpy as np

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.finish import Finish
from ir_convert_backends.numpy.tuned.kernels.layout import clear
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, new_map
from ir_convert_backends.numpy.tuned.kernels.pointwise import Gains, scale_step
from ir_convert_backends.numpy.tuned.kernels.pooling import sum_step
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import aligned_zeros, round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats
from ir_convert_backends.numpy.tuned.native.vectors import load, prefetch, store

_SHARES = 16  # of the inputs, each summed by one task
_STRIPE = 64  # outputs whose weights are transposed at a time


@Kernel
def _add_rows(task: int, scratch: Floats, x: Map, weights: Floats, sums: Map) -> None:
    total, end = sums.data + task * sums.pitch, x.channels * (task + 1) // _SHARES
    clear(total, sums.pitch)
    row = -1  # each row is added once the next is known, so that the next can be prefetched
    for upcoming in range(x.channels * task // _SHARES, end + 1):
        if upcoming < end and x.data[upcoming] == 0:
            continue
        if row >= 0:
            value = x.data[row]
            for at in range(0, sums.pitch, LANES):
                prefetch(weights + upcoming * sums.pitch + at)
                store(total + at, load(weights + row * sums.pitch + at) * value + load(total + at))
        row = upcoming


def by_input(weight: Array) -> Array:
    """(outputs, inputs) weights as a row of whole vectors for each input."""
    rows = aligned_zeros(weight.shape[1], round_up(len(weight), LANES))
    for first in range(0, len(weight), _STRIPE):
        stripe = weight[first : first + _STRIPE]
        np.copyto(rows[:, first : first + len(stripe)], stripe.T)
    return rows


def sparse_steps(x: Map, y: Map, rows: Array, finish: Finish) -> list[Step]:
    """The weights must be finite, or skipping would hide that 0 times one of them is NaN."""
    sums = new_map((1, y.channels, 1, _SHARES))
    return [
        Step(_add_rows, _SHARES, (x, rows, sums)),
        sum_step(sums, y, Window(1, _SHARES)),
        scale_step(y, y, Gains(), finish),
    ]
