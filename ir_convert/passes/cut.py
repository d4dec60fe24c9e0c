"""End a graph at chosen tensors."""

from collections.abc import Iterable
from dataclasses import replace

from ir_convert.errors import ModelError, require, suggestion
from ir_convert.graph import Graph


def cut(graph: Graph, outputs: Iterable[str]) -> Graph:
    """The graph with these outputs, less every node, parameter and input they do not need."""
    names = list(dict.fromkeys(outputs))
    require(
        names, "the model has no outputs: name the tensors you want (outputs=, --output-tensor)"
    )
    for name in names:
        if name not in graph.shapes:
            raise ModelError(f"the model has no tensor {name!r}{suggestion(name, graph.shapes)}")
    needed, nodes = set(names), []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            nodes.append(node)
    return replace(
        graph,
        inputs={name: shape for name, shape in graph.inputs.items() if name in needed},
        outputs={name: graph.shapes[name] for name in names},
        nodes=tuple(reversed(nodes)),
        parameters={name: value for name, value in graph.parameters.items() if name in needed},
    )


def prune(graph: Graph) -> Graph:
    """The graph less the nodes that its outputs do not need. Its inputs all stay."""
    return replace(cut(graph, graph.outputs), inputs=graph.inputs)
