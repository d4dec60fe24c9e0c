"""Collects ONNX nodes and initializers for the handlers in `table`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ir_convert.graph import Graph
from ir_convert.names import UniqueNames

FLOAT, INT64, BOOL, FLOAT16 = 1, 7, 9, 10  # TensorProto.DataType


@dataclass
class OnnxNode:
    op: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]


@dataclass
class LoopBody:
    """One turn of a Loop, whose state is vectors."""

    types: Sequence[int]
    counter: str
    condition: str
    state: list[str]
    results: list[str]
    """The state after the last turn, outside the loop."""
    nodes: list[OnnxNode] = field(default_factory=list)
    next: Sequence[str] = ()
    """Whether to go on, and then the new state."""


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

    def begin(self, output: str) -> None:
        """Start on the nodes that yield this tensor."""
        self._stem = output

    def emit(self, op: str, *inputs: str, output: str = "", **attrs: Any) -> str:
        """Add a node, and return its output: `output`, or else a new name."""
        output = output or self.new_name(op)
        self.nodes.append(OnnxNode(op, list(inputs), [output], attrs))
        return output

    def result(self, op: str, *inputs: str, **attrs: Any) -> None:
        """Add the node that yields the current IR node's output."""
        self.emit(op, *inputs, output=self._stem, **attrs)

    def cast_result(self, value: str, source_type: int) -> None:
        """Yield an integer or boolean as the IR's float. Readers may skip the cast."""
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

    def true_places(self, mask: str) -> str:
        """The indices at which a vector is not 0."""
        return self.emit("Squeeze", self.emit("NonZero", mask), self.integers(0))

    def top_indices(self, x: str, count: str, **attrs: int) -> str:
        outputs = [self.new_name("values"), self.new_name("indices")]
        self.nodes.append(OnnxNode("TopK", [x, count], outputs, attrs))
        return outputs[1]

    @contextmanager
    def loop(self, go: str, start: Sequence[str], types: Sequence[int]) -> Iterator[LoopBody]:
        """Make the nodes added inside the body of a while loop. The caller sets its `next`."""
        state, results = ([self.new_name(role) for _ in start] for role in ("state", "result"))
        body = LoopBody(types, self.new_name("turn"), self.new_name("go"), state, results)
        outer, self.nodes = self.nodes, body.nodes
        yield body
        self.nodes = [*outer, OnnxNode("Loop", ["", go, *start], results, {"body": body})]

    def new_name(self, role: str) -> str:
        return self._names.claim(f"{self._stem}/{role}")

    def drop_unused(self) -> None:
        needed, kept = set(self.graph.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                inner = node.attrs["body"].nodes if node.op == "Loop" else []
                needed.update(node.inputs, *(step.inputs for step in inner))
                kept.append(node)
        self.nodes = kept[::-1]
        self.initializers = {k: value for k, value in self.initializers.items() if k in needed}
