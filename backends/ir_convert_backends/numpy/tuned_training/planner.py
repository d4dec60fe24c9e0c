"""Turn a graph of fixed size into one program, which pauses for the losses half way."""

from collections.abc import Mapping, MutableSet

from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.passes.legalize import legalize
from ir_convert_backends.numpy import learner as plain
from ir_convert_backends.numpy.engine import limit_blas
from ir_convert_backends.numpy.tuned.fusion import Layer, grow
from ir_convert_backends.numpy.tuned.native.processor import default_threads
from ir_convert_backends.numpy.tuned.native.program import Pause, Program, Values
from ir_convert_backends.numpy.tuned.planner import concat_homes, without_copies
from ir_convert_backends.numpy.tuned_training.plan import TrainingPlan
from ir_convert_backends.numpy.tuned_training.products import multiply
from ir_convert_backends.numpy.tuned_training.rules import RULES, has_rule
from ir_convert_backends.numpy.tuned_training.tail import ACTIVATIONS, PRODUCTS, tail_alone


class CompiledPlan:
    def __init__(
        self,
        graph: Graph,
        values: Mapping[str, Array],
        sums: Mapping[str, Array],
        threads: int | None,
        rivals: MutableSet[CompiledPlan],
    ) -> None:
        """It joins `rivals`, of which only the one in use holds an arena."""
        graph = without_copies(legalize(graph, _is_supported, plain.TARGET))
        self._plan = TrainingPlan(graph, threads or default_threads(), values, sums)
        self._program, self._threads, self._rivals = _make_program(self._plan), threads, rivals
        self._values: Values = {}
        self._run = self._program.start(self._values)
        rivals.add(self)

    def forward(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        plan = self._plan
        for rival in self._rivals:
            if rival is not self:
                rival._program.release()
        for refresh in plan.before:
            refresh()
        self._run.close()  # the last forward pass may have had no backward pass
        self._values = {**plan.values, **inputs}
        self._run = self._program.start(self._values)
        with limit_blas(self._threads):
            next(self._run)
        return {name: self._values[name] for name in plan.graph.outputs}

    def backward(self, deltas: Mapping[str, Array]) -> None:
        plan, values, self._values = self._plan, self._values, {}
        for name, delta in deltas.items():
            plan.receive(values, name, delta)
        with limit_blas(self._threads):
            next(self._run, None)
        for finish in plan.after:
            finish()
        plan.tape.clear()


def _make_program(plan: TrainingPlan) -> Program:
    graph, layers = plan.graph, _find_layers(plan.graph)
    fused = {node for layer in layers.values() for node in layer.nodes[:-1]}
    nodes = [node for node in graph.nodes if node not in fused]
    plan.homes, ways_back = concat_homes(layers), {}
    for node in nodes:
        if layer := layers.get(node):
            ways_back[node] = RULES.handler(layer.head)(plan, layer)
            plan.done(layer.nodes)
        else:
            plan.leave_to_plain(node)
    plan.stages.append(Pause())
    for node in reversed(nodes):
        if node not in layers:
            plan.return_through_plain(node)
        elif delta := plan.whole_delta(node.output):
            ways_back[node](delta)
    return Program(plan.stages, plan.threads)


def _is_supported(call: Call) -> bool:
    return has_rule(call) or plain.supports(call)


def _find_layers(graph: Graph) -> dict[Node, Layer]:
    """The layers that get steps, each under its last node."""
    layers: dict[Node, Layer] = {}
    taken: set[Node] = set()
    barred = {node for node in graph.nodes if node.op not in (*ACTIVATIONS, "Add", "MaxPool")}
    at_hand = set(graph.inputs)
    for node in graph.nodes:
        # Light work on what the plain kernels made stays with them, to save changing its layout.
        is_light = node.op not in PRODUCTS and plain.supports(node)
        if node in taken or not has_rule(node) or (is_light and at_hand.isdisjoint(node.inputs)):
            continue
        layer = Layer(node, [node])
        if RULES.handler(node) in (multiply, tail_alone):
            is_even = not any(size % 2 for size in node.shape[2:])
            layer = grow(graph, node, barred, may_pool=is_even)
        layers[layer.last] = layer
        taken.update(layer.nodes)
        barred.update(layer.nodes)
        at_hand.add(layer.last.output)
    return {node: layers[node] for node in graph.nodes if node in layers}
