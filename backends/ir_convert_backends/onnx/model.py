"""Put the ONNX file together."""

import json
from collections.abc import Mapping
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ir_convert.errors import require
from ir_convert.graph import Graph
from ir_convert.limits import MAX_PROTOBUF_BYTES
from ir_convert.names import UniqueNames
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.fold_batch_norm import fold_batch_norm
from ir_convert.passes.legalize import legalize
from ir_convert.shapes import is_free, pinned
from ir_convert.streaming import Pieces, nested, total_bytes, write_pieces
from ir_convert_backends.onnx import messages
from ir_convert_backends.onnx.emitter import BOOL, FLOAT, INT64, Emitter, LoopBody, OnnxNode
from ir_convert_backends.onnx.half import use_float16
from ir_convert_backends.onnx.messages import (
    IR_VERSIONS,
    proto,
    raw_bytes,
    tensor_header,
    value_info,
)
from ir_convert_backends.onnx.suppress import is_standard_nms
from ir_convert_backends.onnx.table import TABLE

_SMALL_BYTES = 1024  # shapes and the like stay in the main file, where shape inference reads them


def write_model(graph: Graph, path: Path, opset: int, float16: bool) -> None:
    require(
        opset in IR_VERSIONS,
        f"opset {opset} is not one of {min(IR_VERSIONS)} to {max(IR_VERSIONS)}",
    )
    if float16:  # variances, and the sums that they normalise, often lie outside its range
        graph = fold_batch_norm(graph)
    graph = legalize(absorb_scale(graph), TABLE.supports, "ONNX", fold=True)
    out = Emitter(graph, opset)
    for node in graph.nodes:
        out.begin(node.output)
        TABLE.handler(node)(out, node)
    if float16:
        use_float16(out)
    out.drop_unused()

    head = proto.ModelProto(
        ir_version=IR_VERSIONS[opset],
        opset_import=[proto.OperatorSetIdProto(domain="", version=opset)],
        producer_name="irconv",
        metadata_props=_metadata(graph),
    ).SerializeToString()
    inputs, outputs = _interface(graph)
    nodes = [_node(node) for node in out.nodes]
    deployed = graph.metadata.get("deployed")
    if isinstance(deployed, dict) and deployed.get("boxes") == "opencv":
        _name_for_old_scripts(nodes, graph)
    name = str(graph.metadata.get("name") or "model")
    structure = proto.GraphProto(
        node=nodes, name=name, input=inputs, output=outputs
    ).SerializeToString()

    def assembled(initializers: Pieces) -> Pieces:
        return [head, *nested(proto.ModelProto.GRAPH_FIELD_NUMBER, [structure, *initializers])]

    embedded = (_embedded(name, array) for name, array in out.initializers.items())
    pieces = assembled(list(chain.from_iterable(embedded)))
    if total_bytes(pieces) > MAX_PROTOBUF_BYTES:
        pieces = assembled(_write_external(out.initializers, path.with_name(f"{path.name}.data")))
    write_pieces(path, pieces)


def _node(node: OnnxNode) -> proto.NodeProto:
    attrs = {k: _loop_body(v) if isinstance(v, LoopBody) else v for k, v in node.attrs.items()}
    return messages.node(node.op, node.inputs, node.outputs, attrs)


def _name_for_old_scripts(nodes: list[proto.NodeProto], graph: Graph) -> None:
    """Name the node before each output's own after that output.

    Scripts ask OpenCV for `getLayerNames()[i - 1] for i in getUnconnectedOutLayers()`. OpenCV 5
    counts those layers from 0, where 4 counted from 1.
    """
    for before, node in pairwise(nodes):
        if node.output[0] in graph.outputs:
            before.name, node.name = node.name, ""


def _loop_body(value: LoopBody) -> proto.GraphProto:
    def state(condition: str, *vectors: str) -> list[proto.ValueInfoProto]:
        typed = zip(vectors, value.types, strict=True)
        infos = (value_info(name, kind, [None]) for name, kind in typed)
        return [value_info(condition, BOOL, []), *infos]

    counter = value_info(value.counter, INT64, [])
    inputs, outputs = [counter, *state(value.condition, *value.state)], state(*value.next)
    return proto.GraphProto(
        node=map(_node, value.nodes), name=value.counter, input=inputs, output=outputs
    )


def _metadata(graph: Graph) -> list[proto.StringStringEntryProto]:
    """What a program needs in order to use the model, and irconv to read it back, as JSON."""
    notes = {key: graph.metadata.get(key) for key in ("labels", "preprocess", "deployed")}
    notes["input_shapes"] = {name: pinned(shape) for name, shape in graph.inputs.items()}
    notes["suppress"] = {
        node.output: {"inputs": node.inputs, "attrs": dict(node.attrs)}
        for node in graph.nodes
        if node.op == "Suppress" and not is_standard_nms(node)
    }
    return [
        proto.StringStringEntryProto(key=key, value=json.dumps(value))
        for key, value in notes.items()
        if value
    ]


def _interface(graph: Graph) -> tuple[list[proto.ValueInfoProto], list[proto.ValueInfoProto]]:
    """Inputs and outputs. A free size that an output copies from an input keeps its name."""
    unique = UniqueNames()
    symbols: dict[int, str] = {}  # by the size's id: shape rules pass on the very object they copy

    def value(name: str, roles: tuple[str, ...]) -> proto.ValueInfoProto:
        shape = graph.shapes[name]
        for size, role in zip(shape, (*roles, *["size"] * len(shape)), strict=False):
            if is_free(size) and id(size) not in symbols:
                symbols[id(size)] = unique.claim(role)
        sizes = [symbols[id(size)] if is_free(size) else size for size in shape]
        return value_info(name, FLOAT, sizes)

    inputs = [value(name, ("batch", "size", "height", "width")) for name in graph.inputs]
    return inputs, [value(name, ("rows",)) for name in graph.outputs]


def _embedded(name: str, array: NDArray[Any]) -> Pieces:
    data = nested(proto.TensorProto.RAW_DATA_FIELD_NUMBER, [raw_bytes(array)])
    tensor = [tensor_header(name, array).SerializeToString(), *data]
    return nested(proto.GraphProto.INITIALIZER_FIELD_NUMBER, tensor)


def _write_external(arrays: Mapping[str, NDArray[Any]], path: Path) -> Pieces:
    """Write the large arrays to `path`, and return the initializers that point there."""
    pieces: list[bytes | memoryview] = []
    with path.open("wb") as file:
        for name, array in arrays.items():
            if array.nbytes <= _SMALL_BYTES:
                pieces += _embedded(name, array)
                continue
            tensor = tensor_header(name, array)
            tensor.data_location = proto.TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(raw_bytes(array))
            pieces += nested(
                proto.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString()]
            )
    return pieces
