"""The numbers that training changes, packed so that an update is a few long array operations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.graph import Array, Graph
from ir_convert.opdef import single
from ir_convert.shapes import Shape
from ir_convert.training.distributed import Group
from ir_convert.training.learner import Device, DeviceArray, is_rolling
from ir_convert.training.rewrite import Stop
from ir_convert.training.settings import Settings, dialect_of

_ALIGNMENT = 16  # values, which make one cache line
_UPDATES_AFTER_AVERAGE = 1000  # in which the rolling statistics catch up with the averaged weights


class Packing:
    """Where each of some named arrays lies in a flat buffer."""

    def __init__(self, shapes: Mapping[str, Shape], device: Device) -> None:
        self.shapes, self.device, self.size = shapes, device, 0
        self.spans: dict[str, slice] = {}
        for name, shape in shapes.items():
            count = int(np.prod(shape))
            self.spans[name] = slice(self.size, self.size + count)
            self.size += count + -count % _ALIGNMENT

    def pack(self, arrays: Mapping[str, Array | float]) -> DeviceArray:
        """A new buffer on the device. What `arrays` lacks is zero."""
        spare = np.zeros(self.size + _ALIGNMENT, np.float32)
        flat = spare[-spare.ctypes.data // 4 % _ALIGNMENT :][: self.size]
        for name, view in self.views(flat).items():
            if name in arrays:
                view[...] = arrays[name]
        return self.device.put(flat)

    def views(self, flat: DeviceArray) -> dict[str, DeviceArray]:
        return {name: flat[self.spans[name]].reshape(shape) for name, shape in self.shapes.items()}

    def unpack(self, flat: DeviceArray) -> dict[str, Array]:
        """A copy of each array, on the host."""
        return self.views(self.device.get(flat).copy())


@dataclass(frozen=True)
class Rule:
    """How a weight is updated. The numbers multiply the trainer's."""

    learning_rate: float
    decay: float
    adam: bool
    averaged: bool


