"""A graph as its source's author saw it: layers, each of one or more nodes."""

from dataclasses import dataclass

from ir_convert.graph import Graph, Node, Origin


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    type: str
    origin: Origin | None
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    """The computed tensors and model inputs that it reads from outside itself."""
    outputs: tuple[str, ...]
    """Its results that are outputs of the model, that another layer reads, or that none does."""
    parameters: tuple[str, ...]

    @property
    def place(self) -> str:
        """Its file and line, as far as they are known."""
        if not self.origin:
            return ""
        return self.origin.file + (f":{self.origin.line}" if self.origin.line else "")


def layers_of(graph: Graph) -> list[Layer]:
    """The layers, in the order in which they start. A node with no origin is one by itself."""
    groups: dict[Origin | Node, list[Node]] = {}
    for node in graph.nodes:
        groups.setdefault(node.origin or node, []).append(node)
    return [_layer(graph, nodes) for nodes in groups.values()]


def _layer(graph: Graph, nodes: list[Node]) -> Layer:
    own, origin = {node.output for node in nodes}, nodes[0].origin
    read = dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in own)

    def leaves(name: str) -> bool:
        readers = graph.readers[name]
        return name in graph.outputs or not readers or any(x.output not in own for x in readers)

    return Layer(
        name=nodes[0].layer,
        type=origin.type if origin and origin.type else nodes[0].op,
        origin=origin,
        nodes=tuple(nodes),
        inputs=tuple(name for name in read if name not in graph.parameters),
        outputs=tuple(node.output for node in nodes if leaves(node.output)),
        parameters=tuple(name for name in read if name in graph.parameters),
    )
