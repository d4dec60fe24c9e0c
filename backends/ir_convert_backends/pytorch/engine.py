"""Run a graph in PyTorch, on any of its devices."""

import numpy as np

from ir_convert.backend import Arrays, Runner
from ir_convert.graph import Array, Graph
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.legalize import legalize
from ir_convert_backends.pytorch.runtime import Program, TorchDevice, memory_faults, supports


def prepare(graph: Graph, *, threads: int | None = None, device: str | None = None) -> Runner:
    place = TorchDevice(device, threads)
    with memory_faults():
        program = Program(legalize(absorb_scale(graph), supports, "PyTorch", fold=True), place, {})

    def run(inputs: Arrays) -> dict[str, Array]:
        with memory_faults():
            outputs = program({name: place.put(x) for name, x in inputs.items()})
        return {name: np.array(place.get(y), np.float32, order="C") for name, y in outputs.items()}

    return run
