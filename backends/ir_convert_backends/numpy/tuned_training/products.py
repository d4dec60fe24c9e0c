"""Convolutions and dense layers, three times over: the result, the input's delta, the weights'."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import gcd

import numpy as np

from ir_convert.graph import Array, Call
from ir_convert.windows import dilated
from ir_convert_backends.numpy.tuned import convolution
from ir_convert_backends.numpy.tuned.fusion import Layer
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.depthwise import depthwise_step
from ir_convert_backends.numpy.tuned.kernels.direct import direct_step, is_weight_bound
from ir_convert_backends.numpy.tuned.kernels.finish import ADD_FIRST, CLAMP, LEAKY, LINEAR, Finish
from ir_convert_backends.numpy.tuned.kernels.layout import pad_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, new_map, per_channel
from ir_convert_backends.numpy.tuned.kernels.panels import panel_width
from ir_convert_backends.numpy.tuned.kernels.pointwise import Gains, scale_step
from ir_convert_backends.numpy.tuned.native.memory import round_up
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned_training.kernels import deep_winograd, dense
from ir_convert_backends.numpy.tuned_training.kernels.filters import Cells, Packing, pack_step
from ir_convert_backends.numpy.tuned_training.kernels.spreading import place_step
from ir_convert_backends.numpy.tuned_training.kernels.weight_deltas import (
    direct_delta_steps,
    winograd_delta_steps,
)
from ir_convert_backends.numpy.tuned_training.plan import (
    Backward,
    TrainingPlan,
    shape_of,
    spaced_map,
)
from ir_convert_backends.numpy.tuned_training.tail import Tail, norm_of

_PATCH_SIZES = {3: (4, 6), 5: (6,)}
_TRANSFORM_CYCLES = 4  # for each vector of each position of a tile, on the way in or out
_PACKING_CYCLES = 6  # for each vector of weights that is laid out
_PACKED_AT_ONCE = 5 << 19  # floats, so that they are still in the shared cache when they are used
_MOST_MERGED = 32  # how many times larger merging groups may make the weights


def is_supported(call: Call) -> bool:
    if call.op == "Dense":
        return len(call.shape) == 2 and call.has_stored_weights
    if convolution.is_depthwise(call):
        return convolution.can_convolve(call)
    return len(call.shape) == 4 and call.has_stored_weights and _to_merge(call) <= _MOST_MERGED


@dataclass(frozen=True)
class Convolution:
    """One convolution with some cells of the weights, which are (output, input, cell)."""

    weight: Array
    cells: Cells
    window: Window
    groups: int
    is_depthwise: bool
    patch: int
    """The size of Winograd's patches, or 0."""
    swapped: bool = False
    """Whether it leads from the outputs to the inputs."""

    @property
    def needs_padding(self) -> bool:
        return not (self.patch or self.is_depthwise)

    def parts(self, weight: Array, x: Map, y: Map) -> Iterator[tuple[Array, Map, Map, int]]:
        """Each group's weights, inputs, outputs, and first output."""
        inputs, outputs = x.channels // self.groups, y.channels // self.groups
        for group, block in enumerate(np.split(weight, self.groups)):
            first = group * outputs
            yield block, x.part(group * inputs, inputs), y.part(first, outputs), first

    def add_to(self, plan: TrainingPlan, x: Map, y: Map, finish: Finish) -> None:
        if self.is_depthwise:
            how = Packing.of(self.weight, self.cells, 0, swapped=False)
            packing, panels = pack_step(how, self.cells.size, LANES)
            return plan.add(packing, depthwise_step(x, y, panels.data, self.window, finish))
        if self.groups == 1 and dense.suits(self.weight, x, y):
            if self.swapped:
                plan.add(dense.input_delta_step(x, self.weight, y, plan.threads))
            else:
                plan.add(*dense.forward_steps(x, self.weight, y))
            return plan.add(scale_step(y, y, Gains(), finish))
        for weight, inputs, outputs, first in self.parts(self.weight, x, y):
            each = outputs.channels
            if not self.patch:
                rounds = ceil_div(weight.size, _PACKED_AT_ONCE)
                each = round_up(ceil_div(each, rounds), 4 * LANES * plan.threads)
            for at in range(0, outputs.channels, each):
                block = weight[:, at : at + each] if self.swapped else weight[at : at + each]
                how = Packing.of(block, self.cells, self.patch, swapped=self.swapped)
                part, rest = outputs.part(at, how.breadth), finish.from_channel(first + at)
                steps = self._by_winograd if self.patch else self._directly
                plan.add(*steps(how, inputs, part, rest, plan.threads))

    def _directly(self, how: Packing, x: Map, y: Map, finish: Finish, threads: int) -> list[Step]:
        shares = threads if is_weight_bound(y.channels, self.cells.size, x.pixels) else 1
        packing, panels = pack_step(how, self.cells.size, panel_width(y.channels, y.pixels, shares))
        return [packing, direct_step(x, y, panels, self.window, finish, threads)]

    def _by_winograd(
        self, how: Packing, x: Map, y: Map, finish: Finish, threads: int
    ) -> list[Step]:
        window, size = self.window, self.patch
        tiles = winograd.tiling(y.images, y.height, y.width, window, size)
        if deep_winograd.suits(tiles, x.channels, y.channels):
            return deep_winograd.deep_winograd_steps(x, y, how, tiles, finish, threads)
        shares = threads if winograd.divides_panels(tiles, x.channels, y.channels, threads) else 1
        rows = min(tiles.total, winograd.block_tiles(tiles, x.channels, y.channels))
        packing, panels = pack_step(how, size**2, panel_width(y.channels, rows, shares))
        return [packing, *winograd.winograd_steps(x, y, panels, window, size, finish, threads)]

    def phases(self, x: Map) -> Iterator[tuple[tuple[int, int], "Convolution", Map]]:
        """The way back. Pixels of x a stride apart meet the same cells, so each such phase is a
        convolution at stride 1. Gives its first pixel, that convolution, and a map for its result.
        """
        w = self.window
        down = _phases(x.height, w.height, w.stride_y, w.top, w.dilation_y)
        across = _phases(x.width, w.width, w.stride_x, w.left, w.dilation_x)
        for (i, height, rows, top, gap_y), (j, width, columns, left, gap_x) in product(
            down, across
        ):
            window = Window(len(rows), len(columns), 1, 1, top, left, gap_y, gap_x)
            back = replace(
                self, cells=self.cells[np.ix_(rows, columns)], window=window, swapped=True
            )
            yield (i, j), back, spaced_map((x.images, x.channels, height, width))


