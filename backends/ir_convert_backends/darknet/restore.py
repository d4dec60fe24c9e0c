"""Write a model that came from darknet with its own sections, if they still describe it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ir_convert.errors import ModelError
from ir_convert.frontends.darknet.cfg import Section, parse
from ir_convert.frontends.darknet.dialect import Dialect, choose_dialect
from ir_convert.graph import Graph, Node
from ir_convert_backends.darknet.plan import (
    Alias,
    Plan,
    Trees,
    header_for,
    net_section,
    placeholder,
    source_dialect,
    source_index,
)

_SKIPPED_LOADS = ("dontload", "dontloadscales")  # they would throw away numbers that we write


def restore(graph: Graph, path: Path, trees: Trees, asked: Dialect | None) -> Plan | None:
    """The source's sections, or None unless reading them again gives the graph's own nodes."""
    dialect = source_dialect(graph)
    sections = _source_sections(graph, trees)
    if (
        not dialect
        or asked not in (None, dialect)
        or not sections
        or list(graph.inputs) != ["data"]
    ):
        return None
    sections.insert(0, net_section(graph, graph.inputs["data"][1:]))
    arrays = {name: parameter.data for name, parameter in graph.parameters.items()}
    ends = [*graph.inputs.items(), *graph.outputs.items()]
    tensors = [Alias(name, name, shape[1:]) for name, shape in ends]
    plan = Plan(dialect, header_for(graph, dialect), sections, arrays, tensors)
    try:
        _make_dialect_plain(plan)
        net = plan.read_back(path)
    except ModelError:
        return None
    rebuilt = net.builder.finish(net.layers)
    fits = graph.outputs.keys() <= rebuilt.outputs.keys() and _is_part_of(graph, rebuilt)
    return plan if fits else None


def _source_sections(graph: Graph, trees: Trees) -> list[Section]:
    """One section for each layer, so that those after a dropped one keep their numbers."""
    found: dict[int, Section] = {}
    for node in graph.nodes:
        index = source_index(node)
        if index is None or node.origin is None:
            return []
        section = found.setdefault(index, Section.of(node.origin))
        for key in _SKIPPED_LOADS:
            section.values.pop(key, None)
        if parents := node.attrs.get("parents"):
            section.values["tree"] = trees[parents]
        if node.op == "SpaceToDepth":
            section.type = "reorg3d"  # what [reorg] meant for a time has this name today
    return [found.get(index) or placeholder(index) for index in range(max(found, default=-1) + 1)]


def _make_dialect_plain(plan: Plan) -> None:
    """Let the files show their dialect, where it was asked for or a cut took its signs away."""
    if choose_dialect(parse(plan.text(), ""), plan.header.version, None)[0] is plan.dialect:
        return
    plan.header = replace(plan.header, version=plan.dialect.version)
    for section in plan.sections:
        for key in plan.dialect.other.own_keys.get(section.type, ()):
            section.values.pop(key, None)


def _is_part_of(graph: Graph, rebuilt: Graph) -> bool:
    for name, parameter in graph.parameters.items():
        twin = rebuilt.parameters.get(name)
        if twin is None or twin.data.shape != parameter.data.shape:
            return False
        if twin.kind == "constant" and not np.array_equal(twin.data, parameter.data):
            return False
    return all(_is_same(node, rebuilt.producers.get(node.output), graph) for node in graph.nodes)


def _is_same(node: Node, twin: Node | None, graph: Graph) -> bool:
    if twin is None or (twin.op, twin.attrs) != (node.op, node.attrs):
        return False
    # A lone [batchnorm] in an old file lacks the bias that today's has. Zeros are written for it.
    gains_bias = node.op == "BatchNorm" and twin.inputs[-1] not in graph.parameters
    return node.inputs == (twin.inputs[:4] if gains_bias else twin.inputs)
