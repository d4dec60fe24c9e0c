"""A list of sections under construction. Each reads the one before, or names others by offset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.backend import Condition, OpTable, always
from ir_convert.errors import ModelError, require
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import DIALECTS, Dialect
from ir_convert.graph import Array, Graph, Node
from ir_convert.handling import (
    optional_input,
    stored_input,
)
from ir_convert.shapes import Shape, describe, pinned
from ir_convert_backends.darknet.plan import Trees, placeholder, source_index

Numbers = NDArray[np.floating[Any]]


@dataclass
class Layer:
    section: Section
    arrays: dict[str, Numbers] = field(default_factory=dict)
    """By role. A batch norm is held as gain, mean and divisor, free of any epsilon."""


@dataclass(frozen=True)
class Place:
    """Where a tensor lies. Reshaping changes nothing in darknet, so several may lie in one."""

    position: int
    map: Shape | None
    """The channels, height and width that darknet sees there, unless it sees a bare vector."""
    shared: bool = False
    """Whether something else needs these values, so that nothing may be merged into the layer."""


Handler = Callable[["Chain", Node], Place]
TABLES: Mapping[str, OpTable[Handler]] = {name: OpTable() for name in DIALECTS}


def handles(
    *ops: str, when: Condition = always, only: Dialect | None = None
) -> Callable[[Handler], Handler]:
    """Register a handler in both dialects' tables, or in `only` one."""

    def register(handler: Handler) -> Handler:
        for name in [only.name] if only else TABLES:
            for op in ops:
                TABLES[name].add(op, handler, lambda call: not all(call.stored) and when(call))
        return handler

    return register


def map_of(shape: Shape) -> Shape | None:
    """One sample of a batch as darknet would hold it."""
    return (*pinned(shape[1:]), 1, 1)[:3] if len(shape) in (2, 4) else None


class Chain:
    def __init__(self, graph: Graph, dialect: Dialect, trees: Trees) -> None:
        self.graph, self.dialect, self.trees = graph, dialect, trees
        self.layers = [Layer(placeholder(0))]
        """The first stands for the input, and is written only if `input_is_named`."""
        self.input_is_named = False
        self.has_map = False
        """Whether some layer works on maps of more than one row and column."""
        self.places = {
            name: Place(0, map_of(shape), shared=True) for name, shape in graph.inputs.items()
        }
        self.reasons: dict[Node, str] = {}

    def run(self) -> Chain:
        for node in self.graph.nodes:
            self._visit(node)
        return self

    def _visit(self, node: Node) -> None:
        index = source_index(node)  # a layer from darknet keeps its number
        while index is not None and len(self.layers) <= index:
            self.layers.append(Layer(placeholder(len(self.layers) - 1)))
        table = TABLES[self.dialect.name]
        # If the node is refused, this stands in for it, so that later faults are found too.
        place = Place(len(self.layers) - 1, map_of(node.shape), shared=True)
        try:
            place = table.handler(node)(self, node) if table.supports(node) else place
        except ModelError as fault:
            self.reasons[node] = str(fault)
        ends_source_layer = index is not None and node.output == node.layer
        if ends_source_layer and place.position <= (index or 0):
            place = self.route([place], place.map)  # it needed no section, but must fill its number
        if ends_source_layer or not self.graph.sole_reader(node.output):
            place = replace(place, shared=True)
        self.places[node.output] = place

    def source(self, node: Node, index: int = 0) -> Place:
        return self.places[node.inputs[index]]

    def source_map(self, node: Node, index: int = 0) -> Place:
        """An input that darknet must see in the same shape as the graph does."""
        place, shape = self.source(node, index), self.graph.shapes[node.inputs[index]]
        require(
            place.map is not None and place.map == map_of(shape),
            f"it reads {describe(place.map) if place.map else 'a vector'} as "
            f"{describe(shape[1:])}, and darknet cannot reshape",
        )
        return place

    def weights(self, node: Node, index: int) -> Array:
        return stored_input(self.graph, node, index)

    def optional_weights(self, node: Node, index: int) -> Array | None:
        return optional_input(self.graph, node, index)

    def add(
        self,
        x: Place,
        type: str,
        values: Mapping[str, object],
        map: Shape | None,
        **arrays: Numbers,
    ) -> Place:
        """Append a section that reads x."""
        if x.position != len(self.layers) - 1:
            self.route([x], x.map)
        if x.map and map and type != "dropout":
            self.has_map |= min(*x.map[1:], *map[1:]) > 1
        return self._append(type, values, map, arrays)

    def join(
        self, a: Place, b: Place, type: str, values: Mapping[str, object], map: Shape | None
    ) -> Place:
        """Append a section that reads a, and names b in `from`."""
        place = self.add(a, type, {"from": "", **values}, map)
        self.layers[-1].section.values["from"] = self._offset(b, place.position)
        return place

    def route(self, parts: list[Place], map: Shape | None, **values: object) -> Place:
        layers = ",".join(self._offset(part, len(self.layers)) for part in parts)
        return self._append("route", {"layers": layers, **values}, map, {})

    def open_layer(self, x: Place, *types: str) -> Layer | None:
        """The layer that gives x, if it is of these types and can still take an activation."""
        layer = self.layers[x.position]
        is_linear = layer.section.values.get("activation") == "linear"
        return layer if not x.shared and is_linear and layer.section.type in types else None

    def _offset(self, x: Place, reader: int) -> str:
        self.input_is_named |= x.position == 0
        return str(x.position - reader)

    def _append(
        self, type: str, values: Mapping[str, object], map: Shape | None, arrays: dict[str, Numbers]
    ) -> Place:
        self.layers.append(Layer(Section(type, {k: _text(v) for k, v in values.items()}), arrays))
        return Place(len(self.layers) - 1, map)


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(int(value) if isinstance(value, int) else value)
