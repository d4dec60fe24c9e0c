"""What a backend provides in order to train. Entry point: `ir_convert.learners`.

A learner only runs layers. Losses, the schedule, the update rule and all randomness belong to the
trainer. As in darknet, a *delta* is minus the gradient, summed over the images; being linear in
it, a backward pass need not care about the sign.
"""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ir_convert.graph import Array, Call, Graph

DeviceArray = Any
"""An array of the learner's library. The trainer uses only what NumPy and PyTorch spell alike."""


class Device:
    """Where a learner's arrays live. This one is the host's memory, in NumPy."""

    xp: Any = np
    """The array library."""
    block = 1 << 16
    """How many values to work on at a time, so that several passes over them stay in cache."""

    def put(self, array: NDArray[Any]) -> DeviceArray:
        """The array on the device. It may share memory with the argument."""
        return array

    def get(self, array: DeviceArray) -> Array:
        """The array on the host. It may share memory with the argument."""
        return np.asarray(array)

    def add_scaled(self, target: DeviceArray, factor: float, source: DeviceArray) -> None:
        """target += factor * source."""
        target += factor * source

    def clear(self, flat: DeviceArray) -> None:
        flat[:] = 0

    def total(self, flat: DeviceArray) -> float:
        return float(flat.sum())

    def descend(
        self,
        weights: DeviceArray,
        momentum: DeviceArray,
        sums: DeviceArray,
        kept: float,
        decay: float,
        step: float,
    ) -> None:
        """momentum = kept * momentum + sums - decay * weights; then weights += step * momentum.

        The arrays are flat, and their memory goes on to the end of a cache line.
        """
        for at in range(0, len(weights), self.block):
            own, moving, total = (a[at : at + self.block] for a in (weights, momentum, sums))
            moving *= kept
            moving += total
            if decay:
                self.add_scaled(moving, -decay, own)
            self.add_scaled(own, step, moving)


class Plan(Protocol):
    """A graph of fixed size, ready to run in both directions."""

    def forward(self, inputs: Mapping[str, Array]) -> Mapping[str, DeviceArray]:
        """The graph's outputs, float32 and channels first, for inputs on the host.

        Moves the rolling statistics. The trainer reads the outputs only until it calls `backward`,
        and never changes them. It may also call `forward` again without a `backward`.
        """

    def backward(self, deltas: Mapping[str, DeviceArray]) -> None:
        """Pass a delta for each output back, adding to the sums. The deltas may be overwritten."""


class Learner(Protocol):
    device: Device

    def plan(
        self, graph: Graph, values: Mapping[str, DeviceArray], sums: Mapping[str, DeviceArray]
    ) -> Plan:
        """Prepare a graph whose inputs are all of fixed size. It is not yet legalized.

        Two ops must not be decomposed: `Detour`, and a BatchNorm for which `is_rolling` holds.
        There is no Dropout: its mask is one more input.

        Args:
            values: The parameters that change, as contiguous views of the trainer's buffers. They
                are updated in place between steps; the graph's own copies of them are stale.
            sums: For each weight that needs a delta, the contiguous array to add it to.
        """


class Prepare(Protocol):
    def __call__(
        self, *, threads: int | None, device: str | None, mixed_precision: bool
    ) -> Learner: ...


def is_rolling(call: Call) -> bool:
    """Whether this normalises by the mini-batch and moves its stored statistics, darknet's way."""
    return call.op == "BatchNorm" and call.attrs["statistics"] == "rolling"


def carriers(graph: Graph, weights: Collection[str]) -> set[str]:
    """The tensors whose deltas matter: these weights, and whatever is computed from them."""
    found = set(weights)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs[1:] if node.op == "Detour" else node.inputs):
            found.add(node.output)
    return found