class Variables:
    """A model's weights with their summed deltas and their momentum, and its rolling statistics."""

    def __init__(
        self, model: Graph, graph: Graph, settings: Settings, device: Device, group: Group
    ) -> None:
        """`graph` is `model` rewritten for training."""
        self.settings, self.device, self._group = settings, device, group
        self._adam_counts_from_seen = "darknet" in model.metadata and dialect_of(model) is ALEXEYAB
        stored = {name: parameter.data for name, parameter in model.parameters.items()}

        self._retention: dict[str, float] = {}
        """For each rolling statistic, the share of it that outlasts one mini-batch."""
        for node in filter(is_rolling, graph.nodes):
            for name in node.inputs[1:3]:
                kept = 1 - node.attrs["rolling_rate"]
                self._retention[name] = self._retention.get(name, 1) * kept
        self.statistic_packing = Packing({k: stored[k].shape for k in self._retention}, device)
        self.statistics = self.statistic_packing.pack(stored)
        self._statistics_before: DeviceArray | None = None
        """While a batch is under way, the statistics at its start."""

        groups, stop = defaultdict(list), Stop.of(model)
        for name in graph.parameters:
            if name in stored and name not in self._retention:
                groups[_rule(model, name, stop, settings)].append(name)
        rules = {rule: names for rule, names in groups.items() if rule}
        shapes = {name: stored[name].shape for names in rules.values() for name in names}
        self.packing = Packing(shapes, device)
        self._runs = {
            rule: slice(self.packing.spans[names[0]].start, self.packing.spans[names[-1]].stop)
            for rule, names in rules.items()
        }
        self.weights, self.sums = self.packing.pack(stored), self.packing.pack({})
        self.moments = {"momentum": self.packing.pack({})}
        if settings.adam:
            self.moments["squares"] = self.packing.pack({})
        if settings.ema_alpha:
            self.moments["average"] = self.packing.pack({})

        self.value_views = self.packing.views(self.weights)
        self.value_views |= self.statistic_packing.views(self.statistics)

    def on_host(self) -> dict[str, Array]:
        """The weights and statistics, with no copy if the device is the host."""
        return {name: self.device.get(view) for name, view in self.value_views.items()}

    def snapshot(self) -> dict[str, Array]:
        return self.packing.unpack(self.weights) | self.statistic_packing.unpack(self.statistics)

    def buffers(self) -> dict[str, dict[str, Array]]:
        """What a checkpoint needs besides the snapshot, by kind and by name."""
        buffers = {kind: self.packing.unpack(flat) for kind, flat in self.moments.items()}
        if self._statistics_before is not None:
            buffers["sums"] = self.packing.unpack(self.sums)
            buffers["statistics"] = self.statistic_packing.unpack(self._statistics_before)
        return buffers

    def restore(self, buffers: Mapping[str, Mapping[str, Array]]) -> None:
        for kind, flat in {**self.moments, "sums": self.sums}.items():
            flat[:] = self.packing.pack(buffers.get(kind, {}))
        if "statistics" in buffers:
            self._statistics_before = self.statistic_packing.pack(buffers["statistics"])

    def begin_batch(self) -> None:
        self._statistics_before = self.statistics * 1
        self.device.clear(self.sums)
        if self._group.rank:
            self.statistics[:] = 0  # so that they end as this rank's contribution alone

    def abandon_batch(self) -> None:
        if self._statistics_before is not None:
            self.statistics[:], self._statistics_before = self._statistics_before, None

    def join_ranks(self, later_steps: int) -> None:
        """Add up the deltas, and give the statistics that one process would have ended with.

        In one process, this rank's part of them would have faded over the batch's later steps.
        """
        if self._group.size > 1:
            self._group.add_up(self.sums)
        if self._group.size > 1 and self._retention:
            faded = {name: kept**later_steps for name, kept in self._retention.items()}
            self.statistics *= self.statistic_packing.pack(faded)
            self._group.add_up(self.statistics)

    def update(self, rate: float, images: int, iteration: int, updates: int) -> None:
        """End the batch: apply the sums, which hold the deltas of that many images.

        `iteration` numbers this update in the model's life, and `updates` in this run.
        """
        self._descend(rate, images, iteration if self._adam_counts_from_seen else updates)
        self._average(iteration, is_first=updates == 1)
        self._statistics_before = None

    def _descend(self, rate: float, images: int, adam_step: int) -> None:
        s = self.settings
        for rule, run in self._runs.items():
            step, decay = rate * rule.learning_rate, s.decay * rule.decay * images
            if rule.adam:
                for span in self._blocks(run):
                    self._adam(span, step, decay, adam_step)
            else:
                arrays = self.weights[run], self.moments["momentum"][run], self.sums[run]
                self.device.descend(*arrays, s.momentum, decay, step / images)

    def _adam(self, span: slice, step: float, decay: float, count: int) -> None:
        s, add_scaled, weights = self.settings, self.device.add_scaled, self.weights[span]
        momentum, squares = self.moments["momentum"][span], self.moments["squares"][span]
        delta = self.sums[span] - decay * weights
        momentum *= s.B1
        squares *= s.B2
        add_scaled(momentum, 1 - s.B1, delta)
        add_scaled(squares, 1 - s.B2, delta * delta)
        spread = self.device.xp.sqrt(squares / (1 - s.B2**count)) + s.eps
        add_scaled(weights, step / (1 - s.B1**count), momentum / spread)

    def _average(self, iteration: int, is_first: bool) -> None:
        """AlexeyAB's `ema_alpha`: an average from half way on replaces the weights near the end."""
        s = self.settings
        start, end = s.max_batches // 2, s.max_batches - _UPDATES_AFTER_AVERAGE
        if not s.ema_alpha or not start <= iteration <= end:
            return
        spans = ((rule, span) for rule, run in self._runs.items() for span in self._blocks(run))
        for rule, span in spans:
            weights, average = self.weights[span], self.moments["average"][span]
            if is_first or iteration == start:
                average[:] = weights
            elif iteration < end:
                self.device.add_scaled(average, 1 - s.ema_alpha, weights - average)
            elif rule.averaged:
                weights[:] = average

    def _blocks(self, run: slice) -> Iterator[slice]:
        for at in range(run.start, run.stop, self.device.block):
            yield slice(at, min(at + self.device.block, run.stop))


def _rule(model: Graph, name: str, stop: Stop, settings: Settings) -> Rule | None:
    parameter, readers = model.parameters[name], model.readers[name]
    if parameter.kind != "weight" or not parameter.learning_rate or stop.frozen.issuperset(readers):
        return None
    rate, decay = single(parameter.learning_rate), single(parameter.decay)
    origin = readers[0].origin
    if not origin or origin.format != "darknet":
        return Rule(rate, decay, settings.adam, averaged=True)
    # darknet gives Adam to some kinds of layer only, and there it decays biases and scales too.
    is_conv = origin.type == "convolutional"
    others = () if dialect_of(model) is ALEXEYAB else ("connected", "deconvolutional")
    adam = settings.adam and (is_conv or origin.type in others)
    return Rule(rate, 1.0 if adam else decay, adam, averaged=is_conv)
