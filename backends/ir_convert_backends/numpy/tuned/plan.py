"""A program in the making, and where each tensor lies in it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.errors import ModelError
from ir_convert.graph import Array, Graph, Node
from ir_convert.names import UniqueNames
from ir_convert.passes.legalize import legalize
from ir_convert_backends.numpy.engine import TARGET, interpreter
from ir_convert_backends.numpy.kernels import KERNELS
from ir_convert_backends.numpy.tuned.fusion import Layer, activation_of
from ir_convert_backends.numpy.tuned.kernels.finish import ADD_FIRST, ADD_LAST, Finish
from ir_convert_backends.numpy.tuned.kernels.layout import pad_step, reorder_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, new_map, per_channel
from ir_convert_backends.numpy.tuned.kernels.strided import combine_step
from ir_convert_backends.numpy.tuned.native.memory import Buffer, Place
from ir_convert_backends.numpy.tuned.native.program import Stage, Step, Values
from ir_convert_backends.numpy.tuned.sharing import shared
from ir_convert_backends.numpy.tuned.views import View


class Plan:
    """A tensor is held as a map, a view or an array among the run's values, as its readers ask.

    Nodes for the plain kernels wait until something needs their results, so that the compiled
    steps are interrupted as seldom as possible.
    """

    def __init__(self, graph: Graph, threads: int) -> None:
        self.graph, self.threads = graph, threads
        self.stages: list[Stage] = []
        self.maps: dict[str, Map] = {}
        self.views: dict[str, View] = {}
        self.homes: dict[str, Map] = {}
        """Where a tensor should be written, so that a concat finds it in place."""
        self.weights: list[object] = []
        self._arrays = set(graph.inputs)
        self._waiting: dict[str, Node] = {}
        self._planned: set[Node] = set()
        self._names = UniqueNames(graph.shapes)
        self._signal = Buffer((1,), self._names.claim("fault"))
        self._faults: list[str] = []

    def add(self, *steps: Step) -> None:
        self.stages += steps

    def weight(self, node: Node) -> Array:
        return self.graph.parameters[node.inputs[1]].data

    def bias(self, node: Node) -> Array | None:
        return self.graph.parameters[node.inputs[2]].data if len(node.inputs) > 2 else None

    def packed[T](self, packer: Callable[..., T], weight: Array, *settings: int) -> T:
        self.weights.append(held := shared(packer, weight, *settings))
        return held.value

    def target(self, name: str) -> Map:
        """The map to write a tensor to."""
        self.maps[name] = self.homes.get(name) or new_map(self.graph.shapes[name])
        return self.maps[name]

    def source(self, name: str) -> Map:
        """The map to read a tensor from."""
        if name not in self.maps:
            planes = self.dense(name) if name in self.views else self.array(name)
            self.add(reorder_step(self.target(name), planes, inward=True))
        return self.maps[name]

    def padded(self, name: str, pads: tuple[int, ...]) -> Map:
        """A map of the tensor with zeros around it, only for reading."""
        if name in self.maps and not any(pads):
            return self.maps[name]
        images, channels, height, width = shape = (*self.graph.shapes[name], 1, 1)[:4]
        top, left, bottom, right = pads
        y = new_map((images, channels, top + height + bottom, left + width + right), channels)
        x = self.maps.get(name) or new_map(shape)._replace(data=self.array(name))
        self.add(pad_step(x, y, top, left, planar=name not in self.maps))
        return y

    def array(self, name: str) -> Place:
        """The tensor in its own layout, among the run's values."""
        planes = Place(Buffer(self.graph.shapes[name], name))
        if name in self._waiting:
            self._run_waiting()
        elif name not in self._arrays:
            if name in self.maps:
                self.add(reorder_step(self.maps[name], planes, inward=False))
            else:
                view = self.views[name]
                self.add(combine_step("Identity", View.dense(planes, view.shape), view))
            self._arrays.add(name)
        return planes

    def view(self, name: str) -> View:
        """The view to read a tensor from."""
        shape = self.graph.shapes[name]
        if name in self.views:
            return self.views[name]
        if name in self.graph.parameters:
            return View.constant(self.graph.parameters[name].data)
        if name in self.maps:
            planes = Place(Buffer(shape))
            self.add(reorder_step(self.maps[name], planes, inward=False))
            return self.views.setdefault(name, View.dense(planes, shape))
        # A view may outlive the array, which goes with its last reader.
        return self._keep_copy(name, View.dense(self.array(name), shape))

    def dense(self, name: str) -> Place:
        """Where the tensor lies in row order."""
        view = self.view(name)
        if not (view.is_dense and isinstance(view.data, Place)):
            view = self._keep_copy(name, view)
        return cast(Place, view.data) + view.offset

    def _keep_copy(self, name: str, view: View) -> View:
        self.views[name] = View.new(view.shape)
        self.add(combine_step("Identity", self.views[name], view))
        return self.views[name]

    def fault_signal(self, message: str) -> tuple[Place, int]:
        """A place, and the number that a kernel writes there to fail the run with this message."""
        self._faults.append(message)
        return Place(self._signal), len(self._faults)

    def finish(self, layer: Layer, bias: ArrayLike | None = None) -> Finish:
        """What is left of a layer after its head's own arithmetic."""
        biases = None if bias is None else per_channel(bias, layer.head.shape[1])
        finish = Finish(biases, activation_of(self.graph, layer.activation))
        if not layer.addend:
            return finish
        addend, order = self.source(layer.addend), ADD_FIRST if layer.adds_first else ADD_LAST
        return finish._replace(shortcut=order, addend=addend.data, pitch=addend.pitch)

    def done(self, nodes: Iterable[Node]) -> None:
        """Note that these nodes have their steps."""
        for node in nodes:
            self._planned.add(node)
            if node.output in self.graph.outputs:
                self.array(node.output)

    def is_waiting(self, name: str) -> bool:
        return name in self._waiting

    def leave_to_plain(self, node: Node) -> None:
        for name in node.inputs:
            if (name in self.maps or name in self.views) and name not in self.graph.parameters:
                self.array(name)
        self._waiting[node.output] = node
        self._planned.add(node)

    def close(self) -> None:
        """Add the last stages, once every node has been planned."""
        self._run_waiting()
        key, faults = self._signal.name, self._faults

        def clear(values: Values) -> None:
            values[key] = np.zeros(1, np.float32)

        def check(values: Values) -> None:
            if number := int(values[key][0]):
                raise ModelError(faults[number - 1])

        if faults:
            self.stages = [clear, *self.stages, check]

    def _run_waiting(self) -> None:
        if not self._waiting:
            return
        graph, waiting, self._waiting = self.graph, self._waiting, {}
        read = {name for node in waiting.values() for name in node.inputs}
        part = replace(
            graph,
            inputs={name: graph.shapes[name] for name in read & self._arrays},
            outputs={name: graph.shapes[name] for name in waiting if self._is_needed(name)},
            nodes=tuple(waiting.values()),
            parameters={name: graph.parameters[name] for name in graph.parameters.keys() & read},
        )
        spent = [name for name in part.inputs if not self._is_needed(name)]
        self._arrays.update(part.outputs)
        run = interpreter(legalize(part, KERNELS.supports, TARGET, fold=True), self.threads)

        def stage(values: Values) -> None:
            values.update(run(values))
            for name in spent:
                del values[name]

        self.stages.append(stage)

    def _is_needed(self, name: str) -> bool:
        return name in self.graph.outputs or not self._planned.issuperset(self.graph.readers[name])
