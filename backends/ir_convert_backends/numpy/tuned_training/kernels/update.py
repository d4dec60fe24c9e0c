"""Passes over all of the trainer's weights."""

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.maps import ceil_div
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.processor import LANES, default_threads
from ir_convert_backends.numpy.tuned.native.program import Program, Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, loop, smaller, traced
from ir_convert_backends.numpy.tuned.native.vectors import load, store_first

_TASK_FLOATS = 1 << 16


@Kernel
@traced
def _descend(
    task: int,
    scratch: Floats,
    weights: Floats,
    momentum: Floats,
    sums: Floats,
    size: int,
    kept: float,
    decay: float,
    step: float,
) -> None:
    for at in loop(task * _TASK_FLOATS, smaller((task + 1) * _TASK_FLOATS, size), LANES):
        weight = load(weights + at)
        moved = load(momentum + at) * kept + load(sums + at) - weight * decay
        store_first(momentum + at, moved, size - at)
        store_first(weights + at, moved * step + weight, size - at)


def descend(
    weights: Array, momentum: Array, sums: Array, factors: tuple[float, ...], threads: int | None
) -> None:
    """`Device.descend`, in one pass."""
    arguments = weights, momentum, sums, weights.size, *factors
    step = Step(_descend, ceil_div(weights.size, _TASK_FLOATS), arguments)
    Program([step], threads or default_threads()).run({})
