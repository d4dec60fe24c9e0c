"""What the readers of graph formats share: which nodes to read, in what order, at what size."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from ir_convert.errors import ModelError, require, suggestion
from ir_convert.graph import Origin
from ir_convert.limits import MAX_NODES
from ir_convert.shapes import Shape

Edges = tuple[Sequence[str], Sequence[str]]
"""The tensors that a node reads, and those that it makes."""


def needed_nodes(
    nodes: Sequence[Edges], given: Collection[str], outputs: Iterable[str]
) -> list[int]:
    """The indices of the nodes that `outputs` need: in the file's order, if they can run in it."""
    require(len(nodes) <= MAX_NODES, f"the graph is past the limit of {MAX_NODES:,} nodes")
    makers: dict[str, int] = {}
    for index, (_, made) in enumerate(nodes):
        for name in filter(None, made):
            require(name not in makers and name not in given, f"two tensors are named {name!r}")
            makers[name] = index

    def makers_of(names: Iterable[str]) -> list[int]:
        for name in names:
            if name and name not in makers and name not in given:
                hint = suggestion(name, [*given, *makers])
                raise ModelError(f"the model has no tensor {name!r}{hint}")
        return [makers[name] for name in names if name in makers]

    needs: dict[int, list[int]] = {}
    waiting = makers_of(list(outputs))
    while waiting:
        if (index := waiting.pop()) not in needs:
            needs[index] = makers_of(nodes[index][0])
            waiting += needs[index]

    finished: dict[int, None] = {}
    started: set[int] = set()
    stack = sorted(needs, reverse=True)
    while stack:
        index = stack[-1]
        if index in started:
            finished[stack.pop()] = None
            continue
        started.add(index)
        unfinished = [other for other in needs[index] if other not in finished]
        require(started.isdisjoint(unfinished), f"tensor {nodes[index][1][0]!r} depends on itself")
        stack += unfinished
    return list(finished)


def asked_shapes(shapes: Mapping[str, Shape], ranks: Mapping[str, int | None]) -> dict[str, Shape]:
    """The input shapes that the user gave, by name, checked against the inputs' ranks."""
    asked = {name or next(iter(ranks), ""): shape for name, shape in shapes.items()}
    for name, shape in asked.items():
        require(name in ranks, f"the model has no input {name!r}{suggestion(name, ranks)}")
        fault = f"input {name!r} has {ranks[name]} axes, and cannot be {list(shape)}"
        require(ranks[name] in (None, len(shape)), fault)
    return asked


def unknown_size(name: str, sizes: Iterable[object]) -> ModelError:
    example = ",".join(map(str, sizes)) or "N,C,H,W"
    how = f"input_shapes=, --input-shape {name}={example}"
    return ModelError(f"input {name!r} has no fixed size: give one ({how})")


def refuse_nodes(faults: Mapping[Origin, str]) -> None:
    if faults:
        lines = "".join(f"\n  {origin}: {fault}" for origin, fault in faults.items())
        raise ModelError(
            f"irconv cannot read these nodes:{lines}\n"
            "The model can be cut before them (outputs=, --output-tensor)."
        )
