"""Write MMdnn's channels-last IR, from which MMdnn's own tools generate code."""

from pathlib import Path

from ir_convert.backend import Backend, Runner
from ir_convert.graph import Graph
from ir_convert_backends.mmdnn.table import TABLE


def write(graph: Graph, path: Path) -> None:
    from ir_convert_backends.mmdnn.model import write_model

    write_model(graph, path)


def open_model(path: Path) -> Runner:
    from ir_convert_backends.mmdnn.model import read_back

    return read_back(path)


BACKEND = Backend((".pb", ".json", ".npy"), write, TABLE, open_model, "irconv's MMdnn reader")
