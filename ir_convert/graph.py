"""The IR in memory: an immutable list of nodes over named float32 tensors, channels first."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ir_convert.shapes import Shape, describe

Array = NDArray[np.float32]
ParameterKind = Literal["weight", "statistic", "constant"]


@dataclass(frozen=True, eq=False)
class Origin:
    """The source layer that a node came from. The nodes of one layer share one Origin."""

    layer: str
    type: str = ""
    format: str = ""
    file: str = ""
    line: int = 0
    options: Mapping[str, str] = field(default_factory=dict)
    """The layer's settings as its source spelt them, for writing it back."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        layer = f"layer {self.layer!r}" + (f" ({self.type})" if self.type else "")
        return f"{place}: {layer}" if place else layer


@dataclass(frozen=True, eq=False)
class Parameter:
    """A stored tensor: a weight is learnt, a statistic is measured, a constant never changes."""

    data: Array
    kind: ParameterKind = "weight"
    learning_rate: float = 1.0
    """Multiplies the trainer's rate. 0 freezes the weight."""
    decay: float = 0.0
    """Multiplies the trainer's weight decay."""


@dataclass(frozen=True, eq=False)
class Call:
    """An op applied to tensors of known shapes: all a backend needs to say if it can run it."""

    op: str
    attrs: Mapping[str, Any]
    input_shapes: tuple[Shape | None, ...]
    stored: tuple[bool, ...]
    """For each input, whether it is a parameter."""
    shape: Shape

    @property
    def has_stored_weights(self) -> bool:
        """Whether every input after the first is a parameter, or left out."""
        later = zip(self.stored[1:], self.input_shapes[1:], strict=True)
        return all(is_stored or shape is None for is_stored, shape in later)

    @property
    def input_shape(self) -> Shape:
        """The shape of the first input, which no op may leave out."""
        return self.input_shapes[0] or ()

    @property
    def axis(self) -> int:
        """The `axis` attribute, counted from the front of the first input's axes."""
        return int(self.attrs["axis"]) % len(self.input_shape)


@dataclass(frozen=True, eq=False)
class Node(Call):
    """A call with its place in a graph. Every node has one output, whose name is its own."""

    inputs: tuple[str, ...]
    """Tensor names; "" stands for an optional input that is left out."""
    output: str
    origin: Origin | None

    @property
    def layer(self) -> str:
        return self.origin.layer if self.origin else self.output

    def __str__(self) -> str:
        return str(self.origin) if self.origin else f"node {self.output!r} ({self.op})"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A model. Make one with `load` or `GraphBuilder`; passes return new ones."""

    inputs: Mapping[str, Shape]
    outputs: Mapping[str, Shape]
    nodes: tuple[Node, ...]
    """In an order in which they can run."""
    parameters: Mapping[str, Parameter]
    metadata: Mapping[str, Any]
    """Facts about the whole model, as JSON values. docs/ir-format.md lists the keys."""

    @cached_property
    def shapes(self) -> Mapping[str, Shape]:
        stored = {name: parameter.data.shape for name, parameter in self.parameters.items()}
        return {**self.inputs, **stored, **{node.output: node.shape for node in self.nodes}}

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {node.output: node for node in self.nodes}

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        """For every tensor, the nodes that read it: in order, and once for each use."""
        readers: dict[str, list[Node]] = {name: [] for name in self.shapes}
        for node in self.nodes:
            for name in filter(None, node.inputs):
                readers[name].append(node)
        return readers

    def sole_reader(self, name: str) -> Node | None:
        """The node that alone needs this tensor, and so may absorb or overwrite it."""
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def last_uses(self, node: Node) -> list[str]:
        """The computed tensors that nothing needs once `node` has run."""
        return [
            name
            for name in dict.fromkeys(node.inputs)
            if name in self.producers
            and name not in self.outputs
            and self.readers[name][-1] is node
        ]

    def __repr__(self) -> str:
        def listed(tensors: Mapping[str, Shape]) -> str:
            return ", ".join(f"{name} {describe(shape)}" for name, shape in tensors.items())

        return f"<Graph {listed(self.inputs)} -> {listed(self.outputs)}; {len(self.nodes)} nodes>"
