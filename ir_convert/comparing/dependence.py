"""Which tensors hang on the input's values, and which of those on a choice among them."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from ir_convert.graph import Graph
from ir_convert.opdef import OPS
from ir_convert.passes.legalize import legalize
from ir_convert.passes.resize import pin

_CHOOSING = {"Compress", "Floor", "RoiPool", "Suppress", "TopIndices"}


class Dependence(NamedTuple):
    varying: set[str]
    """The nodes' results that vary with the inputs' values."""
    chosen: set[str]
    """Those of them that may jump, because they lie after a threshold or a ranking."""


_KNOWN = WeakKeyDictionary[Graph, Dependence]()


def in_core_ops(model: Graph) -> Graph:
    return legalize(pin(model), lambda call: OPS[call.op].is_core)


def dependence(model: Graph) -> Dependence:
    if model not in _KNOWN:
        _KNOWN[model] = _trace(model)
    return _KNOWN[model]


def _trace(model: Graph) -> Dependence:
    # Within an activation's decomposition, a comparison only joins pieces that meet.
    thresholds = {node.output for node in model.nodes if node.op == "Greater"}
    varying, chosen = set(model.inputs), set[str]()
    for node in in_core_ops(model).nodes:
        if node.op == "Positions" or varying.isdisjoint(node.inputs):
            continue
        varying.add(node.output)
        if node.op in _CHOOSING or node.output in thresholds or not chosen.isdisjoint(node.inputs):
            chosen.add(node.output)
    return Dependence(varying - model.inputs.keys(), chosen)
