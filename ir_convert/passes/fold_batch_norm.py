"""Fold what rescales each channel into the weights of the layer before it, for inference."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ir_convert.draft import Tensor
from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.names import UniqueNames
from ir_convert.passes.cut import prune
from ir_convert.passes.replay import Replay

Doubles = NDArray[np.float64]


def fold_batch_norm(graph: Graph) -> Graph:
    """Merge each run of BatchNorm and per-channel Scale into its Conv, ConvTranspose or Dense.

    The merged layer's output takes the name of the run's last. A tensor that something else
    needs ends the run.
    """
    runs = {}
    for layer in filter(_has_filters, graph.nodes):
        if followers := list(affine_followers(graph, layer)):
            runs[followers[-1]] = layer, followers
    replay, names = Replay(graph), UniqueNames(graph.shapes)

    def merge(last: Node) -> Tensor | None:
        if last not in runs:
            return None
        layer, followers = runs[last]
        weight = graph.parameters[layer.inputs[1]]
        with np.errstate(all="ignore"), replay.draft.layer(layer.origin):
            gain, shift = composed_affine(graph, followers)
            bias = _operand(graph, layer, 2, 0) * gain + shift
            scaled = _scale_filters(layer, weight.data, gain.astype(np.float32))
            stored = [
                replay.draft.parameter(names.claim(f"{layer.layer}/folded_{role}"), data)
                for role, data in (("weight", scaled), ("bias", bias))
            ]
            return replay.draft.apply(layer.op, [replay.inputs(layer)[0], *stored], layer.attrs)

    return prune(replay.run(merge).finish())


def is_channel_affine(node: Call) -> bool:
    """Whether the node multiplies and shifts each channel by stored amounts."""
    if node.op == "BatchNorm":
        return node.has_stored_weights and node.attrs["statistics"] != "batch"
    if node.op != "Scale" or not node.has_stored_weights or len(node.shape) < 2:
        return False
    per_channel = node.shape[1:2] if node.axis == 1 else ()
    return all(shape in (None, (), per_channel) for shape in node.input_shapes[1:])


def composed_affine(graph: Graph, nodes: Iterable[Node]) -> tuple[Doubles, Doubles]:
    """Each channel's factor and shift after a run of nodes that are `is_channel_affine`."""
    (gain, bias), *later = (channel_affine(graph, node) for node in nodes)
    for factor, shift in later:
        gain, bias = gain * factor, bias * factor + shift
    return gain, bias


def channel_affine(graph: Graph, node: Node) -> tuple[Doubles, Doubles]:
    if node.op == "Scale":
        return _operand(graph, node, 1, 1), _operand(graph, node, 2, 0)
    mean, variance = _operand(graph, node, 1, 0), _operand(graph, node, 2, 1)
    epsilon, outside = node.attrs["epsilon"], node.attrs["epsilon_outside"]
    deviation = np.sqrt(variance) + epsilon if outside else np.sqrt(variance + epsilon)
    factor = _operand(graph, node, 3, 1) / deviation
    return factor, _operand(graph, node, 4, 0) - mean * factor


def _has_filters(node: Node) -> bool:
    dense = node.op == "Dense" and len(node.shape) == 2
    return (dense or node.op in ("Conv", "ConvTranspose")) and node.has_stored_weights


def affine_followers(graph: Graph, node: Node) -> Iterator[Node]:
    """The run of `is_channel_affine` nodes after this one, each the sole reader of the last."""
    while (reader := graph.sole_reader(node.output)) and is_channel_affine(reader):
        yield reader
        node = reader


def _operand(graph: Graph, node: Node, index: int, default: float) -> Doubles:
    name = node.inputs[index] if index < len(node.inputs) else ""
    return np.full(node.shape[1], graph.parameters[name].data if name else default, np.float64)


def _scale_filters(layer: Node, weight: Array, gain: Array) -> Array:
    if layer.op != "ConvTranspose":
        return weight * gain.reshape(-1, *[1] * (weight.ndim - 1))
    groups = layer.attrs["groups"]
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return (grouped * gain.reshape(groups, 1, -1, 1)).reshape(weight.shape)
