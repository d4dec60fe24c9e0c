"""What the handlers of every backend need to know about a node."""

from typing import Any

from ir_convert.graph import Array, Call, Graph, Node


def input_names(node: Node, count: int) -> tuple[str, ...]:
    """The node's first `count` inputs, with "" for each optional one that it leaves out."""
    return (*node.inputs, *[""] * count)[:count]


def stored_input(graph: Graph, node: Node, index: int) -> Array:
    """The data of an input that is a parameter."""
    return graph.parameters[node.inputs[index]].data


def optional_input(graph: Graph, node: Node, index: int) -> Array | None:
    """`stored_input`, or None if the node leaves that input out."""
    return stored_input(graph, node, index) if any(node.inputs[index : index + 1]) else None


def unless_default(**settings: tuple[object, object]) -> dict[str, Any]:
    """Of settings given as (value, the target's default), those that need writing."""
    return {name: value for name, (value, default) in settings.items() if value != default}


def is_usual_batch_norm(call: Call) -> bool:
    """Whether it uses stored statistics, and adds its epsilon under the root."""
    return call.attrs["statistics"] != "batch" and not call.attrs["epsilon_outside"]


def is_usual_lrn(call: Call) -> bool:
    """Whether it sums an odd number of channels. Frameworks centre an even window differently."""
    attrs = call.attrs
    return not attrs["within_channel"] and attrs["less_channel"] < 0 and attrs["size"] % 2 == 1
