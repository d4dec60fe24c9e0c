"""Read MMdnn's IR. Its tensors keep their names, and so are channels last; the layers are not."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ir_convert.draft import Draft, Tensor
from ir_convert.errors import located, require
from ir_convert.files import printable
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.dataflow import asked_shapes, needed_nodes, refuse_nodes, unknown_size
from ir_convert.frontends.mmdnn.layer import Layer
from ir_convert.frontends.mmdnn.layers import LAYERS, read_layer
from ir_convert.frontends.mmdnn.weights import read_weights
from ir_convert.graph import Graph, Origin
from ir_convert.names import UniqueNames
from ir_convert.passes.cancel_transposes import cancel_transposes
from ir_convert.passes.fuse_idioms import fuse_idioms
from ir_convert.schema import graph as schema
from ir_convert.shapes import Free, Shape

_INPUT = "DataInput"


def convert(
    message: schema.GraphDef, path: Path, weights_path: Path, options: ReadOptions
) -> Graph:
    _check_is_mmdnn(message, path)
    file = printable(path.name)
    with located(path):
        nodes, outputs = _plan(message.node, options.outputs)
        origins = {node.name: Origin(node.name, node.op, "mmdnn", file) for node in nodes}
        unknown = [node for node in nodes if node.op not in LAYERS and node.op != _INPUT]
        refuse_nodes({origins[node.name]: "this op is not supported" for node in unknown})
        declared = {node.name: _declared_shape(node) for node in nodes if node.op == _INPUT}
        shapes = _input_shapes(declared, options)
    resized = any(shapes[name][1:] != shape[1:] for name, shape in declared.items())
    weights = read_weights(weights_path)

    draft, names = Draft(), UniqueNames(node.name for node in message.node)
    results: dict[str, Sequence[Tensor]] = {}

    def tensor(reference: str) -> Tensor:
        name, index = _split_reference(reference, results)
        require(index < len(results[name]), f"node {name!r} has no output {index}")
        return results[name][index]

    for node in nodes:
        with draft.layer(origins[node.name]):
            if node.op == _INPUT:
                results[node.name] = [draft.input(node.name, shapes[node.name])]
                continue
            inputs, arrays = list(map(tensor, node.input)), weights.get(node.name, {})
            first, *others = read_layer(Layer(node, inputs, arrays, draft, names, resized))
            results[node.name] = [first if first.name else draft.name(first, node.name), *others]
    if options.outputs is None:
        read = {_split_reference(name, results) for node in nodes for name in node.input}
        outputs = [
            f"{name}:{index}" if index else name
            for name, made in results.items()
            for index in range(len(made))
            if (name, index) not in read
        ]
    # MMdnn works out padding, crops and global pooling for one input size.
    metadata = {"source": "mmdnn", "name": printable(path.stem), "fixed_size": True}
    graph = draft.finish({name: tensor(name) for name in outputs}, metadata)
    return fuse_idioms(cancel_transposes(graph))


def _check_is_mmdnn(message: schema.GraphDef, path: Path) -> None:
    found = {node.op for node in message.node}
    require(
        _INPUT in found or "Placeholder" not in found,
        f"{path} is a TensorFlow graph, not an IR file: export it to ONNX (with tf2onnx) first",
    )
    require(_INPUT in found, f"{path} is not an IR file: it has no format marker and no input node")


def _split_reference(reference: str, names: Mapping[str, object]) -> tuple[str, int]:
    """The node and the output that `name` or `name:index` stands for."""
    found = None if reference in names else re.fullmatch(r"(.+):([0-9]{1,9})", reference)
    return (found[1], int(found[2])) if found else (reference, 0)


def _plan(
    nodes: Sequence[schema.NodeDef], outputs: Sequence[str] | None
) -> tuple[list[schema.NodeDef], Sequence[str]]:
    """The nodes to read, in order, and the outputs: by default, the layers that nothing reads."""
    by_name = {node.name: node for node in nodes}
    require("" not in by_name, "a node has no name")
    require(all(all(node.input) for node in nodes), "a node has an input with no name")
    edges = [([_split_reference(x, by_name)[0] for x in n.input], [n.name]) for n in nodes]
    if outputs is None:
        read = {name for inputs, _ in edges for name in inputs}
        outputs = [node.name for node in nodes if node.input and node.name not in read]
    require(outputs and all(outputs), "the model has no outputs")
    wanted = [_split_reference(name, by_name)[0] for name in outputs]
    return [nodes[index] for index in needed_nodes(edges, (), wanted)], outputs


def _declared_shape(node: schema.NodeDef) -> Shape:
    return tuple(dim.size for dim in node.attr["shape"].shape.dim) if "shape" in node.attr else ()


def _input_shapes(declared: Mapping[str, Shape], options: ReadOptions) -> dict[str, Shape]:
    ranks = {name: len(shape) or None for name, shape in declared.items()}
    asked = asked_shapes(
        {k: v for k, v in options.input_shapes.items() if k in ("", *ranks)}, ranks
    )
    shapes = {}
    for name, shape in (dict(declared) | asked).items():
        if not shape or min(shape[1:], default=1) < 1:
            raise unknown_size(name, [1, *(size if size > 0 else "?" for size in shape[1:])])
        shapes[name] = (Free(max(shape[0], 1)), *shape[1:])
    return shapes
