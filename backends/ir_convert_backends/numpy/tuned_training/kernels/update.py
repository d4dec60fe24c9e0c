"""Passes over all of the trainer's weights. Each does what `Device` says of its namesake."""

from collections.abc import Iterator
from typing import Any

from ir_convert.graph import Array
from ir_convert_backends.numpy.tuned.kernels.maps import ceil_div
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.memory import aligned_zeros
from ir_convert_backends.numpy.tuned.native.processor import LANES, default_threads
from ir_convert_backends.numpy.tuned.native.program import Program, Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, Variable, loop, smaller, traced
from ir_convert_backends.numpy.tuned.native.vectors import load, splat, store, store_first

_TASK_FLOATS = 1 << 16


def _vectors(task: Any, size: Any) -> Iterator[Any]:
    return loop(task * _TASK_FLOATS, smaller((task + 1) * _TASK_FLOATS, size), LANES)


def _run(kernel: Kernel, size: int, threads: int | None, *arguments: Any) -> None:
    step = Step(kernel, ceil_div(size, _TASK_FLOATS), (size, *arguments))
    Program([step], threads or default_threads()).run({})


@Kernel
@traced
def _descend(
    task: int,
    scratch: Floats,
    size: int,
    weights: Floats,
    momentum: Floats,
    sums: Floats,
    kept: float,
    decay: float,
    step: float,
) -> None:
    for at in _vectors(task, size):
        weight = load(weights + at)
        moved = load(momentum + at) * kept + load(sums + at) - weight * decay
        store_first(momentum + at, moved, size - at)
        store_first(weights + at, moved * step + weight, size - at)


def descend(
    weights: Array, momentum: Array, sums: Array, factors: tuple[float, ...], threads: int | None
) -> None:
    _run(_descend, weights.size, threads, weights, momentum, sums, *factors)


@Kernel
@traced
def _clear(task: int, scratch: Floats, size: int, flat: Floats) -> None:
    for at in _vectors(task, size):
        store_first(flat + at, splat(0), size - at)


def clear(flat: Array, threads: int | None) -> None:
    _run(_clear, flat.size, threads, flat)


@Kernel
@traced
def _total(task: int, scratch: Floats, size: int, flat: Floats, totals: Floats) -> None:
    total = Variable(splat(0))
    for at in _vectors(task, size):
        total.set(total + load(flat + at))
    store(totals + task * LANES, total)


def total(flat: Array, threads: int | None) -> float:
    whole = flat.size // LANES * LANES
    totals = aligned_zeros(ceil_div(whole, _TASK_FLOATS), LANES)
    _run(_total, whole, threads, flat, totals)
    return float(totals.sum() + flat[whole:].sum())
