"""The plain engine: each node's kernel, in order."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from ir_convert.backend import Arrays, Runner
from ir_convert.errors import ModelError, require
from ir_convert.graph import Array, Graph
from ir_convert.passes.legalize import legalize
from ir_convert_backends.numpy.kernels import KERNELS, bind

TARGET = "the NumPy engine"
_BLAS_OPS = ("Conv", "ConvTranspose", "Dense", "MatMul")


def prepare(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    check_device(device)
    return interpreter(legalize(graph, KERNELS.supports, TARGET), threads)


def check_device(device: str | None) -> None:
    require(device in (None, "cpu"), f"{TARGET} has no device {device!r}: use backend torch")


def interpreter(graph: Graph, threads: int | None) -> Runner:
    """Runs a graph that has a plain kernel for every node."""
    # Blobs lie at any offset in a caffemodel, and BLAS takes aligned memory only.
    stored = {name: np.require(p.data, requirements="A") for name, p in graph.parameters.items()}
    steps = [(node, bind(node), graph.last_uses(node)) for node in graph.nodes]
    blas_threads = threads if any(node.op in _BLAS_OPS for node in graph.nodes) else None

    def run(inputs: Arrays) -> dict[str, Array]:
        values = {**stored, **inputs}
        with limit_blas(blas_threads), np.errstate(all="ignore"):
            for node, kernel, finished in steps:
                try:
                    values[node.output] = kernel(*map(values.get, node.inputs))
                except ModelError as fault:
                    raise ModelError(f"{node}: {fault}") from None
                for name in finished:
                    del values[name]
        return {name: np.array(values[name], np.float32, order="C") for name in graph.outputs}

    return run


def limit_blas(threads: int | None) -> AbstractContextManager[object]:
    """Hold NumPy's matrix products to that many threads, if a number is given."""
    return _blas().limit(limits=threads) if threads else nullcontext()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
