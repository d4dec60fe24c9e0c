"""The rules for convolutions and dense layers at inference."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ir_convert.graph import Array, Call
from ir_convert.shapes import Shape
from ir_convert.windows import Ints
from ir_convert_backends.numpy.tuned.algorithms import (
    MOST_MERGED,
    fastest_patch,
    groups_to_merge,
    merged_groups,
)
from ir_convert_backends.numpy.tuned.fusion import Layer
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.depthwise import depthwise_step, pack_filters
from ir_convert_backends.numpy.tuned.kernels.direct import direct_step, is_weight_bound
from ir_convert_backends.numpy.tuned.kernels.finish import Finish
from ir_convert_backends.numpy.tuned.kernels.layout import interleave_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, new_map, per_channel
from ir_convert_backends.numpy.tuned.kernels.panels import Panels, pack, panel_width
from ir_convert_backends.numpy.tuned.kernels.sparse import by_input, sparse_steps
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Program
from ir_convert_backends.numpy.tuned.plan import Plan

_PATCH_SIZES = {3: (4, 5, 6), 5: (6,)}
"""For each filter size, the Winograd patches whose rounding errors stay near float32's own."""
_WEIGHTS_PER_CYCLE = 1.5  # what one core draws from main memory
_UNCACHED = 1 << 22  # weights that will have to come from main memory on every run
_LARGEST_DEPTHWISE = 81  # cells, each of which is unrolled
_MOST_SEPARATE = 4  # groups, each of which takes its own Winograd steps


@dataclass(frozen=True)
class _Convolution:
    source: str
    weight: Array
    groups: int
    window: Window
    pads: Ints
    y: Map
    finish: Finish
    pooled: bool = False


def is_depthwise(call: Call) -> bool:
    return call.op == "Conv" and 1 < call.attrs["groups"] == call.shape[1] == call.input_shape[1]


def can_convolve(call: Call) -> bool:
    if len(call.shape) != 4 or not call.has_stored_weights:
        return False
    if is_depthwise(call):
        return prod((call.input_shapes[1] or ())[2:]) <= _LARGEST_DEPTHWISE
    return groups_to_merge(call.shape[1], call.attrs["groups"]) <= MOST_MERGED


def convolve(plan: Plan, layer: Layer) -> None:
    node, attrs, weight = layer.head, layer.head.attrs, plan.weight(layer.head)
    window = Window.of(node)
    y, finish = plan.target(layer.last.output), plan.finish(layer, plan.bias(node))
    source, groups = node.inputs[0], attrs["groups"]
    job = _Convolution(source, weight, groups, window, attrs["pads"], y, finish, layer.pooled)
    if is_depthwise(node):
        plan.add(depthwise_step(plan.source(source), y, pack_filters(weight), window, finish))
    elif size := _patch_size(job, node.shape):
        _by_winograd(plan, job, size)
    else:
        _directly(plan, job)


def connect(plan: Plan, layer: Layer) -> None:
    """A dense layer is a convolution of one pixel."""
    source, weight = layer.head.inputs[0], plan.weight(layer.head)
    y, finish = plan.target(layer.last.output), plan.finish(layer, plan.bias(layer.head))
    waits_for_memory = y.images == 1 and weight.size > _UNCACHED
    if waits_for_memory and np.isfinite([weight.min(), weight.max()]).all():
        plan.add(*sparse_steps(plan.source(source), y, plan.packed(by_input, weight), finish))
    else:
        _directly(plan, _Convolution(source, weight, 1, Window(1, 1), (0, 0, 0, 0), y, finish))


def can_deconvolve(call: Call) -> bool:
    if call.attrs["dilations"] != (1, 1) or not call.has_stored_weights:
        return False
    down, across = call.attrs["strides"]
    return groups_to_merge(call.shape[1] * down * across, call.attrs["groups"]) <= MOST_MERGED


