"""Write Keras 3 source: a functional model, for TensorFlow, JAX or PyTorch.

This package uses only the interface that docs/backends.md offers to any third party.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from ir_convert.backend import Backend, Runner, RuntimeMissing
from ir_convert.graph import Graph
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.legalize import legalize
from ir_convert.source import open_source, write_source
from ir_convert_backends.keras.table import TABLE
from ir_convert_backends.keras.writer import KerasWriter


def write(graph: Graph, path: Path) -> None:
    writer = KerasWriter(legalize(absorb_scale(graph), TABLE.supports, "Keras", fold=True))
    text = writer.render(lambda node: TABLE.handler(node)(writer, node))
    write_source(path, text, writer.weights)


def open_model(path: Path) -> Runner:
    installed = next(filter(find_spec, ("tensorflow", "jax", "torch")), None)
    if not (find_spec("keras") and installed):
        raise RuntimeMissing("Keras is not installed (pip install keras jax)")
    os.environ.setdefault("KERAS_BACKEND", installed)  # its own default is TensorFlow regardless
    import keras

    return open_source(path, to_array=keras.ops.convert_to_numpy)


BACKEND = Backend((".py", ".npz"), write, TABLE, open_model, "Keras")
