"""The default engine: the plain kernels for a short job, and a compiled plan for a longer one."""

import threading
from itertools import count
from math import prod

from ir_convert.backend import Arrays, Runner
from ir_convert.graph import Array, Graph
from ir_convert.work import multiply_adds
from ir_convert_backends.numpy import engine

_LONG_RUN = 5 * 10**11
"""Multiply-adds that take the plain kernels about as long as compiling from nothing."""
_FEW_MILLISECONDS = 10**8
_NODE, _VALUE = 10**6, 100
"""What the plain kernels spend on a call, and on a value of its result, in multiply-adds."""


def prepare(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    """Plans once a second run shows that there may be many, or at once if the first is long.

    A toy graph first has a few milliseconds' worth of runs.
    """
    if sum(map(multiply_adds, graph.nodes)) > _LONG_RUN:
        return prepare_tuned(graph, threads=threads, device=device)
    cost = sum(multiply_adds(node) + _NODE + _VALUE * prod(node.shape) for node in graph.nodes)
    runner = engine.prepare(graph, threads=threads, device=device)
    runs, planning, is_tuned = count(), threading.Lock(), False

    def run(inputs: Arrays) -> dict[str, Array]:
        nonlocal runner, is_tuned
        is_due = not is_tuned and next(runs) * cost > _FEW_MILLISECONDS
        # While one caller plans, the others carry on with the plain kernels.
        if is_due and planning.acquire(blocking=False):
            try:
                if not is_tuned:
                    runner, is_tuned = prepare_tuned(graph, threads=threads), True
            finally:
                planning.release()
        return runner(inputs)

    return run


def prepare_tuned(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    """The compiled plan from the first run on."""
    from ir_convert_backends.numpy.tuned.planner import CompiledGraph

    engine.check_device(device)
    return CompiledGraph(graph, threads)
