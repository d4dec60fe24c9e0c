"""The plain engine: each node's kernel, in order."""

from contextlib import nullcontext

import numpy as np

from ir_convert.backend import Arrays, Runner
from ir_convert.errors import ModelError, require
from ir_convert.graph import Array, Graph
from ir_convert.passes.legalize import legalize
from ir_convert_backends.numpy.kernels import KERNELS, bind


def prepare(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    require(
        device in (None, "cpu"), f"the NumPy engine has no device {device!r}: use backend torch"
    )
    graph = legalize(graph, KERNELS.supports, "the NumPy engine")
    # Blobs lie at any offset in a caffemodel, and BLAS takes aligned memory only.
    stored = {name: np.require(p.data, requirements="A") for name, p in graph.parameters.items()}
    steps = [(node, bind(node), graph.last_uses(node)) for node in graph.nodes]
    controller = None
    if threads:
        from threadpoolctl import ThreadpoolController

        controller = ThreadpoolController()

    def run(inputs: Arrays) -> dict[str, Array]:
        values = {**stored, **inputs}
        limit = controller.limit(limits=threads, user_api="blas") if controller else nullcontext()
        with limit, np.errstate(all="ignore"):
            for node, kernel, finished in steps:
                try:
                    values[node.output] = kernel(*map(values.get, node.inputs))
                except ModelError as fault:
                    raise ModelError(f"{node}: {fault}") from None
                for name in finished:
                    del values[name]
        return {name: np.array(values[name], np.float32, order="C") for name in graph.outputs}

    return run
