"""Put the ONNX file together."""

import json
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ir_convert.errors import require
from ir_convert.graph import Graph
from ir_convert.limits import MAX_PROTOBUF_BYTES
from ir_convert.names import UniqueNames
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.fold_batch_norm import fold_batch_norm
from ir_convert.passes.legalize import legalize
from ir_convert.shapes import is_free, pinned
from ir_convert.streaming import Pieces, nested, total_bytes, write_pieces
from ir_convert_backends.onnx.emitter import BOOL, FLOAT, INT64, Emitter, LoopBody, OnnxNode
from ir_convert_backends.onnx.half import use_float16
from ir_convert_backends.onnx.suppress import is_standard_nms
from ir_convert_backends.onnx.table import TABLE

OPSETS = range(13, 22)
_SMALL_BYTES = 1024  # shapes and the like stay in the main file, where shape inference reads them


def write_model(graph: Graph, path: Path, opset: int, float16: bool) -> None:
    require(opset in OPSETS, f"opset {opset} is not one of {OPSETS[0]} to {OPSETS[-1]}")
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

    opsets = [helper.make_opsetid("", opset)]
    head = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="irconv",
        metadata_props=_metadata(graph),
    ).SerializeToString()
    inputs, outputs = _interface(graph)
    nodes = [_node(node) for node in out.nodes]
    deployed = graph.metadata.get("deployed")
    if isinstance(deployed, dict) and deployed.get("boxes") == "opencv":
        _name_for_old_scripts(nodes, graph)
    name = str(graph.metadata.get("name") or "model")
    structure = helper.make_graph(nodes, name, inputs, outputs).SerializeToString()

    def assembled(initializers: Pieces) -> Pieces:
        return [head, *nested(onnx.ModelProto.GRAPH_FIELD_NUMBER, [structure, *initializers])]

    pieces = assembled([x for item in out.initializers.items() for x in _embedded(*item)])
    if total_bytes(pieces) > MAX_PROTOBUF_BYTES:
        pieces = assembled(_write_external(out.initializers, path.with_name(f"{path.name}.data")))
    write_pieces(path, pieces)


def _node(node: OnnxNode) -> onnx.NodeProto:
    attrs = {name: _attribute(value) for name, value in node.attrs.items()}
    return helper.make_node(node.op, node.inputs, node.outputs, node.outputs[0], **attrs)


def _name_for_old_scripts(nodes: list[onnx.NodeProto], graph: Graph) -> None:
    """Name the node before each output's own after that output.

    Scripts ask OpenCV for `getLayerNames()[i - 1] for i in getUnconnectedOutLayers()`. OpenCV 5
    counts those layers from 0, where 4 counted from 1.
    """
    for before, node in pairwise(nodes):
        if node.output[0] in graph.outputs:
            before.name, node.name = node.name, ""


def _attribute(value: Any) -> Any:
    if not isinstance(value, LoopBody):
        return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value

    def state(condition: str, *vectors: str) -> list[onnx.ValueInfoProto]:
        typed = zip(vectors, value.types, strict=True)
        infos = (helper.make_tensor_value_info(name, kind, [None]) for name, kind in typed)
        return [helper.make_tensor_value_info(condition, BOOL, []), *infos]

    counter = helper.make_tensor_value_info(value.counter, INT64, [])
    inputs, outputs = [counter, *state(value.condition, *value.state)], state(*value.next)
    return helper.make_graph(list(map(_node, value.nodes)), value.counter, inputs, outputs)


def _metadata(graph: Graph) -> list[onnx.StringStringEntryProto]:
    """What a program needs in order to use the model, and irconv to read it back, as JSON."""
    notes = {key: graph.metadata.get(key) for key in ("labels", "preprocess", "deployed")}
    notes["input_shapes"] = {name: pinned(shape) for name, shape in graph.inputs.items()}
    notes["suppress"] = {
        node.output: {"inputs": node.inputs, "attrs": dict(node.attrs)}
        for node in graph.nodes
        if node.op == "Suppress" and not is_standard_nms(node)
    }
    return [
        onnx.StringStringEntryProto(key=key, value=json.dumps(value))
        for key, value in notes.items()
        if value
    ]


def _interface(graph: Graph) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    """Inputs and outputs. A free size that an output copies from an input keeps its name."""
    unique, symbols = UniqueNames(), dict[int, str]()

    def value(name: str, roles: tuple[str, ...]) -> onnx.ValueInfoProto:
        shape = graph.shapes[name]
        for size, role in zip(shape, (*roles, *["size"] * len(shape)), strict=False):
            if is_free(size) and id(size) not in symbols:
                symbols[id(size)] = unique.claim(role)
        sizes = [symbols[id(size)] if is_free(size) else size for size in shape]
        return helper.make_tensor_value_info(name, FLOAT, sizes)

    inputs = [value(name, ("batch", "size", "height", "width")) for name in graph.inputs]
    return inputs, [value(name, ("rows",)) for name in graph.outputs]


def _header(name: str, array: NDArray[Any]) -> onnx.TensorProto:
    data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.TensorProto(name=name, dims=array.shape, data_type=data_type)


def _raw(array: NDArray[Any]) -> memoryview:
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C").reshape(-1).view("B").data


def _embedded(name: str, array: NDArray[Any]) -> Pieces:
    data = nested(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [_raw(array)])
    tensor = [_header(name, array).SerializeToString(), *data]
    return nested(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor)


def _write_external(arrays: Mapping[str, NDArray[Any]], path: Path) -> Pieces:
    """Write the large arrays to `path`, and return the initializers that point there."""
    pieces: list[bytes | memoryview] = []
    with path.open("wb") as file:
        for name, array in arrays.items():
            if array.nbytes <= _SMALL_BYTES:
                pieces += _embedded(name, array)
                continue
            tensor = _header(name, array)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(_raw(array))
            pieces += nested(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString()])
    return pieces