def _phases(
    size: int, taps: int, stride: int, before: int, dilation: int
) -> Iterator[tuple[int, int, list[int], int, int]]:
    """Along one axis, each phase that any tap meets: start, length, taps, padding and dilation."""
    for start in range(min(stride, size)):
        reach = {tap: tap * dilation - before - start for tap in reversed(range(taps))}
        if met := [tap for tap, offset in reach.items() if offset % stride == 0]:
            length, gap = ceil_div(size - start, stride), dilation // gcd(stride, dilation)
            yield start, length, met, reach[met[0]] // stride, gap


def multiply(plan: TrainingPlan, layer: Layer) -> Backward:
    """The rule for a layer that starts with a convolution or a dense product."""
    node = layer.head
    source, weight_name, bias_name = (*node.inputs, "")[:3]
    forward, sums = _convolution(plan, layer)
    pads = node.attrs.get("pads", (0, 0, 0, 0))
    x = plan.padded(source, pads) if forward.needs_padding else plan.source(source)
    bias = _whole_vectors(plan, bias_name) if bias_name else None
    finish = plan.finish(layer)._replace(bias=bias)
    is_one_step = not (layer.pooled or layer.addend) and _shows_slope(finish)
    y = plan.target(layer.last.output) if is_one_step else spaced_map(node.shape)
    forward.add_to(plan, x, y, finish if is_one_step else Finish(bias))
    tail = Tail(plan, layer, y, norm_of(plan, y, "", "", "", bias_name), normalizes=False)
    if not is_one_step:
        tail.forward()

    def backward(delta: Map) -> None:
        delta = tail.backward(delta, learns=bias_name in plan.sums, may_overwrite=not is_one_step)
        if weight_name in plan.sums:
            padded = _padded(plan, x, pads) if forward.is_depthwise else x
            _add_weight_deltas(plan, forward, padded, delta, sums)
        if source in plan.wanted:
            _add_input_delta(plan, forward, source, delta)

    return backward


def _shows_slope(finish: Finish) -> bool:
    """Whether the activation has the same slope at its result as at its input."""
    how = finish.activation
    return how.kind in (LINEAR, CLAMP) or (how.kind == LEAKY and how.slopes.min() >= 0)


