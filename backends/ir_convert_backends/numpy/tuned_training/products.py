"""The rule for a layer that starts with a convolution or a dense product."""

from math import gcd

import numpy as np

from ir_convert.graph import Array, Call, Node
from ir_convert_backends.numpy.tuned.convolution import can_convolve, is_depthwise
from ir_convert_backends.numpy.tuned.fusion import Layer
from ir_convert_backends.numpy.tuned.kernels import winograd
from ir_convert_backends.numpy.tuned.kernels.finish import CLAMP, LEAKY, LINEAR, Activation, Finish
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, per_channel
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned_training.convolution import Convolution
from ir_convert_backends.numpy.tuned_training.plan import Backward, TrainingPlan, spaced_map
from ir_convert_backends.numpy.tuned_training.tail import Tail, norm_of

_PATCH_SIZES = {3: (4, 6), 5: (6,)}
_TRANSFORM_CYCLES = 4  # for each vector of each position of a tile, on the way in or out
_PACKING_CYCLES = 6  # for each vector of weights that is laid out
_MOST_MERGED = 32  # merging this many groups makes the weights as many times larger


def is_supported(call: Call) -> bool:
    if call.op == "Dense":
        return len(call.shape) == 2 and call.has_stored_weights
    if is_depthwise(call):
        return can_convolve(call)
    return len(call.shape) == 4 and call.has_stored_weights and _to_merge(call) <= _MOST_MERGED


def multiply(plan: TrainingPlan, layer: Layer) -> Backward:
    node = layer.head
    source, _, bias_name = (*node.inputs, "")[:3]
    convolution, sums = _convolution(plan, node)
    pads = node.attrs.get("pads", (0, 0, 0, 0))
    x = plan.padded(source, pads) if convolution.needs_padding else plan.source(source)
    bias = _whole_vectors(plan, bias_name) if bias_name else None
    finish = plan.finish(layer)._replace(bias=bias)
    # If the way back needs nothing but the layer's result, the product finishes it at once.
    is_one_step = not (layer.pooled or layer.addend) and _shows_slope(finish.activation)
    y = plan.target(layer.last.output) if is_one_step else spaced_map(node.shape)
    convolution.result(x, y, finish if is_one_step else Finish(bias))
    tail = Tail(plan, layer, y, norm_of(plan, y, bias=bias_name), normalizes=False)
    if not is_one_step:
        tail.forward()

    def backward(delta: Map) -> None:
        delta = tail.backward(delta, learns=bias_name in plan.sums, may_overwrite=not is_one_step)
        if sums is not None:
            convolution.weight_deltas(x, delta, sums)
        if source in plan.wanted:
            convolution.input_delta(source, delta)

    return backward


def _shows_slope(how: Activation) -> bool:
    """Whether it has the same slope at its result as at its input."""
    return how.kind in (LINEAR, CLAMP) or (how.kind == LEAKY and how.slopes.min() >= 0)


def _convolution(plan: TrainingPlan, node: Node) -> tuple[Convolution, Array | None]:
    """The way forward, and the array to add its weights' deltas to if they are wanted."""
    name, attrs, depthwise = node.inputs[1], node.attrs, is_depthwise(node)
    weight, window, groups = plan.values[name], Window(1, 1), 1
    if node.op == "Conv":
        kernel, pads = weight.shape[2:], attrs["pads"][:2]
        window = Window(*kernel, *attrs["strides"], *pads, *attrs["dilations"])
        groups = 1 if depthwise else attrs["groups"]
    cells = np.arange(window.height * window.width).reshape(window.height, window.width)
    weight = weight.reshape(*weight.shape[:2], cells.size)
    sums = plan.sums[name].reshape(weight.shape) if name in plan.sums else None
    if groups > 1 and (count := _to_merge(node)) > 1:
        weight, sums = _merged(plan, weight, sums, groups, count)
        groups //= count
    patch = 0 if depthwise else _patch_size(node, window, weight.shape[1], len(weight) // groups)
    return Convolution(plan, weight, cells, window, groups, depthwise, patch), sums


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
) -> tuple[Array, Array | None]:
    """Stand-ins for weights and sums in fewer, wider groups, with zeros between the old ones."""
    outputs, inputs, cells = weight.shape
    shape = groups // count, count, outputs // groups, count, inputs, cells

    def widened() -> tuple[Array, Array]:
        """A stand-in, and a view of the blocks on its diagonal."""
        wide = np.zeros(shape, np.float32)
        return wide.reshape(outputs, -1, cells), np.einsum("gaoaic->gaoic", wide)

    wide, own = widened()
    plan.before.append(lambda: np.copyto(own, weight.reshape(own.shape)))
    if sums is None:
        return wide, None
    (wide_sums, own_sums), total = widened(), sums.reshape(own.shape)
    plan.before.append(lambda: wide_sums.fill(0))
    plan.after.append(lambda: np.add(total, own_sums, out=total))
    return wide, wide_sums
