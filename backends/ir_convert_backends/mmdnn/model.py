"""Put MMdnn's three files together."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ir_convert.backend import Arrays, Runner
from ir_convert.draft import Draft, Tensor
from ir_convert.errors import ModelError, warn
from ir_convert.graph import Array, Graph, Node
from ir_convert.irfile import write_message
from ir_convert.loading import load
from ir_convert.names import UniqueNames
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.cancel_transposes import (
    cancel_transposes,
    to_channels_first,
    to_channels_last,
)
from ir_convert.passes.legalize import Unsupported, legalize
from ir_convert.passes.replay import Replay
from ir_convert.schema import graph as schema
from ir_convert.session import Session
from ir_convert_backends.mmdnn.emitter import Emitter, set_shape
from ir_convert_backends.mmdnn.table import TABLE

# MMdnn ignores these attributes. They tell which of the source's tensors a node stands for.
_NAME, _MOVED = "source_name", "source_channels_first"


def write_model(graph: Graph, path: Path) -> None:
    inner, names = _channels_first_throughout(graph)
    inner = legalize(absorb_scale(inner), TABLE.supports, "MMdnn's IR", fold=True)
    out = Emitter(inner, {inside: name for name, inside in names.items()})
    reasons: dict[Node, str] = {}
    for name in graph.inputs:
        shape = inner.shapes[names[name]]
        entry = out.entries[names[name]] = out.add(name, "DataInput", [], shape)
        set_shape(entry.attr["shape"].shape, shape)
    for node in inner.nodes:
        try:
            TABLE.handler(node)(out, node)
        except ModelError as fault:
            reasons[node] = str(fault)
            out.entries[node.output] = schema.NodeDef()
    if reasons:
        raise Unsupported(inner, "MMdnn's IR", reasons)
    for name, inside in names.items():
        if inside not in out.entries:
            raise ModelError(f"MMdnn's IR cannot have the constant {name!r} as an output")
        entry = out.entries[inside]
        entry.attr[_NAME].s, entry.attr[_MOVED].b = name.encode(), inside == name
        if entry.name != name:
            warn(f"tensor {name!r} is written as {entry.name!r}, since MMdnn makes it a variable")
    write_message(out.message, path)
    _write_weights(out.weights, path.with_suffix(".npy"))


def _channels_first_throughout(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """Undo the transposes at the ends of a model that is channels last already.

    Also gives, for each input and output, the name that it has in the result.
    """
    unique = UniqueNames(graph.shapes)
    names = {name: name for name in (*graph.inputs, *graph.outputs)}

    def is_moved(node: Node | None, order: tuple[int, ...]) -> bool:
        return bool(node and node.op == "Transpose" and node.attrs["order"] == order)

    for name, shape in graph.inputs.items():
        if is_moved(graph.sole_reader(name), to_channels_first(len(shape))):
            names[name] = unique.claim(name)
    for name, shape in graph.outputs.items():
        if is_moved(graph.producers.get(name), to_channels_last(len(shape))):
            names[name] = unique.claim(name)
    if all(name == inside for name, inside in names.items()):
        return graph, names

    draft = Draft()
    replay = Replay(replace(graph, outputs={}), draft, inputs={})
    for name, shape in graph.inputs.items():
        if names[name] == name:
            replay.tensors[name] = draft.input(name, shape)
        else:
            x = draft.input(names[name], [shape[axis] for axis in to_channels_first(len(shape))])
            replay.tensors[name] = x.transpose(*to_channels_last(x.rank))
    replay.run()

    def output(name: str) -> Tensor:
        y = replay.tensors[name]
        return y if names[name] == name else y.transpose(*to_channels_first(y.rank))

    outputs = {names[name]: output(name) for name in graph.outputs}
    return cancel_transposes(draft.finish(outputs, graph.metadata)), names


def _write_weights(weights: dict[str, dict[str, Array]], path: Path) -> None:
    """The pickle that MMdnn expects, spelt so that NumPy 1, which it runs on, can load it."""
    plain = {
        node: {key: np.array(array, "<f4", order="C") for key, array in arrays.items()}
        for node, arrays in weights.items()
    }
    data = pickle.dumps(np.array(plain, object), protocol=3)
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        file.write(data[:64].replace(b"cnumpy._core.", b"cnumpy.core.", 1))
        file.write(memoryview(data)[64:])


def read_back(path: Path) -> Runner:
    """Run the written files, with the names and layouts of the model that they came from."""
    nodes = [x for x in schema.GraphDef.FromString(path.read_bytes()).node if _NAME in x.attr]
    session = Session(load(path, outputs=[node.name for node in nodes]), backend="plain")

    def run(inputs: Arrays) -> dict[str, Array]:
        fed = {}
        for node in nodes:
            if node.op == "DataInput":
                x = inputs[node.attr[_NAME].s.decode()]
                fed[node.name] = x.transpose(to_channels_last(x.ndim)) if node.attr[_MOVED].b else x
        found, results = session.run(fed), {}
        for node in nodes:
            y = found[node.name]
            y = y.transpose(to_channels_first(y.ndim)) if node.attr[_MOVED].b else y
            results[node.attr[_NAME].s.decode()] = y
        return results

    return run
