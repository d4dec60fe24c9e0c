"""Go through an ONNX graph's nodes, and read each with its function in `HANDLERS`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, checker, helper

from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.files import printable
from ir_convert.frontends.dataflow import refuse_nodes
from ir_convert.frontends.onnx import (
    arithmetic,
    filling,
    layers,
    layout,
    resize,
    selection,
    windows,
)
from ir_convert.frontends.onnx.model import MALFORMED, STANDARD_DOMAINS, ModelFile, element_type
from ir_convert.frontends.onnx.reader import HANDLERS, Known, Reader, Value
from ir_convert.graph import Graph, Origin
from ir_convert.passes.cut import prune
from ir_convert.shapes import NeedsFixedSize, Shape, is_free

# Importing these modules fills HANDLERS.
__all__ = ["Walk", "arithmetic", "filling", "layers", "layout", "resize", "selection", "windows"]

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_COUNTS = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size")


class Walk:
    def __init__(self, file: ModelFile, reader: Reader, arrays: dict[str, Known]) -> None:
        """`arrays` keeps the decoded initializers, for another walk over the same file."""
        self.file, self.reader, self.arrays = file, reader, arrays
        self.values: dict[str, Value] = {}
        self.types: dict[str, np.dtype[Any]] = {}
        self.has_free_input = False
        self.context = checker.C.CheckerContext()
        self.context.ir_version = onnx.IR_VERSION
        self.context.opset_imports = dict.fromkeys(STANDARD_DOMAINS, file.opset)

    def build(
        self, inputs: Mapping[str, Shape], nodes: Sequence[NodeProto], outputs: Sequence[str]
    ) -> Graph:
        draft = self.reader.draft
        self.has_free_input = any(is_free(*shape) for shape in inputs.values())
        for name, shape in inputs.items():
            with draft.layer(Origin(name, "input")):
                self.types[name] = element_type(self.file.inputs[name].type.tensor_type.elem_type)
                require(self.types[name] != np.float64, "irconv computes in float32, not float64")
                self.values[name] = draft.input(name, shape)
        self._read_all(nodes, outputs)
        results = {name: self.reader.tensor(self._value(name)) for name in outputs}
        metadata = self.file.metadata | {"source": "onnx", "name": printable(self.file.path.stem)}
        if self.reader.size_is_baked:
            metadata["fixed_size"] = True
        return prune(draft.finish(results, metadata))

    def _read_all(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> None:
        """Read every node that can be read, so that one refusal lists all those that cannot."""
        faults: dict[Origin, str] = {}
        spoilt: set[str] = set()
        wanted = {*outputs, *(name for node in nodes for name in node.input)} - {""}
        file = printable(self.file.path.name)
        for node in nodes:
            standard = node.domain in STANDARD_DOMAINS
            op = node.op_type if standard else f"{node.domain}.{node.op_type}"
            origin = Origin(node.name or next(filter(None, node.output)), op, "onnx", file)
            try:
                with self.reader.draft.layer(origin):
                    require(op in HANDLERS, "this op is not supported")
                    if spoilt.isdisjoint(node.input):
                        self._read(node, op, wanted)
                        continue
            except ModelError as fault:
                if isinstance(fault, NeedsFixedSize) and self.has_free_input:
                    raise
                faults[origin] = str(fault).removeprefix(f"{origin}: ")
            except MALFORMED as fault:
                faults[origin] = f"its inputs or attributes are not valid ({str(fault)[:200]})"
            spoilt.update(filter(None, node.output))
        refuse_nodes(faults)

    def _read(self, node: NodeProto, op: str, wanted: set[str]) -> None:
        reader, attrs = self.reader, self._attributes(node)
        inputs = [self._value(name) if name else None for name in node.input]
        reader.op, reader.output_count = op, len(node.output)
        reader.types = [self.types.get(name, np.dtype(np.float32)) for name in node.input]
        with np.errstate(all="ignore"):
            result = HANDLERS[op](reader, *inputs, **attrs)
        results = [result] if isinstance(result, Tensor | np.ndarray) else result
        for name in node.output[len(results) :]:
            require(name not in wanted, f"its output {name!r} is not supported")
        for index, (name, value) in enumerate(zip(node.output, results, strict=False)):
            if isinstance(value, np.ndarray):
                value = reader.name_array(value, name)
            elif name and not value.name:
                reader.draft.name(value, name)
            self.values[name], self.types[name] = value, self._type(node, attrs, index, value)

    def _value(self, name: str) -> Value:
        if name not in self.values:
            if name not in self.arrays:
                self.arrays[name] = self.file.array(self.file.initializers[name])
            self.values[name] = self.reader.initializer(self.arrays[name], name)
            self.types[name] = self.arrays[name].dtype
        return self.values[name]

    def _attributes(self, node: NodeProto) -> dict[str, Any]:
        # The checker would look for a tensor's external data in the current folder.
        if node.op_type != "Constant" and node.domain != "irconv":
            try:
                checker.check_node(node, self.context)
            except checker.ValidationError as fault:
                if "deprecated" not in str(fault):
                    raise ModelError(str(fault).splitlines()[0][:300]) from None
        attrs = {}
        for attribute in node.attribute:
            value = helper.get_attribute_value(attribute)
            if attribute.type == AttributeProto.TENSOR:
                value = self.file.array(value)
            elif isinstance(value, bytes):
                value = value.decode("utf-8", "replace")
            attrs[attribute.name] = tuple(value) if isinstance(value, list) else value
        return attrs

    def _type(
        self, node: NodeProto, attrs: Mapping[str, Any], index: int, value: Value
    ) -> np.dtype[Any]:
        """The element type that ONNX gives a result, which decides how it divides and is cast."""
        op, types = node.op_type, self.reader.types
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.dtype
        if op in _COMPARISONS or (op, index) == ("Dropout", 1):
            return np.dtype(bool)
        if op in _COUNTS or (op, index) == ("TopK", 1):
            return np.dtype(np.int64)
        if op == "Cast":
            return element_type(attrs["to"])
        if op == "ConstantOfShape":
            return np.result_type(attrs.get("value", np.float32(0)))
        return types[1] if op in ("CastLike", "Where") else types[0]
