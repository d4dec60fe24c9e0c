"""Write darknet's .cfg and .weights."""

from pathlib import Path

from ir_convert.backend import Backend
from ir_convert.errors import ModelError
from ir_convert.graph import Graph
from ir_convert_backends.darknet.plan import write_trees
from ir_convert_backends.darknet.restore import restore


def write(graph: Graph, path: Path) -> None:
    plan = restore(graph, path, write_trees(graph, path))
    if plan is None:
        raise ModelError("darknet's sections do not describe this model")
    plan.write(path)


BACKEND = Backend(suffixes=(".cfg", ".weights"), write=write)
