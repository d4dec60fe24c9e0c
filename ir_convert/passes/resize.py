"""Change the sizes of a graph's inputs, and which of them are free."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ir_convert.errors import ModelError, require, suggestion
from ir_convert.graph import Graph
from ir_convert.passes.replay import Replay
from ir_convert.shapes import Free, Shape, describe, is_free, pinned, with_size


def with_inputs(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    """The graph with these input shapes, taken exactly as given, and every other re-inferred."""
    for name, shape in shapes.items():
        if name not in graph.inputs:
            raise ModelError(f"the model has no input {name!r}{suggestion(name, graph.inputs)}")
        declared = graph.inputs[name]
        fault = f"input {name!r} is declared {describe(declared)}, and cannot be {describe(shape)}"
        require(len(shape) == len(declared), fault)
        if graph.metadata.get("fixed_size"):
            require(all(is_free(a) or a == b for a, b in zip(declared, shape, strict=True)), fault)
    return Replay(graph, inputs={**graph.inputs, **shapes}).run().finish()


def resize(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The graph with new declared input sizes. Sizes that were free stay free."""
    marked = {}
    for name, shape in shapes.items():
        free = [axis for axis, size in enumerate(graph.inputs.get(name, ())) if is_free(size)]
        marked[name] = tuple(Free(n) if axis in free else n for axis, n in enumerate(pinned(shape)))
    return with_inputs(graph, marked)


def with_fixed_size(graph: Graph) -> Graph:
    """The graph, marked to refuse any change to a size that is not free."""
    return replace(graph, metadata={**graph.metadata, "fixed_size": True})


def pin(graph: Graph) -> Graph:
    """The graph with every input fixed at its declared size."""
    return with_inputs(graph, {name: pinned(shape) for name, shape in graph.inputs.items()})


def free_axes(graph: Graph, choices: Sequence[Mapping[str, int]]) -> Graph:
    """Free the first choice of axes (input name -> axis) that the model lets grow together."""
    for axes in choices:
        try:
            # A size that is merely called free passes every check, so try a larger one first.
            with_inputs(graph, _changed_inputs(graph, axes, lambda size: size * 3))
            return with_inputs(graph, _changed_inputs(graph, axes, Free))
        except ModelError:
            continue
    return graph


def _changed_inputs(
    graph: Graph, axes: Mapping[str, int], change: Callable[[int], int]
) -> dict[str, Shape]:
    shapes = graph.inputs
    return {name: with_size(shapes[name], i, change(shapes[name][i])) for name, i in axes.items()}
