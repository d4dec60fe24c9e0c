"""Find the nodes that one kernel can compute on the way out of another's."""

from dataclasses import dataclass

import numpy as np

from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.passes.fold_batch_norm import is_channel_affine
from ir_convert_backends.numpy.tuned.kernels import finish
from ir_convert_backends.numpy.tuned.kernels.finish import Activation
from ir_convert_backends.numpy.tuned.kernels.maps import per_channel

ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "PRelu", "Sigmoid", "Swish", "Mish")


@dataclass
class Layer:
    """A node, and those after it that go with it."""

    head: Node
    nodes: list[Node]
    activation: Node | None = None
    addend: str = ""
    adds_first: bool = False
    pooled: bool = False

    @property
    def last(self) -> Node:
        return self.nodes[-1]


def is_activation(call: Call) -> bool:
    return call.op in ACTIVATIONS and call.has_stored_weights


def is_sum(call: Call) -> bool:
    """Whether it adds two computed tensors of one shape."""
    return call.op == "Add" and not any(call.stored) and set(call.input_shapes) == {call.shape}


def activation_of(graph: Graph, node: Node | None) -> Activation:
    if node is None:
        return Activation()
    match node.op:
        case "Relu" | "Clip":
            low, high = node.attrs.get("low", 0), node.attrs.get("high", np.inf)
            return Activation(finish.CLAMP, low=low, high=high)
        case "LeakyRelu" | "PRelu":
            return Activation(finish.LEAKY, per_channel(_slopes(graph, node), node.shape[1]))
    kind = {"Sigmoid": finish.SIGMOID, "Swish": finish.SWISH, "Mish": finish.MISH}[node.op]
    return Activation(kind, beta=node.attrs.get("beta", 1))


def grow(graph: Graph, head: Node, taken: set[Node], *, may_pool: bool) -> Layer:
    """The longest layer that starts at `head`, leaving out the nodes that others have taken."""
    layer = Layer(head, [head])
    if is_activation(head):
        layer.activation = head
    elif is_sum(head):
        layer.addend, layer.adds_first = head.inputs[1], True
    elif head.op not in ("Conv", "Dense", "Mul") and not is_channel_affine(head):
        return layer
    while (node := graph.sole_reader(layer.last.output)) and node not in taken:
        if is_activation(node) and not layer.activation:
            layer.activation = node
        elif is_sum(node) and not layer.addend:
            layer.addend = next(name for name in node.inputs if name != layer.last.output)
            layer.adds_first = not layer.activation
        elif may_pool and _halves(node) and not layer.addend and _keeps_order(graph, layer):
            layer.nodes.append(node)
            layer.pooled = True
            break
        else:
            break
        layer.nodes.append(node)
    return layer


def _halves(node: Node) -> bool:
    """Whether it takes the maxima of whole 2x2 squares."""
    return (
        node.op == "MaxPool"
        and node.attrs["kernel"] == node.attrs["strides"] == (2, 2)
        and node.attrs["pads"][:2] == (0, 0)
        and node.shape[2:] == tuple(size // 2 for size in node.input_shape[2:])
    )


def _keeps_order(graph: Graph, layer: Layer) -> bool:
    """Whether the activation never falls as its input rises, so that pooling may go first."""
    node = layer.activation
    if node and node.op in ("LeakyRelu", "PRelu"):
        return bool(np.all(_slopes(graph, node) >= 0))
    return not node or node.op not in ("Swish", "Mish")


def _slopes(graph: Graph, node: Node) -> Array:
    stored = node.op == "PRelu"
    return np.asarray(graph.parameters[node.inputs[1]].data if stored else node.attrs["slope"])
