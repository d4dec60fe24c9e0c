"""Turn a graph of fixed size into a program."""

import numpy as np

from ir_convert.backend import Arrays
from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.passes.fold_batch_norm import affine_followers, fold_batch_norm, is_channel_affine
from ir_convert.passes.legalize import legalize
from ir_convert.passes.replay import Replay
from ir_convert_backends.numpy.engine import TARGET
from ir_convert_backends.numpy.kernels import KERNELS
from ir_convert_backends.numpy.tuned.array_rules import ARRAY_RULES, suits_views
from ir_convert_backends.numpy.tuned.convolution import is_depthwise
from ir_convert_backends.numpy.tuned.fusion import Layer, grow
from ir_convert_backends.numpy.tuned.kernels.maps import Map, new_map
from ir_convert_backends.numpy.tuned.native.processor import LANES, default_threads
from ir_convert_backends.numpy.tuned.native.program import Program
from ir_convert_backends.numpy.tuned.plan import Plan
from ir_convert_backends.numpy.tuned.rules import RULES, has_rule, keeps_pixels, parts_of

_FEW_CHANNELS = 3


class CompiledGraph:
    """A runner. It keeps the packed weights, and lets go of the folded ones they were made from."""

    def __init__(self, graph: Graph, threads: int | None) -> None:
        graph = simplify(graph)
        plan = make_plan(graph, threads or default_threads())
        self._program, self._weights = Program(plan.stages, plan.threads), plan.weights
        constant = graph.parameters.keys() & graph.outputs
        self._constants = {name: graph.parameters[name].data for name in constant}
        self._is_fresh = {name: name in graph.producers for name in graph.outputs}

    def __call__(self, inputs: Arrays) -> dict[str, Array]:
        values = self._program.run({**self._constants, **inputs})
        return {
            name: values[name] if is_fresh else np.array(values[name], order="C")
            for name, is_fresh in self._is_fresh.items()
        }


def simplify(graph: Graph) -> Graph:
    """The graph in ops that have a rule or a plain kernel, with all that is constant folded."""
    return fold_batch_norm(without_copies(legalize(graph, _is_supported, TARGET, fold=True)))


def make_plan(graph: Graph, threads: int) -> Plan:
    layers = _find_layers(graph)
    plan, fused = Plan(graph, threads), {n for layer in layers.values() for n in layer.nodes}
    plan.homes = concat_homes(layers)
    for node in graph.nodes:
        if layer := layers.get(node):
            RULES.handler(layer.head)(plan, layer)
            plan.done(layer.nodes)
        elif node not in fused and suits_views(plan, node):
            plan.views[node.output] = ARRAY_RULES.handler(node)(plan, node)
            plan.done([node])
        elif node not in fused:
            plan.leave_to_plain(node)
    plan.close()
    return plan


def _is_supported(call: Call) -> bool:
    return has_rule(call) or KERNELS.supports(call)


def without_copies(graph: Graph) -> Graph:
    replay = Replay(graph)
    return replay.run(lambda n: replay.inputs(n)[0] if n.op == "Identity" else None).finish()


def _find_layers(graph: Graph) -> dict[Node, Layer]:
    """The layers that get steps, each under its last node, by which time its inputs are ready."""
    layers: dict[Node, Layer] = {}
    taken: set[Node] = set()
    # An image of a few channels would mostly be padding as a map.
    at_hand = {name for name, shape in graph.inputs.items() if shape[1:2] > (_FEW_CHANNELS,)}
    for node in graph.nodes:
        if node not in taken and has_rule(node) and _is_worth_it(graph, node, at_hand):
            run = [node, *affine_followers(graph, node)] if is_channel_affine(node) else [node]
            may_pool = node.op == "Conv" and not is_depthwise(node)
            layer = grow(graph, run[-1], taken, may_pool=may_pool)
            layer.head, layer.nodes = node, run[:-1] + layer.nodes
            layers[layer.last] = layer
            taken.update(layer.nodes)
            at_hand.add(layer.last.output)
    return {node: layers[node] for node in graph.nodes if node in layers}


def _is_worth_it(graph: Graph, node: Node, at_hand: set[str]) -> bool:
    """Light work on what the plain kernels made stays with them, to save changing its layout."""
    if node.op in ("Conv", "ConvTranspose", "Dense"):
        return True
    if node.op == "Reshape" and not keeps_pixels(node):
        return node.inputs[0] in at_hand and any(
            r.op == "Dense" for r in graph.readers[node.output]
        )
    return not at_hand.isdisjoint(node.inputs)


def concat_homes(layers: dict[Node, Layer]) -> dict[str, Map]:
    """Give each part of a concat its place in the whole, if whole vectors can be written there."""
    homes: dict[str, Map] = {}
    for node in reversed(layers):
        if node.op == "Concat":
            whole = homes.setdefault(node.output, new_map(node.shape))
            for name, first, place in parts_of(node, whole):
                end = first + place.channels
                if first % LANES == 0 and (end % LANES == 0 or end == whole.channels):
                    homes.setdefault(name, place)
    return homes
