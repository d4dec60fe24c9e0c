"""A convolution, three times over: its result, its input's delta and its weights' deltas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import gcd
from typing import NamedTuple

import numpy as np

from ir_convert.graph import Array
from ir_convert.windows import dilated
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.depthwise import depthwise_step
from ir_convert_backends.numpy.tuned.kernels.direct import direct_step, is_weight_bound
from ir_convert_backends.numpy.tuned.kernels.finish import ADD_FIRST, Finish
from ir_convert_backends.numpy.tuned.kernels.layout import pad_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, new_map
from ir_convert_backends.numpy.tuned.kernels.multiply import WIDEST
from ir_convert_backends.numpy.tuned.kernels.panels import panel_width
from ir_convert_backends.numpy.tuned.kernels.pointwise import Gains, scale_step
from ir_convert_backends.numpy.tuned.native.memory import round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned_training.kernels import deep_winograd, dense, weight_deltas
from ir_convert_backends.numpy.tuned_training.kernels.filters import Cells, Packing, pack_step
from ir_convert_backends.numpy.tuned_training.kernels.spreading import place_step
from ir_convert_backends.numpy.tuned_training.plan import TrainingPlan, shape_of, spaced_map

_PACKED_AT_ONCE = 5 << 19  # floats, so that they are still in the shared cache when they are used


class _Phase(NamedTuple):
    """Along one axis, the inputs that lie a stride apart. They all meet the same taps, so their
    deltas are a convolution at stride 1."""

    start: int
    length: int
    taps: list[int]
    padding: int
    dilation: int


def _phases(size: int, taps: int, stride: int, padding: int, dilation: int) -> Iterator[_Phase]:
    """Those that meet any tap."""
    for start in range(min(stride, size)):
        reach = {tap: tap * dilation - padding - start for tap in reversed(range(taps))}
        if met := [tap for tap, offset in reach.items() if offset % stride == 0]:
            length, gap = ceil_div(size - start, stride), dilation // gcd(stride, dilation)
            yield _Phase(start, length, met, reach[met[0]] // stride, gap)


@dataclass(frozen=True)
class Convolution:
    """Its methods add steps to the plan. If it `needs_padding`, each x must have it already."""

    plan: TrainingPlan
    weight: Array
    """As (output, input, cell)."""
    cells: Cells
    """The cell of the weights that each place in the window takes."""
    window: Window
    groups: int
    """1 if it is depthwise."""
    is_depthwise: bool
    patch: int
    """The size of Winograd's patches, or 0."""
    swapped: bool = False
    """Whether it leads from the outputs to the inputs."""

    @property
    def needs_padding(self) -> bool:
        return not (self.patch or self.is_depthwise)

    def result(self, x: Map, y: Map, finish: Finish) -> None:
        if self.is_depthwise:
            self._by_channel(x, y, finish)
        elif self.groups == 1 and dense.suits(self.weight, x, y):
            self._unpacked(x, y, finish)
        else:
            multiply = self._by_winograd if self.patch else self._directly
            for group, (weight, inputs, outputs) in enumerate(self._groups(self.weight, x, y)):
                multiply(weight, inputs, outputs, finish.from_channel(group * outputs.channels))

    def weight_deltas(self, x: Map, delta: Map, sums: Array) -> None:
        add, window, size, threads = self.plan.add, self.window, self.patch, self.plan.threads
        if self.is_depthwise:
            x = self._padded(x, self._overhang(x, delta))
        for own, inputs, outputs in self._groups(sums, x, delta):
            if size:
                add(*weight_deltas.winograd_steps(inputs, outputs, window, size, own, threads))
            elif not self.is_depthwise and dense.suits(own, inputs, outputs):
                add(dense.weight_delta_step(inputs, outputs, own))
            else:
                add(*weight_deltas.direct_steps(inputs, outputs, window, own, threads))

    def input_delta(self, name: str, delta: Map) -> None:
        """Add to the delta of the tensor of that name."""
        plan, w, shape = self.plan, self.window, self.plan.graph.shapes[name]
        whole, strides = spaced_map(shape), (w.stride_y, w.stride_x)
        down = _phases(whole.height, w.height, w.stride_y, w.top, w.dilation_y)
        across = _phases(whole.width, w.width, w.stride_x, w.left, w.dilation_x)
        phases = list(product(down, across))
        ways_back = [self._way_back(*phase) for phase in phases]
        parts = [spaced_map((*shape[:2], rows.length, columns.length)) for rows, columns in phases]
        sources = self._sources(delta, ways_back, parts)
        if strides == (1, 1):
            finish = Finish()
            if earlier := plan.deltas.get(name):
                finish = Finish(shortcut=ADD_FIRST, addend=earlier.data, pitch=earlier.pitch)
            ways_back[0].result(sources[0], whole, finish)
            plan.deltas[name] = whole
            return
        adds = name in plan.deltas or len(phases) < w.stride_y * w.stride_x
        whole = plan.delta_so_far(name) if adds else plan.deltas.setdefault(name, whole)
        for (rows, columns), back, x, y in zip(phases, ways_back, sources, parts, strict=True):
            back.result(x, y, Finish())
            first = rows.start, columns.start
            plan.add(place_step(y, whole, adds=adds, first=first, steps=strides))

    def _way_back(self, down: _Phase, across: _Phase) -> Convolution:
        cells = self.cells[np.ix_(down.taps, across.taps)]
        pads, dilations = (down.padding, across.padding), (down.dilation, across.dilation)
        window = Window(len(down.taps), len(across.taps), 1, 1, *pads, *dilations)
        return replace(self, cells=cells, window=window, swapped=True)

    def _sources(self, delta: Map, ways_back: list[Convolution], parts: list[Map]) -> list[Map]:
        """What each phase reads: one padded copy serves all, from different corners."""
        if not (self.needs_padding and parts):
            return [delta] * len(parts)
        overhangs = (back._overhang(delta, y) for back, y in zip(ways_back, parts, strict=True))
        top, left, *_ = pads = list(map(max, zip(*overhangs, strict=True)))
        x = self._padded(delta, pads)
        corners = ((top - b.window.top) * x.width + left - b.window.left for b in ways_back)
        return [x._replace(data=x.data + corner * x.pitch) for corner in corners]

    def _overhang(self, x: Map, y: Map) -> list[int]:
        """The padding with which x gives all of y."""
        w = self.window
        height, width = dilated((w.height, w.width), (w.dilation_y, w.dilation_x))
        bottom = (y.height - 1) * w.stride_y + height - w.top - x.height
        right = (y.width - 1) * w.stride_x + width - w.left - x.width
        return [max(cells, 0) for cells in (w.top, w.left, bottom, right)]

    def _padded(self, x: Map, pads: Sequence[int]) -> Map:
        if not any(pads):
            return x
        (images, channels, height, width), (top, left, bottom, right) = shape_of(x), pads
        y = new_map((images, channels, top + height + bottom, left + width + right))
        self.plan.add(pad_step(x, y, top, left))
        return y

    def _groups(self, weight: Array, x: Map, y: Map) -> Iterator[tuple[Array, Map, Map]]:
        inputs, outputs = x.channels // self.groups, y.channels // self.groups
        for group, own in enumerate(np.split(weight, self.groups)):
            yield own, x.part(group * inputs, inputs), y.part(group * outputs, outputs)

    def _by_channel(self, x: Map, y: Map, finish: Finish) -> None:
        how = Packing.of(self.weight, self.cells, 0, swapped=False)
        packing, panels = pack_step(how, self.cells.size, LANES)
        self.plan.add(packing, depthwise_step(x, y, panels.data, self.window, finish))

    def _unpacked(self, x: Map, y: Map, finish: Finish) -> None:
        if self.swapped:
            self.plan.add(dense.input_delta_step(x, self.weight, y, self.plan.threads))
        else:
            self.plan.add(*dense.forward_steps(x, self.weight, y))
        self.plan.add(scale_step(y, y, Gains(), finish))

    def _directly(self, weight: Array, x: Map, y: Map, finish: Finish) -> None:
        threads, rounds = self.plan.threads, ceil_div(weight.size, _PACKED_AT_ONCE)
        each = round_up(ceil_div(y.channels, rounds), WIDEST * LANES * threads)
        for first in range(0, y.channels, each):
            span = slice(first, first + each)
            block = weight[:, span] if self.swapped else weight[span]
            how = Packing.of(block, self.cells, 0, swapped=self.swapped)
            shares = threads if is_weight_bound(how.breadth, self.cells.size, x.pixels) else 1
            width = panel_width(how.breadth, y.pixels, shares)
            packing, panels = pack_step(how, self.cells.size, width)
            part, rest = y.part(first, how.breadth), finish.from_channel(first)
            self.plan.add(packing, direct_step(x, part, panels, self.window, rest, threads))

    def _by_winograd(self, weight: Array, x: Map, y: Map, finish: Finish) -> None:
        add, window, size, threads = self.plan.add, self.window, self.patch, self.plan.threads
        how = Packing.of(weight, self.cells, size, swapped=self.swapped)
        tiles = winograd.tiling(y.images, y.height, y.width, window, size)
        if deep_winograd.suits(tiles, x.channels, y.channels):
            add(*deep_winograd.steps(x, y, how, tiles, finish, threads))
            return
        shares = threads if winograd.divides_panels(tiles, x.channels, y.channels, threads) else 1
        rows = min(tiles.total, winograd.block_tiles(tiles, x.channels, y.channels))
        packing, panels = pack_step(how, size**2, panel_width(y.channels, rows, shares))
        add(packing, *winograd.winograd_steps(x, y, panels, window, size, finish, threads))
