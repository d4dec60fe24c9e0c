"""Put together again the layers that an exporter spelt out in smaller ops.

Caffe and darknet have whole layers only, and the trainer learns only what is marked as a weight.
"""

from collections.abc import Callable
from dataclasses import replace

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.graph import Graph, Node
from ir_convert.ops.spatial import LOWEST
from ir_convert.passes.cut import prune
from ir_convert.passes.replay import Replay
from ir_convert.shapes import is_free

_LEARNT = ("Conv", "ConvTranspose", "Dense")


def fuse_idioms(graph: Graph) -> Graph:
    # A node takes part in one fusion a round, and a convolution or a scale may need two.
    for rules in (_activation, _padded_window, _global_pool, _gain), (_bias, _shift):
        graph = _Fuser(graph).fuse(rules)
    return graph


class _Fuser(Replay):
    def fuse(self, rules: tuple[Callable[["_Fuser", Node], Tensor | None], ...]) -> Graph:
        def first_that_fits(node: Node) -> Tensor | None:
            return next(filter(None, (rule(self, node) for rule in rules)), None)

        return prune(self.run(first_that_fits).finish())

    def absorbable(self, name: str, *kinds: str) -> Node | None:
        """The node that makes this tensor, if it is one of `kinds` and has a single reader."""
        node = self.graph.producers.get(name)
        return node if node and node.op in kinds and self.graph.sole_reader(name) else None

    def operands(self, node: Node, op: str) -> list[tuple[str, str]]:
        """Both orders of the inputs of a commutative node, if it is an `op`."""
        return [(node.inputs[i], node.inputs[1 - i]) for i in (0, 1)] if node.op == op else []

    def number(self, name: str) -> float | None:
        stored = self.graph.parameters.get(name)
        is_number = stored and stored.kind == "constant" and not stored.data.ndim
        return float(stored.data) if stored and is_number else None

    def per_channel(self, node: Node, x: str, name: str, axis: int = 1) -> Tensor | None:
        """The stored operand as a vector, if it has one value for each entry of `axis` of x."""
        stored, shape = self.graph.parameters.get(name), node.shape
        if not stored or not stored.data.ndim or len(shape) < 2 or self.graph.shapes[x] != shape:
            return None
        expected = tuple(n if i == axis % len(shape) else 1 for i, n in enumerate(shape))
        if (
            is_free(*expected)
            or (1,) * (len(shape) - stored.data.ndim) + stored.data.shape != expected
        ):
            return None
        # What scales a network's input is its preprocessing; what follows a layer was learnt.
        maker = self.graph.producers.get(x)
        learnt = maker and (maker.op in (*_LEARNT, "Standardize") or self._is_learnt_scale(maker))
        kind = "weight" if learnt else stored.kind
        return self.draft.store("", replace(stored, data=stored.data.reshape(-1), kind=kind))

    def _is_learnt_scale(self, node: Node) -> bool:
        gain = self.graph.parameters.get(node.inputs[1]) if node.op == "Scale" else None
        return bool(gain and gain.kind == "weight")


def _activation(fuser: _Fuser, node: Node) -> Tensor | None:
    for x, other in fuser.operands(node, "Mul"):
        gate = fuser.absorbable(other, "Sigmoid", "Tanh")
        if gate and gate.op == "Sigmoid" and gate.inputs == (x,):
            return ops.swish(fuser.tensors[x])
        inner = gate and gate.op == "Tanh" and fuser.absorbable(gate.inputs[0], "Softplus")
        if inner and inner.inputs == (x,):
            return ops.mish(fuser.tensors[x])
    for x, other in fuser.operands(node, "Min"):
        if (relu := fuser.absorbable(x, "Relu")) and (high := fuser.number(other)) and high > 0:
            return ops.clip(fuser.tensors[relu.inputs[0]], low=0, high=high)
    return None


def _padded_window(fuser: _Fuser, node: Node) -> Tensor | None:
    pad = node.op in ("Conv", "MaxPool", "AvgPool") and fuser.absorbable(node.inputs[0], "Pad")
    if not pad or node.attrs.get("rounding", "floor") != "floor":
        return None
    rank, attrs, value = len(node.shape), dict(node.attrs), pad.attrs["value"]
    before, after = pad.attrs["pads"][:rank], pad.attrs["pads"][rank:]
    pads = [a + b for a, b in zip((*before[2:], *after[2:]), attrs["pads"], strict=True)]
    if node.op == "MaxPool":  # zeros never win either, if no value is below zero
        maker = fuser.graph.producers.get(pad.inputs[0])
        covered = all(cells < size for cells, size in zip(pads, attrs["kernel"] * 2, strict=True))
        fits = covered and (value <= LOWEST * 0.99 or (value == 0 and maker and maker.op == "Relu"))
    else:
        fits = value == 0 and (attrs.get("count_pads", True) or not any(attrs["pads"]))
    if not fits or any((*before[:2], *after[:2])):
        return None
    attrs["pads"] = pads
    if node.op == "AvgPool":
        attrs["count_pads"] = True
    return fuser.draft.apply(
        node.op, [fuser.tensors[pad.inputs[0]], *fuser.inputs(node)[1:]], attrs
    )


def _global_pool(fuser: _Fuser, node: Node) -> Tensor | None:
    rank = len(node.input_shape)
    if node.op != "Reduce" or node.attrs["kind"] == "sum" or rank < 4:
        return None
    if sorted(axis % rank for axis in node.attrs["axes"]) != list(range(2, rank)):
        return None
    pooled = ops.global_pool(fuser.tensors[node.inputs[0]], kind=node.attrs["kind"])
    return pooled if node.attrs["keep"] else ops.flatten(pooled)


def _bias(fuser: _Fuser, node: Node) -> Tensor | None:
    for x, other in fuser.operands(node, "Add"):
        layer = fuser.absorbable(x, *_LEARNT)
        if not layer or len(layer.inputs) > 2:
            continue
        if bias := fuser.per_channel(node, x, other, -1 if layer.op == "Dense" else 1):
            with fuser.draft.layer(layer.origin):
                return fuser.draft.apply(layer.op, [*fuser.inputs(layer), bias], layer.attrs)
    return None


def _gain(fuser: _Fuser, node: Node) -> Tensor | None:
    for x, other in fuser.operands(node, "Mul"):
        if gain := fuser.per_channel(node, x, other):
            return ops.scale(fuser.tensors[x], gain)
    return None


def _shift(fuser: _Fuser, node: Node) -> Tensor | None:
    for x, other in fuser.operands(node, "Add"):
        scale = fuser.absorbable(x, "Scale")
        if not scale or scale.attrs["axis"] != 1 or len(scale.inputs) > 2:
            continue
        if bias := fuser.per_channel(node, x, other):
            return fuser.draft.apply("Scale", [*fuser.inputs(scale), bias], scale.attrs)
    return None
