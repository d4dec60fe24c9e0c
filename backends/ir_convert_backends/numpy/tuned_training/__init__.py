"""The default learner: the plain kernels for a tiny step, and a compiled plan for any other.

The choice rests on sizes alone, so that a resumed run repeats it, and with it every bit.
"""

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING
from weakref import WeakSet

from ir_convert.graph import Array, Graph
from ir_convert.training.learner import Device, Learner, Plan
from ir_convert.work import multiply_adds
from ir_convert_backends.numpy.learner import PlainLearner, check_options

if TYPE_CHECKING:
    from ir_convert_backends.numpy.tuned_training.planner import CompiledPlan

_LEAST_WORK = 10**7
"""Multiply-adds of a forward pass below which the plain kernels take only milliseconds."""
_LEAST_WEIGHTS = 1 << 20


class TunedDevice(Device):
    """Passes over at least `least` weights are compiled, and shared between the threads."""

    def __init__(self, threads: int | None, least: int) -> None:
        self._threads, self._least = threads, least

    def descend(
        self, weights: Array, momentum: Array, sums: Array, kept: float, decay: float, step: float
    ) -> None:
        if weights.size < self._least:
            super().descend(weights, momentum, sums, kept, decay, step)
        else:
            _update().descend(weights, momentum, sums, (kept, decay, step), self._threads)

    def clear(self, flat: Array) -> None:
        if flat.size < self._least:
            super().clear(flat)
        else:
            _update().clear(flat, self._threads)

    def total(self, flat: Array) -> float:
        if flat.size < self._least:
            return super().total(flat)
        return float(_update().total(flat, self._threads))


def _update() -> ModuleType:
    from ir_convert_backends.numpy.tuned_training.kernels import update

    return update


class TunedLearner(PlainLearner):
    def __init__(self, threads: int | None, *, always: bool) -> None:
        super().__init__(threads)
        self.device = TunedDevice(threads, 1 if always else _LEAST_WEIGHTS)
        self._always = always
        self._compiled: WeakSet[CompiledPlan] = WeakSet()

    def plan(self, graph: Graph, values: Mapping[str, Array], sums: Mapping[str, Array]) -> Plan:
        if not self._always and sum(map(multiply_adds, graph.nodes)) < _LEAST_WORK:
            return super().plan(graph, values, sums)
        from ir_convert_backends.numpy.tuned_training.planner import CompiledPlan

        return CompiledPlan(graph, values, sums, self.threads, self._compiled)


def prepare(
    *,
    threads: int | None = None,
    device: str | None = None,
    mixed_precision: bool = False,
    always: bool = False,
) -> Learner:
    check_options(device, mixed_precision)
    return TunedLearner(threads, always=always)


prepare_tuned = partial(prepare, always=True)
"""The compiled plan, however small the step."""
