"""Place boxes and route arrows with Graphviz's `dot`. It gets numbers only, never a name."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ir_convert.errors import ModelError, require

Pair = tuple[int, int]

BOX = 232, 48
MAX_BOXES = 20_000

_POINTS_PER_INCH = 72
_ROUTED_RANKS = 2500  # dot's time soars with the ranks that edges pass by, in all


@dataclass(frozen=True)
class Layout:
    """In pixels, from the top left."""

    size: Pair
    centres: list[Pair]
    paths: list[str]
    """For each edge, an SVG path."""


def lay_out(count: int, edges: Sequence[Pair]) -> Layout:
    """Arrange `count` boxes from top to bottom, along these distinct edges."""
    require(
        count <= MAX_BOXES,
        f"{count:,} layers are past the {MAX_BOXES:,} that can be drawn: cut the model "
        "(outputs=, --output-tensor)",
    )
    try:
        from pygraphviz import AGraph
    except ImportError:
        raise ModelError("drawing needs pygraphviz (pip install pygraphviz)") from None

    graph = AGraph(directed=True, ranksep=0.36, nodesep=0.45, nslimit=20, mclimit=0.5)
    width, height = (side / _POINTS_PER_INCH for side in BOX)
    graph.node_attr.update(shape="box", fixedsize="true", label="", width=width, height=height)
    graph.edge_attr["arrowhead"] = "none"
    graph.add_nodes_from(range(count))
    routed = _worth_routing(count, edges)
    leaving, arriving = Counter(tail for tail, _ in edges), Counter(head for _, head in edges)
    for tail, head in routed:
        # Heavy edges stay straight, so a skip, from a fork to a join, goes round the trunk.
        graph.add_edge(tail, head, weight=1 if min(leaving[tail], arriving[head]) > 1 else 8)
    graph.layout("dot")
    *_, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Pair:
        x, y = map(float, text.split(","))
        return round(x), round(top - y)

    def path(tail: int, head: int) -> str:
        route = graph.get_edge(tail, head).attr["pos"] if (tail, head) in routed else None
        points = [*map(point, route.split())] if route else _arc(centres[tail], centres[head])
        start, *controls = (f"{x} {y}" for x, y in points)
        return f"M{start}C{' '.join(controls)}"

    centres = [point(graph.get_node(index).attr["pos"]) for index in range(count)]
    return Layout((round(right), round(top)), centres, [path(*edge) for edge in edges])


def _worth_routing(count: int, edges: Sequence[Pair]) -> dict[Pair, None]:
    """All edges, or else the shortest. Every box stays below those that it reads."""
    ranks = [0] * count
    for tail, head in sorted(edges):
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    passed = {edge: max(ranks[edge[1]] - ranks[edge[0]] - 1, 0) for edge in edges}
    shortest = sorted(edges, key=passed.__getitem__)
    affordable = bisect_right(list(accumulate(map(passed.__getitem__, shortest))), _ROUTED_RANKS)
    return dict.fromkeys(sorted(shortest[:affordable]))


def _arc(start: Pair, end: Pair) -> list[Pair]:
    """A curve from one box's right side to another's."""
    (x1, y1), (x2, y2) = ((x + BOX[0] // 2, y) for x, y in (start, end))
    bulge = max(x1, x2) + 20 + abs(y2 - y1) // 10
    return [(x1, y1), (bulge, y1), (bulge, y2), (x2, y2)]