def _convolution(plan: TrainingPlan, layer: Layer) -> tuple[Convolution, Array]:
    """The way forward, and the array to add its weights' deltas to."""
    node, name = layer.head, layer.head.inputs[1]
    attrs, weight = node.attrs, plan.values[name]
    window, groups, is_depthwise = Window(1, 1), 1, convolution.is_depthwise(node)
    if node.op == "Conv":
        window = Window(
            *weight.shape[2:], *attrs["strides"], *attrs["pads"][:2], *attrs["dilations"]
        )
        groups = 1 if is_depthwise else attrs["groups"]
    cells = np.arange(window.height * window.width).reshape(window[:2])
    weight, sums = (a.reshape(*a.shape[:2], -1) for a in (weight, plan.sums.get(name, weight)))
    if groups > 1 and (count := _to_merge(node)) > 1:
        weight, sums = _merged(plan, weight, sums if name in plan.sums else None, groups, count)
        groups //= count
    patch = 0 if is_depthwise else _patch_size(node, window, weight.shape[1], len(weight) // groups)
    return Convolution(weight, cells, window, groups, is_depthwise, patch), sums


def _patch_size(call: Call, window: Window, inputs: int, outputs: int) -> int:
    """The size of Winograd patch that should be fastest, or 0 for the direct product."""
    steps = window.stride_y, window.stride_x, window.dilation_y, window.dilation_x
    if window.height != window.width or window.height not in _PATCH_SIZES or max(steps) > 1:
        return 0
    images, _, height, width = call.shape
    vectors = ceil_div(outputs, LANES)

    def cycles(size: int) -> float:
        tiles, positions, transforms = images * height * width, window.height**2, 0
        if size:
            tiles = winograd.tiling(images, height, width, window, size).total
            positions, transforms = size**2, (ceil_div(inputs, LANES) + vectors) * _TRANSFORM_CYCLES
        return positions * (inputs * vectors * (tiles / 2 + _PACKING_CYCLES) + tiles * transforms)

    return min((0, *_PATCH_SIZES[window.height]), key=cycles)


def _add_weight_deltas(
    plan: TrainingPlan, forward: Convolution, x: Map, delta: Map, sums: Array
) -> None:
    window, threads = forward.window, plan.threads
    for block, inputs, outputs, _ in forward.parts(sums, x, delta):
        if forward.patch:
            plan.add(*winograd_delta_steps(inputs, outputs, window, forward.patch, block, threads))
        elif not forward.is_depthwise and dense.suits(block, inputs, outputs):
            plan.add(dense.weight_delta_step(inputs, outputs, block))
        else:
            plan.add(*direct_delta_steps(inputs, outputs, window, block, threads))


def _add_input_delta(plan: TrainingPlan, forward: Convolution, name: str, delta: Map) -> None:
    x, strides = spaced_map(plan.graph.shapes[name]), forward.window[2:4]
    phases = list(forward.phases(x))
    if forward.needs_padding and phases:
        pads = np.max([_overhang(back.window, delta, y) for _, back, y in phases], axis=0).tolist()
        delta = _padded(plan, delta, pads)
    adds = name in plan.deltas or len(phases) < strides[0] * strides[1]
    for first, back, y in phases:
        source, finish = delta, Finish()
        if forward.needs_padding:
            corner = (pads[0] - back.window.top) * delta.width + pads[1] - back.window.left
            source = delta._replace(data=delta.data + corner * delta.pitch)
        if strides == (1, 1):
            if earlier := plan.deltas.get(name):
                finish = Finish(shortcut=ADD_FIRST, addend=earlier.data, pitch=earlier.pitch)
            back.add_to(plan, source, y, finish)
            plan.deltas[name] = y
        else:
            back.add_to(plan, source, y, finish)
            whole = plan.delta_so_far(name) if adds else plan.deltas.setdefault(name, x)
            plan.add(place_step(y, whole, adds=adds, first=first, steps=strides))


def _overhang(window: Window, x: Map, y: Map) -> list[int]:
    """The padding with which x gives all of y, at stride 1."""
    height, width = dilated(window[:2], window[6:])
    bottom = y.height + height - 1 - window.top - x.height
    right = y.width + width - 1 - window.left - x.width
    return [max(cells, 0) for cells in (window.top, window.left, bottom, right)]


def _padded(plan: TrainingPlan, x: Map, pads: Sequence[int]) -> Map:
    if not any(pads):
        return x
    (images, channels, height, width), (top, left, bottom, right) = shape_of(x), pads
    y = new_map((images, channels, top + height + bottom, left + width + right))
    plan.add(pad_step(x, y, top, left))
    return y


def _whole_vectors(plan: TrainingPlan, name: str) -> Array:
    """A copy of a weight that follows it, and that may be read past its end."""
    weight = plan.values[name]
    copy = per_channel(0, len(weight))
    plan.before.append(lambda: np.copyto(copy[: len(weight)], weight))
    return copy


def _to_merge(call: Call) -> int:
    """The fewest groups whose inputs and outputs both fill whole vectors, or else all."""
    groups: int = call.attrs["groups"]
    channels = gcd(call.shape[1], call.input_shape[1]) // groups
    count = LANES // gcd(LANES, channels)
    return groups if groups % count else count


def _merged(
    plan: TrainingPlan, weight: Array, sums: Array | None, groups: int, count: int
) -> tuple[Array, Array]:
    """Stand-ins for weights and sums in fewer, wider groups, with zeros between the old ones."""
    outputs, inputs, cells = weight.shape
    shape = groups // count, count, outputs // groups, count, inputs, cells
    wide, wide_sums = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    own, own_sums = (np.einsum("gaoaic->gaoic", array) for array in (wide, wide_sums))  # views
    plan.before.append(lambda: np.copyto(own, weight.reshape(own.shape)))
    if sums is not None:
        total = sums.reshape(own.shape)
        plan.before.append(lambda: wide_sums.fill(0))
        plan.after.append(lambda: np.add(total, own_sums, out=total))
    return wide.reshape(outputs, -1, cells), wide_sums.reshape(outputs, -1, cells)
