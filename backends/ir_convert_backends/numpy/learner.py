"""The plain learner: each node's kernel in order, then each one's backward pass in reverse."""

from collections.abc import Mapping

import numpy as np

from ir_convert.errors import located, require
from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.passes.legalize import legalize
from ir_convert.shapes import Shape
from ir_convert.training.learner import Device, Learner, Plan, carriers, is_rolling
from ir_convert_backends.numpy.engine import check_device, limit_blas
from ir_convert_backends.numpy.kernels import KERNELS, bind
from ir_convert_backends.numpy.kernels.layers import batch_statistics, rolling_batch_norm_backward
from ir_convert_backends.numpy.kernels.table import BACKWARDS, Backward, Kernel, with_attributes

TARGET = "the NumPy learner"


def prepare(
    *, threads: int | None = None, device: str | None = None, mixed_precision: bool = False
) -> Learner:
    check_options(device, mixed_precision)
    return PlainLearner(threads)


def check_options(device: str | None, mixed_precision: bool) -> None:
    check_device(device)
    require(not mixed_precision, "mixed precision needs backend torch")


def supports(call: Call) -> bool:
    return call.op == "Detour" or KERNELS.supports(call)


class Step:
    """One node, in both directions."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._forward: Kernel
        self._backward: Backward | None
        if node.op == "Detour":
            self._forward = lambda value, path=None: value
            self._backward = lambda delta, *_: (None, lambda: delta)
        else:
            backward = BACKWARDS.get(KERNELS.handler(node))
            backward = rolling_batch_norm_backward if is_rolling(node) else backward
            self._forward, self._backward = bind(node), backward and with_attributes(backward, node)

    def forward(self, values: Mapping[str, Array]) -> list[Array]:
        """The result, followed by the arguments that gave it: what `backward` needs."""
        arguments: list[Array] = [values.get(name) for name in self.node.inputs]  # type: ignore[misc]
        if is_rolling(self.node):
            rate = self.node.attrs["rolling_rate"]
            for index, measured in enumerate(batch_statistics(arguments[0]), 1):
                arguments[index] *= 1 - rate
                arguments[index] += rate * measured
                arguments[index] = measured
        return [self._forward(*arguments), *arguments]

    def backward(
        self, delta: Array, saved: list[Array], wanted: set[str]
    ) -> list[tuple[str, Array]]:
        """The deltas of the inputs that are wanted. They may be views of `delta`."""
        if not self._backward:
            return []
        inputs = zip(self.node.inputs, saved[1:], self._backward(delta, *saved), strict=False)
        return [
            (name, _summed_to(compute(), value.shape))
            for name, value, compute in inputs
            if compute and name in wanted
        ]


def _summed_to(delta: Array, shape: Shape) -> Array:
    """Undo broadcasting."""
    if delta.shape == shape:
        return delta
    extra = delta.ndim - len(shape)
    stretched = (extra + axis for axis, size in enumerate(shape) if size == 1)
    return np.asarray(delta.sum((*range(extra), *stretched))).reshape(shape)


def stored_values(graph: Graph, live: Mapping[str, Array]) -> dict[str, Array]:
    """Every parameter: the trainer's own array if it changes, or else an aligned one."""
    return {
        name: live[name] if name in live else np.require(parameter.data, requirements=("A", "C"))
        for name, parameter in graph.parameters.items()
    }


class PlainLearner:
    def __init__(self, threads: int | None) -> None:
        self.device, self.threads = Device(), threads

    def plan(self, graph: Graph, values: Mapping[str, Array], sums: Mapping[str, Array]) -> Plan:
        return PlainPlan(legalize(graph, supports, TARGET), values, sums, self.threads)


class PlainPlan:
    def __init__(
        self,
        graph: Graph,
        values: Mapping[str, Array],
        sums: Mapping[str, Array],
        threads: int | None,
    ) -> None:
        self._graph, self._sums, self._threads = graph, sums, threads
        self._stored = stored_values(graph, values)
        self._wanted = carriers(graph, sums)
        self._steps = [(Step(node), graph.last_uses(node)) for node in graph.nodes]
        self._tape: list[tuple[Step, list[Array]]] = []

    def forward(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        values, self._tape = {**self._stored, **inputs}, []
        with limit_blas(self._threads):
            for step, finished in self._steps:
                with located(step.node):
                    saved = step.forward(values)
                values[step.node.output] = saved[0]
                if step.node.output in self._wanted:
                    self._tape.append((step, saved))
                for name in finished:
                    del values[name]
        return {name: values[name] for name in self._graph.outputs}

    def backward(self, deltas: Mapping[str, Array]) -> None:
        pending: dict[str, Array] = {}

        def add(name: str, delta: Array) -> None:
            if name in self._sums:
                self._sums[name][...] += delta
            else:
                pending[name] = pending[name] + delta if name in pending else delta

        for name, delta in deltas.items():
            add(name, delta)
        with limit_blas(self._threads):
            while self._tape:
                step, saved = self._tape.pop()
                if (arrived := pending.pop(step.node.output, None)) is not None:
                    for name, delta in step.backward(arrived, saved, self._wanted):
                        add(name, delta)
