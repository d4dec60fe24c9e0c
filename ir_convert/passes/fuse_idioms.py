"""Put together again the layers that an exporter spelt out in smaller ops.

Caffe and darknet have whole layers only, and the trainer learns only what is marked as a weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.graph import Array, Graph, Node, ParameterKind
from ir_convert.names import UniqueNames
from ir_convert.opdef import Ints
from ir_convert.ops.spatial import LOWEST
from ir_convert.passes.cut import prune
from ir_convert.passes.replay import Replay
from ir_convert.shapes import is_free, with_size

_LEARNT = ("Conv", "ConvTranspose", "Dense")
_NORMALISING = ("BatchNorm", "Standardize")


def fuse_idioms(graph: Graph) -> Graph:
    # A node takes part in one fusion a round, and a convolution may gain both padding and a bias.
    for rules in (_activation, _padded_window, _global_pool, _upsample), (_bias, _scale):
        graph = _Fuser(graph).fuse(rules)
    return graph


@dataclass(frozen=True)
class _Affine:
    """source * gain + bias, for each channel."""

    source: Tensor
    kind: ParameterKind
    gain: Array | None = None
    bias: Array | None = None

    def then(self, op: str, operand: Array) -> _Affine:
        if op == "Mul":
            gain = operand if self.gain is None else self.gain * operand
            return replace(self, gain=gain, bias=None if self.bias is None else self.bias * operand)
        shift = operand if op == "Add" else -operand
        return replace(self, bias=shift if self.bias is None else self.bias + shift)


class _Fuser(Replay):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.names = UniqueNames(graph.shapes)
        self.learnt = {node.output for node in graph.nodes if node.op in _LEARNT + _NORMALISING}
        """The results of layers with weights, and of normalisations."""
        self.affines: dict[str, _Affine] = {}
        """For each Scale made so far, what it computes."""
        self.upsampled: dict[str, tuple[Tensor, Ints]] = {}
        """For each Upsample made so far, its input and its factors."""

    def fuse(self, rules: tuple[Callable[[_Fuser, Node], Tensor | None], ...]) -> Graph:
        def first_that_fits(node: Node) -> Tensor | None:
            return next(filter(None, (rule(self, node) for rule in rules)), None)

        return prune(self.run(first_that_fits).finish())

    def absorbable(self, name: str, *kinds: str) -> Node | None:
        """The node that makes this tensor, if it is one of `kinds` and has a single reader."""
        node = self.graph.producers.get(name)
        return node if node and node.op in kinds and self.graph.sole_reader(name) else None

    def number(self, name: str) -> float | None:
        stored = self.graph.parameters.get(name)
        if stored and stored.kind == "constant" and not stored.data.ndim:
            return float(stored.data)
        return None

    def per_channel(self, x: str, name: str, axis: int = 1) -> Array | None:
        """The stored operand as a vector, if it has one value for each entry of `axis` of x."""
        stored, shape = self.graph.parameters.get(name), self.graph.shapes[x]
        if not stored or len(shape) < 2 or is_free(shape[axis]):
            return None
        if not 0 < stored.data.ndim <= len(shape):
            return None
        lined_up = (1,) * (len(shape) - stored.data.ndim) + stored.data.shape
        fits = lined_up == with_size((1,) * len(shape), axis, shape[axis])
        return stored.data.reshape(-1) if fits and np.isfinite(stored.data).all() else None

    def vector(
        self, node: Node, role: str, data: Array | None, kind: ParameterKind
    ) -> Tensor | None:
        if data is None:
            return None
        return self.draft.parameter(self.names.claim(f"{node.layer}/{role}"), data, kind)


def _operands(node: Node, *kinds: str) -> list[tuple[str, str]]:
    """The node's inputs, in both orders if it is commutative; nothing if it is not of `kinds`."""
    orders = (0,) if node.op == "Sub" else (0, 1)
    return [(node.inputs[i], node.inputs[1 - i]) for i in orders] if node.op in kinds else []


