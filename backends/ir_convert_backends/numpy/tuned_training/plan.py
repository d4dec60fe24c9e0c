"""Both passes of a training step in the making, and where each tensor's delta lies."""

from collections.abc import Callable, Mapping

import numpy as np

from ir_convert.errors import located
from ir_convert.graph import Array, Graph, Node
from ir_convert.shapes import Shape
from ir_convert.training.learner import carriers
from ir_convert_backends.numpy import learner as plain
from ir_convert_backends.numpy.tuned.kernels.layout import reorder_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, new_map
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place
from ir_convert_backends.numpy.tuned.native.program import Values
from ir_convert_backends.numpy.tuned.plan import Plan
from ir_convert_backends.numpy.tuned_training.kernels.outer import spaced
from ir_convert_backends.numpy.tuned_training.kernels.spreading import clear_step, place_step

Backward = Callable[[Map], None]
"""Adds a layer's steps for the way back, given its output's delta, which it may overwrite."""


def spaced_map(shape: Shape) -> Map:
    return new_map(shape, spaced(shape[1]))


def shape_of(x: Map) -> Shape:
    return x.images, x.channels, x.height, x.width


class TrainingPlan(Plan):
    """Like a tensor, a delta is a map or an array among the run's values. Both add up to it."""

    def __init__(
        self, graph: Graph, threads: int, values: Mapping[str, Array], sums: Mapping[str, Array]
    ) -> None:
        super().__init__(graph, threads)
        self.sums, self.wanted = sums, carriers(graph, sums)
        self.values = plain.stored_values(graph, values)
        self.before: list[Callable[[], object]] = []
        """What brings copies of weights up to date, ahead of the forward pass."""
        self.after: list[Callable[[], object]] = []
        """What adds to the sums once the backward pass is over."""
        self.deltas: dict[str, Map] = {}
        self.tape: dict[Node, list[Array]] = {}
        """During a step, what the plain kernels have kept for their way back."""
        self._loose = set(graph.outputs)
        """The tensors that have an array for a delta."""
        self._keys = {name: self._names.claim(f"{name} delta") for name in graph.shapes}

    def target(self, name: str) -> Map:
        self.homes.setdefault(name, spaced_map(self.graph.shapes[name]))
        return super().target(name)

    def give(self, name: str, delta: Map) -> None:
        """Add a share to a tensor's delta. The map is no longer the caller's."""
        if name in self.deltas:
            self.add(place_step(delta, self.deltas[name], adds=True))
        elif name in self.wanted:
            self.deltas[name] = delta

    def delta_so_far(self, name: str) -> Map:
        """The map to add a share of a tensor's delta to."""
        if name not in self.deltas:
            self.deltas[name] = spaced_map(self.graph.shapes[name])
            self.add(clear_step(self.deltas[name]))
        return self.deltas[name]

    def whole_delta(self, name: str) -> Map | None:
        """A tensor's delta, once all of its readers have given their shares."""
        if name in self._loose and name in self.wanted:
            shape = self.graph.shapes[name]
            share, planes = spaced_map(shape), Place(Buffer(shape, self._keys[name]))
            self.add(reorder_step(share, planes, inward=True))
            self.give(name, share)
        return self.deltas.pop(name, None)

    def receive(self, values: Values, name: str, delta: Array) -> None:
        """During a step, add an array to a tensor's delta."""
        key = self._keys[name]
        if name in self.sums:
            self.sums[name][...] += delta
        else:
            values[key] = values[key] + delta if key in values else delta

    def leave_to_plain(self, node: Node) -> None:
        for name in node.inputs:
            if name in self.maps:
                self.array(name)
        self._arrays.add(node.output)
        step, tape = plain.Step(node), self.tape

        def forward(values: Values) -> None:
            with located(node):
                tape[node] = step.forward(values)
            values[node.output] = tape[node][0]

        self.stages.append(forward)

    def return_through_plain(self, node: Node) -> None:
        name, step, keys = node.output, plain.Step(node), [self._keys[node.output]]
        if name not in self.wanted or not (name in self.deltas or name in self._loose):
            return
        if name in self.deltas:
            keys.append(self._names.claim(keys[0]))
            planes = Place(Buffer(node.shape, keys[1]))
            self.add(reorder_step(self.deltas.pop(name), planes, inward=False))
        sources = self.wanted.intersection(node.inputs[1:] if node.op == "Detour" else node.inputs)
        self._loose |= sources

        def backward(values: Values) -> None:
            first, *others = (values.pop(key) for key in keys if key in values)
            for source, delta in step.backward(sum(others, first), self.tape.pop(node), sources):
                self.receive(values, source, delta)
            for source in sources - self.sums.keys():  # some ops pass nothing to some inputs
                if self._keys[source] not in values:
                    values[self._keys[source]] = np.zeros(self.graph.shapes[source], np.float32)

        self.stages.append(backward)