def deconvolve(plan: Plan, layer: Layer) -> None:
    """One convolution gives each phase of the stride as channels, which are then interleaved."""
    node, weight, bias = layer.head, plan.weight(layer.head), plan.bias(layer.head)
    (down, across), groups = node.attrs["strides"], node.attrs["groups"]
    inputs, outputs, height, width = weight.shape
    rows, columns = ceil_div(height, down), ceil_div(width, across)
    whole = np.pad(weight, [(0, 0), (0, 0), (0, -height % down), (0, -width % across)])
    split = whole.reshape(groups, -1, outputs, rows, down, columns, across)[..., ::-1, :, ::-1, :]
    filters = split.transpose(0, 4, 6, 2, 1, 3, 5).reshape(-1, inputs // groups, rows, columns)
    if bias is not None:
        bias = per_channel(np.tile(bias.reshape(groups, -1), down * across).ravel(), len(filters))
    images, _, height, width = node.input_shape
    phases = new_map((images, len(filters), height + rows - 1, width + columns - 1))
    window, pads = Window(rows, columns), (rows - 1, columns - 1) * 2
    _directly(
        plan, _Convolution(node.inputs[0], filters, groups, window, pads, phases, Finish(bias))
    )
    placing = Window(height, width, down, across, *node.attrs["pads"][:2])
    plan.add(interleave_step(phases, plan.target(node.output), placing, outputs))


def _directly(plan: Plan, job: _Convolution) -> None:
    x, y, cells = plan.padded(job.source, job.pads), job.y, job.window.height * job.window.width
    weight, groups = _merge_groups(job.weight, job.groups)
    shares = plan.threads if groups == 1 and is_weight_bound(y.channels, cells, x.pixels) else 1
    width = panel_width(y.channels // groups, y.pixels, shares, job.pooled)
    panels = plan.packed(pack, weight, width, groups)
    plan.add(direct_step(x, y, panels, job.window, job.finish, plan.threads, job.pooled))


def _by_winograd(plan: Plan, job: _Convolution, size: int) -> None:
    x, y, threads, grow = plan.source(job.source), job.y, plan.threads, 2 if job.pooled else 1
    tiles = winograd.tiling(y.images, y.height * grow, y.width * grow, job.window, size)
    inputs, outputs = x.channels // job.groups, y.channels // job.groups
    shares = threads if winograd.divides_panels(tiles, inputs, outputs, threads) else 1
    width = panel_width(
        outputs, min(tiles.total, winograd.block_tiles(tiles, inputs, outputs)), shares
    )
    for group in range(job.groups):
        first = group * outputs
        panels = plan.packed(_transformed, job.weight[first : first + outputs], width, size)
        ends = x.part(group * inputs, inputs), y.part(first, outputs)
        finish = job.finish.from_channel(first)
        plan.add(
            *winograd.winograd_steps(*ends, panels, job.window, size, finish, threads, job.pooled)
        )


def _transformed(weight: Array, width: int, size: int) -> Panels:
    step, panels = winograd.transform_step(pack(weight, width), weight.shape[2], size)
    Program([step], 1).run({})
    return panels


def _patch_size(job: _Convolution, shape: Shape) -> int:
    if job.groups > _MOST_SEPARATE or groups_to_merge(shape[1], job.groups) > 1:
        return 0

    def cycles(arithmetic: float, weight_vectors: int) -> float:
        waiting = weight_vectors * LANES / _WEIGHTS_PER_CYCLE
        return max(arithmetic, waiting) + min(arithmetic, waiting) / 4

    sizes = _PATCH_SIZES.get(job.window.height, ())
    fitting = (size for size in sizes if size % 2 == 0 or not job.pooled)  # pooling halves a tile
    result = shape[0], shape[1] // job.groups, *shape[2:]
    return fastest_patch(fitting, job.window, job.weight.shape[1], result, cycles)


def _merge_groups(weight: Array, groups: int) -> tuple[Array, int]:
    """The same convolution in fewer, wider groups, with zero weights between the old ones."""
    count = groups_to_merge(len(weight), groups)
    if count == 1:
        return weight, groups
    wide, blocks = merged_groups(weight, groups, count)
    blocks[...] = weight.reshape(blocks.shape)
    return wide, groups // count
