"""The plain engine: each node's kernel, in order."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from ir_convert.backend import Arrays, Runner
from ir_convert.errors import ModelError, require
from ir_convert.graph import Array, Graph, Node
from ir_convert.passes.legalize import legalize
from ir_convert_backends.numpy.kernels import KERNELS, bind
from ir_convert_backends.numpy.kernels.table import Kernel

TARGET = "the NumPy engine"
_BLAS_OPS = ("Conv", "ConvTranspose", "Dense", "MatMul")
_BLOCK = 1 << 18  # values


def prepare(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    check_device(device)
    return interpreter(legalize(graph, KERNELS.supports, TARGET), threads)


def check_device(device: str | None) -> None:
    require(device in (None, "cpu"), f"{TARGET} has no device {device!r}: use backend torch")


def interpreter(graph: Graph, threads: int | None) -> Runner:
    """Runs a graph that has a plain kernel for every node."""
    # Blobs lie at any offset in a caffemodel, and BLAS takes aligned memory only.
    in_blocks = {name for name in graph.parameters if _is_large_unaligned_matrix(graph, name)}
    stored = {
        name: parameter.data if name in in_blocks else np.require(parameter.data, requirements="A")
        for name, parameter in graph.parameters.items()
    }

    def kernel_for(node: Node) -> Kernel:
        return bind(node) if in_blocks.isdisjoint(node.inputs) else _dense_in_blocks

    steps = [(node, kernel_for(node), graph.last_uses(node)) for node in graph.nodes]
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


def _is_large_unaligned_matrix(graph: Graph, name: str) -> bool:
    data, reader = graph.parameters[name].data, graph.sole_reader(name)
    is_matrix = reader is not None and reader.op == "Dense" and reader.inputs[1] == name
    return is_matrix and data.size > _BLOCK and not data.flags.aligned


def _dense_in_blocks(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """Aligning a block at a time stays in cache, where a whole copy would double the memory."""
    rows = max(_BLOCK // weight.shape[1], 16)
    blocks = (weight[first : first + rows].copy() for first in range(0, len(weight), rows))
    y = np.concatenate([x @ block.T for block in blocks], axis=-1)
    return y if bias is None else y + bias


def limit_blas(threads: int | None) -> AbstractContextManager[object]:
    """Hold NumPy's matrix products to that many threads, if a number is given."""
    return _blas().limit(limits=threads) if threads else nullcontext()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
