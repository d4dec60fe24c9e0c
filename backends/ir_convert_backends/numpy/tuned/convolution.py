"""Choose each convolution's algorithm, by an estimate of the cycles that each would take."""

import numpy as np

from ir_convert.graph import Array, Call
from ir_convert_backends.numpy.tuned.fusion import Layer
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.depthwise import depthwise_step, pack_filters
from ir_convert_backends.numpy.tuned.kernels.direct import direct_step, is_weight_bound
from ir_convert_backends.numpy.tuned.kernels.maps import Window, ceil_div
from ir_convert_backends.numpy.tuned.kernels.panels import pack, panel_width
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Program
from ir_convert_backends.numpy.tuned.plan import Plan

_PATCH_SIZES = {3: (4, 6), 5: (6,)}
"""For each filter size, the Winograd patches whose rounding errors stay near float32's own."""
_WEIGHTS_PER_CYCLE = 1.5  # what one core draws from main memory
_TRANSFORM_CYCLES = 4  # for each vector of each position, on the way in or out
_WIDEST_DEPTHWISE = 32
_MOST_PADDING = 32  # how many times larger merging groups may make the weights


def is_depthwise(call: Call) -> bool:
    return call.op == "Conv" and 1 < call.attrs["groups"] == call.shape[1] == call.input_shape[1]


def is_supported(call: Call) -> bool:
    if len(call.shape) != 4 or not call.has_stored_weights:
        return False
    if is_depthwise(call):
        return (call.input_shapes[1] or ())[3] <= _WIDEST_DEPTHWISE
    return _groups_to_merge(call.shape[1], call.attrs["groups"]) <= _MOST_PADDING


def convolve(plan: Plan, layer: Layer) -> None:
    node = layer.head
    weight, attrs = plan.graph.parameters[node.inputs[1]].data, node.attrs
    window = Window(*weight.shape[2:], *attrs["strides"], *attrs["pads"][:2], *attrs["dilations"])
    finish, pooled = plan.finish(layer, plan.stored(node, 2)), layer.pooled
    if is_depthwise(node):
        x, y = plan.source(node.inputs[0]), plan.target(layer.last.output)
        plan.add(depthwise_step(x, y, pack_filters(weight), window, finish))
    elif size := patch_size(node, window):
        x, y = plan.source(node.inputs[0]), plan.target(layer.last.output)
        tiles = winograd.tiling(y.images, *node.shape[2:], window, size)
        shares = (
            plan.threads
            if winograd.divides_panels(tiles, x.channels, y.channels, plan.threads)
            else 1
        )
        width = panel_width(y.channels, min(tiles.total, 48), shares)
        transform, panels = winograd.transform_step(pack(weight, width), window.height, size)
        Program([transform], plan.threads).run({})
        plan.add(*winograd.winograd_steps(x, y, panels, window, size, finish, plan.threads, pooled))
    else:
        weight, groups = _merge_groups(weight, attrs["groups"])
        _multiply(plan, layer, weight, groups, window, attrs["pads"], finish)


def connect(plan: Plan, layer: Layer) -> None:
    """A dense layer is a convolution of one pixel."""
    weight = plan.graph.parameters[layer.head.inputs[1]].data
    finish = plan.finish(layer, plan.stored(layer.head, 2))
    _multiply(plan, layer, weight, 1, Window(1, 1), (0, 0, 0, 0), finish)


def _multiply(plan, layer, weight, groups, window, pads, finish) -> None:
    x, y = plan.padded(layer.head.inputs[0], pads), plan.target(layer.last.output)
    outputs = y.channels // groups
    shared = groups == 1 and is_weight_bound(outputs, window.height * window.width, x.pixels)
    width = panel_width(outputs, y.pixels, plan.threads if shared else 1, layer.pooled)
    panels = pack(weight, width, groups)
    plan.add(direct_step(x, y, panels, window, finish, plan.threads, layer.pooled))


def patch_size(call: Call, window: Window) -> int:
    """The size of Winograd patch that should be fastest, or 0 for the direct product."""
    steps = *call.attrs["strides"], *call.attrs["dilations"], call.attrs["groups"]
    if window.height != window.width or max(steps) > 1:
        return 0
    images, outputs, height, width = call.shape
    inputs, vectors = call.input_shape[1], ceil_div(outputs, LANES)

    def cycles(size: int) -> float:
        if size:
            tiles = winograd.tiling(images, height, width, window, size).total
            positions, transforms = size**2, (ceil_div(inputs, LANES) + vectors) * _TRANSFORM_CYCLES
        else:
            tiles, positions, transforms = images * height * width, window.height**2, 0
        arithmetic = tiles * positions * (inputs * vectors / 2 + transforms)
        waiting = positions * inputs * outputs / _WEIGHTS_PER_CYCLE
        return max(arithmetic, waiting) + min(arithmetic, waiting) / 4

    return min((0, *_PATCH_SIZES.get(window.height, ())), key=cycles)


def _groups_to_merge(outputs: int, groups: int) -> int:
    """The fewest groups whose outputs fill whole vectors, or else all."""
    fitting = (n for n in range(1, LANES + 1) if groups % n == 0 == outputs // groups * n % LANES)
    return next(fitting, groups)


def _merge_groups(weight: Array, groups: int) -> tuple[Array, int]:
    """The same convolution in fewer, wider groups, with zero weights between the old ones."""
    count = _groups_to_merge(len(weight), groups)
    if count == 1:
        return weight, groups
    parts = weight.reshape(groups // count, count, len(weight) // groups, *weight.shape[1:])
    merged = np.zeros((*parts.shape[:3], count, *weight.shape[1:]), np.float32)
    for index in range(count):
        merged[:, index, :, index] = parts[:, index]
    return merged.reshape(len(weight), -1, *weight.shape[2:]), groups // count
