"""An ONNX file, and the arrays in and beside it."""

import json
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ir_convert.errors import ModelError, located, require
from ir_convert.files import mapped, os_faults
from ir_convert.limits import MAX_PROTOBUF_BYTES
from ir_convert.shapes import Shape

STANDARD_DOMAINS = ("", "ai.onnx")
OPSETS = range(1, onnx.defs.onnx_opset_version() + 1)
# What NumPy and Python raise for values that ONNX's rules do not allow either.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_NOTES = ("deployed", "input_shapes", "labels", "preprocess", "suppress")
_TYPES = {
    *("FLOAT", "FLOAT16", "DOUBLE", "BOOL"),
    *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
}
_TYPE_NAMES = {number: name for name, number in TensorProto.DataType.items()}


def element_type(number: int) -> np.dtype[Any]:
    name = _TYPE_NAMES.get(number, number)
    require(name in _TYPES, f"tensors of type {name} are not supported")
    return helper.tensor_dtype_to_np_dtype(number)


class ModelFile:
    def __init__(self, path: Path) -> None:
        data = mapped(path)
        require(len(data) <= MAX_PROTOBUF_BYTES, f"{path} is past protobuf's limit of 2 GB")
        try:
            self.proto = onnx.ModelProto.FromString(bytes(data))
        except DecodeError as fault:
            raise ModelError(f"{path} is not an ONNX model, or is cut short: {fault}") from None
        self.path, self.graph = path, self.proto.graph
        require(self.graph.output, f"{path} is not an ONNX model: it has no graph with outputs")
        require(_names_are_text(self.graph), f"{path} is damaged: a name in it is not UTF-8")
        versions = [x.version for x in self.proto.opset_import if x.domain in STANDARD_DOMAINS]
        require(versions, f"{path} does not say which opset it uses")
        self.opset: int = versions[0]
        require(
            self.opset in OPSETS,
            f"{path} uses opset {self.opset}; irconv reads {OPSETS[0]} to {OPSETS[-1]}, the newest "
            "that the installed onnx package knows",
        )
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        self.inputs = {x.name: x for x in self.graph.input if x.name not in self.initializers}
        self._external: dict[Path, memoryview] = {}
        self.recorded_shapes: dict[str, Shape] = {}
        self.metadata: dict[str, Any] = {}
        self.is_ours: bool = self.proto.producer_name == "irconv"
        if self.is_ours:
            self._read_notes()

    def _read_notes(self) -> None:
        """Take up what irconv's own exports say about themselves, as JSON."""
        try:
            texts = {entry.key: entry.value for entry in self.proto.metadata_props}
            notes = {key: json.loads(texts[key]) for key in _NOTES if key in texts}
            for name, sizes in notes.pop("input_shapes", {}).items():
                self.recorded_shapes[name] = tuple(map(int, sizes))
            makers = {name: node for node in self.graph.node for name in node.output}
            for name, call in notes.pop("suppress", {}).items():
                node = helper.make_node("Suppress", call["inputs"], [name], **call["attrs"])
                node.domain = "irconv"
                makers[name].CopyFrom(node)
            self.metadata = notes
        except (*MALFORMED, RecursionError) as fault:
            raise ModelError(f"{self.path}: its metadata is damaged: {fault!r:.200}") from None

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        with located(f"tensor {tensor.name!r}"):
            dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
            require(min(shape, default=0) >= 0, f"its shape cannot be {list(shape)}")
            try:
                if tensor.data_location != TensorProto.EXTERNAL:
                    return numpy_helper.to_array(tensor)
                data = self._external_bytes(tensor, prod(shape) * dtype.itemsize)
                return np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape)
            except ValueError as fault:
                raise ModelError(f"its data is damaged: {fault}") from None

    def _external_bytes(self, tensor: TensorProto, length: int) -> memoryview:
        place = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = str(place.get("location", "")), int(place.get("offset", 0))
        with os_faults(location):
            folder = self.path.parent.resolve()
            try:
                file = (folder / location).resolve()
            except RuntimeError:
                raise ModelError(f"its data file {location!r} is a loop of links") from None
        fault = f"its data file {location!r} lies outside the model's folder, or links out of it"
        require(file.is_relative_to(folder), fault)
        if file not in self._external:
            self._external[file] = mapped(file)
        data = self._external[file]
        require(
            0 <= offset <= len(data) - length and int(place.get("length", length)) == length,
            f"{location} does not hold its {length:,} bytes at offset {offset:,}",
        )
        return data[offset : offset + length]


def _names_are_text(graph: onnx.GraphProto) -> bool:
    """Protobuf hands over as bytes any string that it cannot decode."""
    names = [x.name for group in (graph.input, graph.output, graph.initializer) for x in group]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [attribute.name for attribute in node.attribute]
    return all(isinstance(name, str) for name in names)
