"""Work out sections from the nodes of a graph, wherever it came from."""

from dataclasses import replace

import numpy as np

from ir_convert.errors import require
from ir_convert.frontends.darknet.dialect import ALEXEYAB, PJREDDIE, Dialect
from ir_convert.graph import Graph, Node
from ir_convert.passes.cut import prune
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
    """Some nodes fail for their op, others for what they read. One refusal lists both kinds."""
    table, target = TABLES[dialect.name], f"{dialect.name}'s darknet"
    reasons: dict[Node, str] = {}
    try:
        lowered = legalize(graph, table.supports, target, fold=True)
    except Unsupported as refusal:
        reasons = refusal.reasons
        failed = {node.op for node in reasons}
        lowered = legalize(graph, lambda call: call.op in failed or table.supports(call), fold=True)
    for name in lowered.outputs:
        require(name not in lowered.parameters, f"darknet cannot give the constant {name!r}")
    chain = Chain(lowered, dialect, trees).run()
    for node, reason in chain.reasons.items():
        reasons.setdefault(graph.producers.get(node.output, node), reason)
    if reasons:
        raise Unsupported(prune(graph), target, reasons)
    if dialect is ALEXEYAB and not chain.has_map:
        return _with_larger_map(Chain(lowered, dialect, trees)).run()
    return chain


def _with_larger_map(chain: Chain) -> Chain:
    """Enlarge the input and shrink it again: AlexeyAB's darknet crashes if every map is 1x1."""
    ((name, x),) = chain.places.items()
    larger = chain.add(x, "upsample", {"stride": 2}, None)
    chain.places[name] = replace(chain.add(larger, "maxpool", {"stride": 2}, x.map), shared=True)
    return chain


def _plan(chain: Chain, *, for_both_forks: bool) -> Plan:
    graph, dialect = chain.graph, chain.dialect
    gives_input = any(chain.places[name].position == 0 for name in graph.outputs)
    skipped = 0 if chain.input_is_named or gives_input else 1  # the layer that stands for the input
    layers = chain.layers[skipped:]
    ((source, shape),) = graph.inputs.items()
    # Only [connected] can read an input that is declared without a height and a width.
    is_flat = len(shape) == 2 and layers[0].section.type == "connected"
    sample = shape[1:] if is_flat else (*shape[1:], 1, 1)[:3]
    arrays = {}
    for index, layer in enumerate(layers):
        stored = pointwise.stored_arrays(layer, dialect, for_both_forks=for_both_forks)
        for role, data in stored.items():
            arrays[f"layer_{index}.{role}"] = np.asarray(data, np.float32)
    tensors = [Alias(source, "data", sample)]
    for name, shape in graph.outputs.items():
        tensors.append(Alias(name, f"layer_{chain.places[name].position - skipped}", shape[1:]))
    sections = [net_section(graph, sample), *(layer.section for layer in layers)]
    return Plan(dialect, header_for(graph, dialect), sections, arrays, tensors)