def _activation(fuser: _Fuser, node: Node) -> Tensor | None:
    """Swish, Mish, and a Relu with a ceiling."""
    for x, other in _operands(node, "Mul"):
        gate = fuser.absorbable(other, "Sigmoid", "Tanh")
        if gate and gate.op == "Sigmoid" and gate.inputs == (x,):
            return ops.swish(fuser.tensors[x])
        inner = gate and gate.op == "Tanh" and fuser.absorbable(gate.inputs[0], "Softplus")
        if inner and inner.inputs == (x,):
            return ops.mish(fuser.tensors[x])
    for x, other in _operands(node, "Min"):
        if (relu := fuser.absorbable(x, "Relu")) and (high := fuser.number(other)) and high > 0:
            return ops.clip(fuser.tensors[relu.inputs[0]], low=0, high=high)
    return None


def _padded_window(fuser: _Fuser, node: Node) -> Tensor | None:
    """A Pad that the convolution or pooling after it could do itself."""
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
    inputs = [fuser.tensors[pad.inputs[0]], *fuser.inputs(node)[1:]]
    return fuser.draft.apply(node.op, inputs, attrs)


def _global_pool(fuser: _Fuser, node: Node) -> Tensor | None:
    rank = len(node.input_shape)
    if node.op != "Reduce" or node.attrs["kind"] == "sum" or rank < 4:
        return None
    if sorted(axis % rank for axis in node.attrs["axes"]) != list(range(2, rank)):
        return None
    pooled = ops.global_pool(fuser.tensors[node.inputs[0]], kind=node.attrs["kind"])
    return pooled if node.attrs["keep"] else ops.flatten(pooled)


def _upsample(fuser: _Fuser, node: Node) -> Tensor | None:
    """A gather that repeats each cell along one axis. Those for several axes join up."""
    indices = fuser.graph.parameters.get(node.inputs[1]) if node.op == "Gather" else None
    if not indices or node.attrs["axis"] < 2 or not fuser.graph.metadata.get("fixed_size"):
        return None
    x, axis = node.inputs[0], node.attrs["axis"]
    factor = indices.data.size // node.input_shape[axis]
    if not np.array_equal(indices.data, np.arange(node.input_shape[axis]).repeat(factor)):
        return None
    earlier = fuser.absorbable(x, "Gather") and fuser.upsampled.get(x)
    source, factors = earlier or (fuser.tensors[x], (1,) * (len(node.shape) - 2))
    factors = with_size(factors, axis - 2, factors[axis - 2] * factor)
    fuser.upsampled[node.output] = source, factors
    return ops.upsample(source, factors=factors)


def _bias(fuser: _Fuser, node: Node) -> Tensor | None:
    """An Add to each channel, after a layer that has no bias."""
    for x, other in _operands(node, "Add"):
        layer = fuser.absorbable(x, *_LEARNT)
        if not layer or len(layer.inputs) > 2:
            continue
        data = fuser.per_channel(x, other, -1 if layer.op == "Dense" else 1)
        if bias := fuser.vector(layer, "bias", data, "weight"):
            fuser.learnt.add(node.output)
            with fuser.draft.layer(layer.origin):
                return fuser.draft.apply(layer.op, [*fuser.inputs(layer), bias], layer.attrs)
    return None


def _scale(fuser: _Fuser, node: Node) -> Tensor | None:
    """A run of arithmetic on each channel, as which exporters write a batch norm."""
    for x, other in _operands(node, "Add", "Sub", "Mul"):
        if (operand := fuser.per_channel(x, other)) is None:
            continue
        # What follows a layer was learnt. What scales the network's input is its preprocessing.
        learnt = x in fuser.learnt or fuser.graph.parameters[other].kind == "weight"
        start = _Affine(fuser.tensors[x], "weight" if learnt else "constant")
        earlier = fuser.graph.sole_reader(x) and fuser.affines.get(x)
        affine = fuser.affines[node.output] = (earlier or start).then(node.op, operand)
        gain = fuser.vector(node, "gain", affine.gain, affine.kind)
        return ops.scale(affine.source, gain, fuser.vector(node, "bias", affine.bias, affine.kind))
    return None
