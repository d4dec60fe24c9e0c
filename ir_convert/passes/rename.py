"""Make room for new names in a graph."""

from collections.abc import Iterable
from dataclasses import replace

from ir_convert.graph import Graph
from ir_convert.names import UniqueNames


def renamed_away(graph: Graph, names: Iterable[str]) -> Graph:
    """The graph with any tensor that has one of these names given another."""
    unique = UniqueNames(graph.shapes)
    new = {name: unique.claim(name) for name in names if name in graph.shapes}
    if not new:
        return graph

    def name(old: str) -> str:
        return new.get(old, old)

    return replace(
        graph,
        inputs={name(old): shape for old, shape in graph.inputs.items()},
        outputs={name(old): shape for old, shape in graph.outputs.items()},
        parameters={name(old): value for old, value in graph.parameters.items()},
        nodes=tuple(
            replace(node, inputs=tuple(map(name, node.inputs)), output=name(node.output))
            for node in graph.nodes
        ),
    )
