"""The body of a generated forward function: a statement for each layer, and the variables."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from ir_convert.draft import END
from ir_convert.graph import Graph, Node, Origin
from ir_convert.source.text import WIDTH, Identifiers, literal, plain_name, wrap

_HOLE = "\0"  # stands for the value just computed, until it is known whether that needs a variable
_LONG_LAYER = 6  # a source layer of this many nodes gets a heading
OPERATORS = {"Add": "+", "Div": "/", "MatMul": "@", "Mul": "*", "Pow": "**", "Sub": "-"}


class Body:
    """Walks a graph. A value that only the next node reads is called `x`, or is not named at all.

    Args:
        stored: Gives the source for a parameter, by its name.
        reserved: Names that variables must not hide.
    """

    def __init__(
        self, graph: Graph, stored: Callable[[str], str], reserved: Iterable[str] = ()
    ) -> None:
        self.graph, self._stored = graph, stored
        self._names = Identifiers(["x", "self", *reserved])
        self._variables = {name: self._names.claim(name, "input") for name in graph.inputs}
        self.arguments = list(self._variables.values())
        self._layer_sizes = Counter[Origin | None](
            node.origin for node in graph.nodes if node.origin
        )

    def value(self, name: str) -> str:
        """The source for a tensor."""
        if name in self.graph.parameters:
            return self._stored(name)
        return self._variables[name] if name else "None"

    def values(self, node: Node) -> list[str]:
        return [self.value(name) for name in node.inputs]

    def scalar(self, name: str) -> float | None:
        """The tensor's value, if it is a constant without axes."""
        parameter = self.graph.parameters.get(name)
        if parameter and parameter.kind == "constant" and parameter.data.ndim == 0:
            return float(parameter.data)
        return None

    def operand(self, name: str) -> str:
        """The source for a tensor where a plain number will also do."""
        number = self.scalar(name)
        return self.value(name) if number is None else literal(number)

    def arithmetic(self, node: Node) -> str:
        """A node that is one of `OPERATORS`."""
        left, right = map(self.operand, node.inputs)
        if node.op == "Pow" and left.startswith("-"):
            left = f"({left})"
        return f"{left} {OPERATORS[node.op]} {right}"

    def sliced(self, node: Node, axis: int | None = None) -> str:
        """A Slice node as a subscript: on its own axis, or on `axis` in another layout."""
        start, stop, step = (node.attrs[key] for key in ("start", "stop", "step"))
        axis = node.attrs["axis"] if axis is None else axis
        span = f"{start or ''}:{'' if stop >= END else stop}" + (f":{step}" if step > 1 else "")
        return f"{self.value(node.inputs[0])}[{':, ' * (axis % len(node.shape))}{span}]"

    def lines(self, expression: Callable[[Node], str], indent: int) -> list[str]:
        """The statements, with the final return. `expression` gives each node's source."""
        statements: list[str] = []
        waiting = ""  # the source of the value that _HOLE stands for
        nodes = self.graph.nodes
        for before, node, after in zip((None, *nodes), nodes, (*nodes[1:], None), strict=False):
            text = expression(node)
            same_layer = before and before.origin is node.origin
            fits = same_layer and _fits_inside(waiting, text, WIDTH - indent)
            if waiting and (fits or text == _HOLE or waiting.isidentifier()):
                text = text.replace(_HOLE, waiting)
            elif waiting:
                statements.append(f"x = {waiting}")
                text = text.replace(_HOLE, "x")
            if not same_layer:
                statements += self._heading(node, before)
            readers = set(self.graph.readers[node.output])
            if readers == {after} and node.output not in self.graph.outputs:
                self._variables[node.output], waiting = _HOLE, text
            else:
                variable = self._variable_for(node)
                self._variables[node.output], waiting = variable, ""
                statements.append(f"{variable} = {text}")
        results = [self.value(name) for name in self.graph.outputs]
        if len(results) == 1 and statements and statements[-1].startswith(f"{results[0]} = "):
            results = [statements.pop().partition(" = ")[2]]
        listed = ", ".join(results)
        too_wide = len(results) > 1 and indent + len(f"return {listed}") > WIDTH
        statements.append(f"return ({listed})" if too_wide else f"return {listed}")
        return [line.rstrip() for statement in statements for line in wrap(statement, indent)]

    def _is_long(self, node: Node) -> bool:
        return self._layer_sizes[node.origin] >= _LONG_LAYER

    def _heading(self, node: Node, before: Node | None) -> list[str]:
        """The lines that set a long layer apart. `node` is the first of its layer."""
        lines = [""] if before and (self._is_long(before) or self._is_long(node)) else []
        if node.origin and self._is_long(node):
            layer, kind = plain_name(node.layer) or "layer", plain_name(node.origin.type)
            lines.append(f"# {layer}" if kind in ("", layer) else f"# {layer}: {kind}")
        return lines

    def _variable_for(self, node: Node) -> str:
        """Under a heading, a value that the source did not name is named after its op."""
        op = node.op.lower()
        is_unnamed = node.output.startswith(f"{node.layer}/{op}")
        return self._names.claim(
            op if is_unnamed and self._is_long(node) else node.output, "tensor"
        )


def _fits_inside(inner: str, outer: str, room: int) -> bool:
    """Whether `inner` can fill the one hole in `outer` with no brackets added and no line break."""
    is_argument = re.search(rf"(\(|\[|, ){_HOLE}[]),]", outer)
    has_operator = re.search(r" [-+*/@<>]", inner)
    room_for_target = 12
    short = len(inner) + len(outer) + room_for_target <= room
    return outer.count(_HOLE) == 1 and short and bool(is_argument or not has_operator)
