"""Rewrite a graph in the ops that one target has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ir_convert.draft import Draft, Tensor
from ir_convert.errors import ModelError, warn
from ir_convert.graph import Call, Graph, Node, Parameter
from ir_convert.opdef import OPS
from ir_convert.passes.cut import prune
from ir_convert.passes.replay import Replay
from ir_convert.passes.resize import pin
from ir_convert.session import Session
from ir_convert.shapes import NeedsFixedSize, is_free

Supported = Callable[[Call], bool]
Lowerings = Mapping[str, Callable[..., Tensor | None]]


class Unsupported(ModelError):
    """A target cannot express some nodes. `reasons` maps each of them to why."""

    def __init__(self, graph: Graph, target: str, reasons: dict[Node, str]) -> None:
        self.reasons = reasons
        lines = dict.fromkeys(f"  {node}: {reason}" for node, reason in reasons.items())
        message = "\n".join([f"{target} cannot express this model:", *lines])
        if tensors := _last_good_tensors(graph, reasons):
            listed = ", ".join(map(repr, tensors))
            message += f"\nIt could be cut before that, at {listed} (outputs=, --output-tensor)."
        super().__init__(message)


def legalize(
    graph: Graph,
    supported: Supported,
    target: str = "the target",
    *,
    fold: bool = False,
    lowerings: Lowerings | None = None,
) -> Graph:
    """A copy without unneeded nodes, and with each unsupported one decomposed.

    With `fold`, whatever depends on parameters alone becomes a parameter. `lowerings` are the
    target's own decompositions, by op, which are tried first. Raises `Unsupported`, naming every
    node for which none helps.
    """
    graph = prune(graph)
    lowering = _Lowering(supported, fold, lowerings or {})
    replay = Replay(graph, lowering).run(lowering.visit)
    free_axes = {i for shape in graph.inputs.values() for i, n in enumerate(shape) if is_free(n)}
    if lowering.needs_fixed_size and len(free_axes) == 1:
        result = legalize(pin(graph), supported, target, fold=fold, lowerings=lowerings)
        warn(f"{lowering.needs_fixed_size[0]} needs a fixed batch size in {target}")
        return result
    if lowering.reasons:
        raise Unsupported(graph, target, lowering.reasons)
    return prune(replay.finish())


class _Lowering(Draft):
    """A draft that decomposes each unsupported call as it is added, as deep as it takes."""

    def __init__(self, supported: Supported, fold: bool, lowerings: Lowerings) -> None:
        super().__init__()
        self.supported, self.fold, self.lowerings = supported, fold, lowerings
        self.reasons: dict[Node, str] = {}
        self.needs_fixed_size: list[Node] = []

    def visit(self, node: Node) -> None:
        """Note which node is being copied, to blame it for what its decomposition needs."""
        self.node = node

    def add(self, call: Call, inputs: Sequence[Tensor | None]) -> Tensor:
        is_constant = call.stored[0] and call.has_stored_weights
        if self.fold and is_constant and call.op != "Identity":
            return self.store("", _evaluate(call, [x.parameter if x else None for x in inputs]))
        if self.supported(call):
            return super().add(call, inputs)
        reason = f"no equivalent of {_describe(call)}"
        decompositions = self.lowerings.get(call.op), OPS[call.op].decomposition
        for decomposition in filter(None, decompositions):
            try:
                if result := decomposition(*inputs, **call.attrs):
                    return result
            except NeedsFixedSize as fault:
                self.needs_fixed_size.append(self.node)
                reason = str(fault)
        self.reasons.setdefault(self.node, reason)
        return super().add(call, inputs)


def _evaluate(call: Call, parameters: Sequence[Parameter | None]) -> Parameter:
    draft = Draft()
    inputs = [draft.store("", parameter) if parameter else None for parameter in parameters]
    graph = draft.finish({"result": draft.add(call, inputs)})
    data = np.asarray(Session(graph, backend="plain").run({})["result"])
    learnt = [p for p in parameters if p and p.kind != "constant"]
    return replace(learnt[0], data=data) if learnt else Parameter(data, "constant")


def _describe(call: Call) -> str:
    defaults = OPS[call.op].attributes
    attrs = [
        f"{key}={value}" for key, value in call.attrs.items() if value != defaults[key].default
    ]
    return call.op + (f" with {', '.join(attrs)[:200]}" if attrs else "")


def _last_good_tensors(graph: Graph, bad: dict[Node, str]) -> list[str]:
    """The tensors at which to cut the graph so that no layer with a bad node remains."""
    bad_layers = {node.origin for node in bad} - {None}
    spoilt: set[str] = set()
    good: dict[str, None] = {}
    for node in graph.nodes:
        if node in bad or node.origin in bad_layers or spoilt.intersection(node.inputs):
            spoilt.add(node.output)
            good |= {name: None for name in node.inputs if name not in spoilt}
    good |= {name: None for name in graph.outputs if name not in spoilt}
    return [name for name in good if name in graph.producers]
