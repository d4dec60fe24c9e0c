"""Collects MMdnn's nodes and weights for the handlers in `table`."""

import keyword
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ir_convert.errors import require
from ir_convert.graph import Array, Graph, Node
from ir_convert.names import UniqueNames
from ir_convert.opdef import Ints
from ir_convert.passes.cancel_transposes import to_channels_last
from ir_convert.schema import graph as schema
from ir_convert.shapes import Shape, is_free

# Each node becomes a variable of the code that MMdnn generates, beside these.
_MODULES = "F", "K", "keras", "layers", "math", "nn", "np", "tf", "torch"
_RESERVED = (*keyword.kwlist, *_MODULES, "self")


class Emitter:
    def __init__(self, graph: Graph, titles: Mapping[str, str]) -> None:
        """`titles` gives the tensors that are to be written under another name."""
        self.graph, self.titles, self.message = graph, titles, schema.GraphDef()
        self.weights: dict[str, dict[str, Array]] = {}
        self.entries: dict[str, schema.NodeDef] = {}
        """The node that makes each of the graph's tensors, channels last."""
        self.flattened: dict[Node, Shape] = {}
        """For a node that comes after a Flatten, the shape that was flattened."""
        # Its PyTorch code calls the input x, whatever its name.
        is_input = "x" in (titles.get(name, name) for name in graph.inputs)
        self._variables = UniqueNames(_RESERVED if is_input else (*_RESERVED, "x"))

    def add(
        self, name: str, op: str, inputs: Sequence[str], shape: Shape, /, **attrs: object
    ) -> schema.NodeDef:
        """Add a node. `inputs` are the names of other nodes; `shape` is channels first."""
        entry = self.message.node.add(
            name=self._safe_name(self.titles.get(name, name)), op=op, input=inputs
        )
        set_shape(entry.attr["_output_shapes"].list.shape.add(), shape)
        for key, value in attrs.items():
            target = entry.attr[key]
            if isinstance(value, tuple):
                (target.list.f if isinstance(value[0], float) else target.list.i).extend(value)
            elif isinstance(value, str):
                target.s = value.encode()
            else:
                setattr(target, {bool: "b", int: "i", float: "f"}[type(value)], value)
        return entry

    def result(self, node: Node, op: str, count: int = 1, **attrs: object) -> None:
        """Add the node that yields this one's output, from its first `count` inputs."""
        inputs = [self.operand(name, len(node.shape)) for name in node.inputs[:count]]
        self.entries[node.output] = self.add(node.output, op, inputs, node.shape, **attrs)

    def operand(self, name: str, rank: int) -> str:
        if name in self.entries:
            return self.entries[name].name
        data = self.graph.parameters[name].data
        require(data.ndim <= rank, "it has a constant of too many axes")
        shape = (1,) * (rank - data.ndim) + data.shape
        entry = self.add(name, "Constant", [], shape)
        # A lone number has no layout, which MMdnn's channels-first targets get right.
        value = data.reshape(1) if data.size == 1 else data.reshape(shape)
        self.weights[entry.name] = {"value": value.transpose(to_channels_last(value.ndim))}
        return entry.name

    def store(self, node: Node, **arrays: Array | None) -> None:
        present = {key: np.asarray(array) for key, array in arrays.items() if array is not None}
        self.weights[self.entries[node.output].name] = present

    def _safe_name(self, name: str) -> str:
        """MMdnn pastes names into Python source, changing only `/` and `-` to `_`."""
        name = re.sub(r"[^A-Za-z0-9_/-]", "_", name).lstrip("_/-")
        name = name if name[:1].isalpha() else f"t{name}"
        variable = re.sub("[/-]", "_", name)
        return name + self._variables.claim(variable).removeprefix(variable)


def set_shape(target: schema.TensorShape, shape: Shape) -> None:
    for axis in to_channels_last(len(shape)):
        target.dim.add(size=-1 if is_free(shape[axis]) and axis == 0 else shape[axis])


def around(sizes: Ints, filler: int) -> Ints:
    """Sizes for the spatial axes, extended to the batch and the channels."""
    return (filler, *sizes, filler)


def all_pads(pads: Ints) -> Ints:
    half = len(pads) // 2
    return (*around(pads[:half], 0), *around(pads[half:], 0))
