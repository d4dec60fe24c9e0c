"""Work out sections from the nodes of a graph, wherever it came from."""

import numpy as np

from ir_convert.errors import require
from ir_convert.frontends.darknet.dialect import ALEXEYAB, PJREDDIE, Dialect
from ir_convert.graph import Graph
from ir_convert.passes.legalize import Unsupported, legalize
from ir_convert.shapes import describe
from ir_convert_backends.darknet import filters, pointwise, sections
from ir_convert_backends.darknet.chain import TABLES, Chain
from ir_convert_backends.darknet.plan import (
    Alias,
    Plan,
    Trees,
    header_for,
    net_section,
    source_dialect,
)

__all__ = ["derive", "filters", "pointwise", "sections"]  # these fill TABLES


def derive(graph: Graph, trees: Trees, asked: Dialect | None) -> Plan:
    """A plan in the dialect asked for; or else in the source's, or the first that can say it."""
    inputs = ", ".join(f"{name} {describe(shape)}" for name, shape in graph.inputs.items())
    require(
        [len(shape) for shape in graph.inputs.values()] in ([2], [4]),
        f"darknet takes one input, N x C x H x W or N x K, and this model has {inputs or 'none'}",
    )
    source = source_dialect(graph)
    first = asked or source or PJREDDIE
    refusals = []
    for dialect in [asked] if asked else [first, first.other]:
        try:
            chain = _chain(graph, dialect, trees)
        except Unsupported as refusal:
            refusals.append(refusal)
        else:
            return _plan(chain, for_both_forks=not (asked or source or dialect is ALEXEYAB))
    raise min(refusals, key=lambda refusal: len(refusal.reasons))


def _chain(graph: Graph, dialect: Dialect, trees: Trees) -> Chain:
    target = f"{dialect.name}'s darknet"
    graph = legalize(graph, TABLES[dialect.name].supports, target, fold=True)
    for name in graph.outputs:
        require(name not in graph.parameters, f"darknet cannot give the constant output {name!r}")
    chain = Chain(graph, dialect, trees)
    for node in graph.nodes:
        chain.visit(node)
    if chain.reasons:
        raise Unsupported(graph, target, chain.reasons)
    return chain


def _plan(chain: Chain, *, for_both_forks: bool) -> Plan:
    graph, dialect = chain.graph, chain.dialect
    needs_first = chain.input_is_named or any(not chain.places[x].position for x in graph.outputs)
    skipped = 0 if needs_first else 1
    layers = chain.layers[skipped:]
    ((source, shape),) = graph.inputs.items()
    # Only [connected] can read an input that is declared without a height and a width.
    is_flat = len(shape) == 2 and layers[0].section.type == "connected"
    sample = shape[1:] if is_flat else (*shape[1:], 1, 1)[:3]
    arrays = {
        f"layer_{index}.{role}": np.asarray(data, np.float32)
        for index, layer in enumerate(layers)
        for role, data in pointwise.stored_arrays(
            layer, dialect, for_both_forks=for_both_forks
        ).items()
    }
    tensors = [Alias(source, "data", sample)]
    for name, shape in graph.outputs.items():
        tensors.append(Alias(name, f"layer_{chain.places[name].position - skipped}", shape[1:]))
    sections = [net_section(graph, sample), *(layer.section for layer in layers)]
    return Plan(dialect, header_for(graph, dialect), sections, arrays, tensors)
