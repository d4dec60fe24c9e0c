"""The rule for a layer that starts with a convolution or a dense product."""

from math import gcd

import numpy as np

from ir_convert.graph import Array, Call, Node
from ir_convert_backends.numpy.tuned.algorithms import (
    MOST_MERGED,
    fastest_patch,
    groups_to_merge,
    merged_groups,
)
from ir_convert_backends.numpy.tuned.convolution import can_convolve, is_depthwise
from ir_convert_backends.numpy.tuned.fusion import Layer
from ir_convert_backends.numpy.tuned.kernels.finish import CLAMP, LEAKY, LINEAR, Activation, Finish
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, per_channel
from ir_convert_backends.numpy.tuned_training.convolution import Convolution
from ir_convert_backends.numpy.tuned_training.plan import Backward, TrainingPlan, spaced_map
from ir_convert_backends.numpy.tuned_training.tail import Tail, norm_of

_PATCH_SIZES = {3: (4, 6), 5: (6,)}
_PACKING_CYCLES = 6  # for each vector of weights that is laid out


def is_supported(call: Call) -> bool:
    if call.op == "Dense":
        return len(call.shape) == 2 and call.has_stored_weights
    if is_depthwise(call):
        return can_convolve(call)
    return len(call.shape) == 4 and call.has_stored_weights and _to_merge(call) <= MOST_MERGED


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
    name, depthwise = node.inputs[1], is_depthwise(node)
    weight, window, groups = plan.values[name], Window(1, 1), 1
    if node.op == "Conv":
        window, groups = Window.of(node), 1 if depthwise else node.attrs["groups"]
    cells = np.arange(window.height * window.width).reshape(window.height, window.width)
    weight = weight.reshape(*weight.shape[:2], cells.size)
    sums = plan.sums[name].reshape(weight.shape) if name in plan.sums else None
    if groups > 1 and (count := _to_merge(node)) > 1:
        weight, sums = _merged(plan, weight, sums, groups, count)
        groups //= count
    patch = 0
    if not depthwise and window.height in _PATCH_SIZES:
        result = node.shape[0], len(weight) // groups, *node.shape[2:]
        patch = fastest_patch(_PATCH_SIZES[window.height], window, weight.shape[1], result, _cycles)
    return Convolution(plan, weight, cells, window, groups, depthwise, patch), sums


def _cycles(arithmetic: float, weight_vectors: int) -> float:
    """Here the weights are laid out anew at every step."""
    return arithmetic + weight_vectors * _PACKING_CYCLES


def _whole_vectors(plan: TrainingPlan, name: str) -> Array:
    """A copy of a weight that follows it, and that may be read past its end."""
    weight = plan.values[name]
    copy = per_channel(0, len(weight))
    plan.before.append(lambda: np.copyto(copy[: len(weight)], weight))
    return copy


def _to_merge(call: Call) -> int:
    """The way back writes inputs, so those must fill whole vectors too."""
    return groups_to_merge(gcd(call.shape[1], call.input_shape[1]), call.attrs["groups"])


def _merged(
    plan: TrainingPlan, weight: Array, sums: Array | None, groups: int, count: int
) -> tuple[Array, Array | None]:
    """Stand-ins for weights and sums in fewer, wider groups, which follow the real ones."""
    wide, blocks = merged_groups(weight, groups, count)
    plan.before.append(lambda: np.copyto(blocks, weight.reshape(blocks.shape)))
    if sums is None:
        return wide, None
    wide_sums, block_sums = merged_groups(sums, groups, count)
    total = sums.reshape(blocks.shape)
    plan.before.append(lambda: wide_sums.fill(0))
    plan.after.append(lambda: np.add(total, block_sums, out=total))
    return wide, wide_sums
