"""Collects ONNX nodes and initializers for the handlers in `table`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ir_convert.graph import Graph, Node
from ir_convert.names import UniqueNames

FLOAT, INT64, BOOL = 1, 7, 9  # TensorProto.DataType


@dataclass
class OnnxNode:
    op: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]


class Emitter:
    def __init__(self, graph: Graph, opset: int) -> None:
        self.graph, self.opset = graph, opset
        self.nodes: list[OnnxNode] = []
        self.initializers: dict[str, NDArray[Any]] = {
            name: parameter.data for name, parameter in graph.parameters.items()
        }
        self._names = UniqueNames(graph.shapes)
        self._stem = ""
        self._uncast: dict[tuple[str, int], str] = {}

    def begin(self, node: Node) -> None:
        self._stem = node.output

    def emit(self, op: str, *inputs: str, output: str = "", **attrs: Any) -> str:
        """Add a node, and return its output: `output`, or else a new name."""
        output = output or self.new_name(op)
        self.nodes.append(OnnxNode(op, list(inputs), [output], attrs))
        return output

    def result(self, op: str, *inputs: str, **attrs: Any) -> None:
        """Add the node that yields the current IR node's output."""
        self.emit(op, *inputs, output=self._stem, **attrs)

    def cast_result(self, value: str, source_type: int) -> None:
        """Yield an integer or boolean as the IR's float. Readers that want it back skip the cast."""
        self._uncast[self._stem, source_type] = value
        self.result("Cast", value, to=FLOAT)

    def cast(self, name: str, to: int) -> str:
        if name in self.graph.parameters:
            return self.constant(self.initializers[name], np.int64 if to == INT64 else np.bool_)
        return self._uncast.get((name, to)) or self.emit("Cast", name, to=to)

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = self.new_name("constant")
        self.initializers[name] = np.asarray(value).astype(dtype, copy=False)
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def sizes(self, name: str, start: int, stop: int) -> str:
        """Part of a tensor's shape at run time."""
        shape = self.emit("Shape", name)
        return self.emit("Slice", shape, self.integers(start), self.integers(stop))

    def new_name(self, role: str) -> str:
        return self._names.claim(f"{self._stem}/{role}")

    def drop_unused(self) -> None:
        needed, kept = set(self.graph.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.initializers = {k: value for k, value in self.initializers.items() if k in needed}
