"""The frame of a pass: copy a graph into a new draft, replacing some nodes on the way."""

from collections.abc import Callable, Mapping
from typing import Any

from ir_convert.draft import Draft, Tensor, call_on
from ir_convert.errors import located
from ir_convert.graph import Graph, Node
from ir_convert.shapes import Shape


class Replay:
    """Maps each name in `graph` to the tensor that stands for it in `draft`."""

    def __init__(
        self, graph: Graph, draft: Draft | None = None, inputs: Mapping[str, Shape] | None = None
    ) -> None:
        self.graph, self.draft = graph, draft or Draft()
        self.tensors: dict[str, Tensor] = {}
        for name, shape in (graph.inputs if inputs is None else inputs).items():
            self.tensors[name] = self.draft.input(name, shape)
        for name, parameter in graph.parameters.items():
            self.tensors[name] = self.draft.store(name, parameter)

    def inputs(self, node: Node) -> list[Tensor | None]:
        return [self.tensors[name] if name else None for name in node.inputs]

    def run(self, replace: Callable[[Node], Tensor | None] = lambda node: None) -> Replay:
        """Copy every node for which `replace` does not return a tensor of its own."""
        for node in self.graph.nodes:
            with located(node), self.draft.layer(node.origin):
                result = replace(node) or self._copy(node)
                if not result.name or node.output in self.graph.outputs:
                    result = self.draft.name(result, node.output)
                self.tensors[node.output] = result
        return self

    def finish(self, metadata: Mapping[str, Any] | None = None) -> Graph:
        outputs = [self.tensors[name] for name in self.graph.outputs]
        return self.draft.finish(outputs, {**self.graph.metadata, **(metadata or {})})

    def _copy(self, node: Node) -> Tensor:
        inputs = self.inputs(node)
        # Equal shapes may differ in which sizes are free, so only the same object skips inference.
        if all(
            x is None or x.shape is shape or (x.parameter and stored and x.shape == shape)
            for x, shape, stored in zip(inputs, node.input_shapes, node.stored, strict=True)
        ):
            return self.draft.add(call_on(inputs, node.op, node.attrs, node.shape), inputs)
        return self.draft.apply_checked(node.op, inputs, node.attrs)
