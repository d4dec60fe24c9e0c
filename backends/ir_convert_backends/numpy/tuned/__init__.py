"""The default engine: the plain kernels for a short job, and a compiled plan for a longer one."""

import threading
from itertools import count
from math import prod

from ir_convert.backend import Arrays, Runner
from ir_convert.graph import Array, Graph
from ir_convert_backends.numpy import engine

_LONG_RUN = 5 * 10**11
"""Multiply-adds that take the plain kernels about as long as compiling from nothing."""


def prepare(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    """Plans once a second run shows that there may be many, or at once if the first is long."""
    if _multiply_adds(graph) > _LONG_RUN:
        return prepare_tuned(graph, threads=threads, device=device)
    runner = engine.prepare(graph, threads=threads, device=device)
    runs, planning, is_tuned = count(), threading.Lock(), False

    def run(inputs: Arrays) -> dict[str, Array]:
        nonlocal runner, is_tuned
        # While one caller plans, the others carry on with the plain kernels.
        if not is_tuned and next(runs) and planning.acquire(blocking=False):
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


def _multiply_adds(graph: Graph) -> int:
    layers = (node for node in graph.nodes if node.op == "Conv")
    return sum(prod(node.shape) * prod(graph.shapes[node.inputs[1]][1:]) for node in layers)
