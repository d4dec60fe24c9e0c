"""The table of ops that are tuned in both directions.

A rule adds a layer's steps for the way forward, and returns what will add those for the way back.
The light ops go forward as they do at inference.
"""

from collections.abc import Callable

import numpy as np

from ir_convert.backend import OpTable
from ir_convert.graph import Call, Node
from ir_convert_backends.numpy.tuned import rules as inference
from ir_convert_backends.numpy.tuned.fusion import Layer, is_sum
from ir_convert_backends.numpy.tuned.kernels.finish import Finish
from ir_convert_backends.numpy.tuned.kernels.layout import copy_step, pick_step, reorder_step
from ir_convert_backends.numpy.tuned.kernels.local_response import lrn_delta_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, new_map, per_channel
from ir_convert_backends.numpy.tuned.kernels.pointwise import Gains, scale_step
from ir_convert_backends.numpy.tuned.kernels.pooling import sum_step
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned_training import products, tail
from ir_convert_backends.numpy.tuned_training.kernels.spreading import place_step, unpool_step
from ir_convert_backends.numpy.tuned_training.plan import (
    Backward,
    TrainingPlan,
    shape_of,
    spaced_map,
)

WayBack = Callable[[TrainingPlan, Node, Map], None]

RULES = OpTable[Callable[[TrainingPlan, Layer], Backward]]()
RULES.register(*tail.PRODUCTS, when=products.is_supported)(products.multiply)
RULES.register("BatchNorm", "Scale", when=tail.is_normalization)(tail.tail_alone)
RULES.register(*tail.ACTIVATIONS)(tail.tail_alone)
RULES.add("Add", tail.tail_alone, is_sum)
RULES.add("MaxPool", tail.tail_alone, tail.is_halving)


def has_rule(call: Call) -> bool:
    """Whether there are steps for it. They take maps, or rows."""
    fits = all(len(shape) in (2, 4) and all(shape) for shape in (call.shape, call.input_shape))
    return fits and not call.stored[0] and RULES.supports(call)


def way_back(
    *ops: str, when: Callable[[Call], object] = lambda call: True
) -> Callable[[WayBack], WayBack]:
    """Make a rule of inference's steps and this function."""

    def register(backward: WayBack) -> WayBack:
        def rule(plan: TrainingPlan, layer: Layer) -> Backward:
            inference.RULES.handler(layer.head)(plan, layer)
            return lambda delta: backward(plan, layer.head, delta)

        RULES.register(*ops, when=lambda call: inference.has_rule(call) and when(call))(rule)
        return backward

    return register


def _add_block_sums(plan: TrainingPlan, name: str, x: Map) -> None:
    """Undo the repetition of a tensor's pixels."""
    y = spaced_map(plan.graph.shapes[name])
    block = x.height // y.height, x.width // y.width
    plan.add(sum_step(x, y, Window(*block, *block)))
    plan.give(name, y)


def _give_channels(plan: TrainingPlan, name: str, whole: Map, first: int, channels: int) -> None:
    """Hand on some channels of a delta, as they lie if whole vectors can be written there."""
    part, end = whole.part(first, channels), first + channels
    is_aligned = first % LANES == 0 and (end % LANES == 0 or end == whole.channels)
    if name in plan.wanted and not (is_aligned or name in plan.deltas):
        part, unaligned = spaced_map(shape_of(part)), part
        plan.add(copy_step(unaligned, part))
    plan.give(name, part)


@way_back("Mul", when=lambda call: not any(call.stored))
def _product(plan: TrainingPlan, node: Node, delta: Map) -> None:
    for name, other in node.inputs, node.inputs[::-1]:
        if name in plan.wanted:
            factors, share = plan.source(other), spaced_map(node.shape)
            plan.add(scale_step(delta, share, Gains.of(factors), Finish()))
            if plan.graph.shapes[name] == node.shape:
                plan.give(name, share)
            else:
                _add_block_sums(plan, name, share)


@way_back("MaxPool", "AvgPool")
def _pool(plan: TrainingPlan, node: Node, delta: Map) -> None:
    window, out = Window.of(node), plan.delta_so_far(node.inputs[0])
    if node.op == "MaxPool":
        x, y = plan.source(node.inputs[0]), plan.source(node.output)
        plan.add(unpool_step(x, y, delta, window, out, plan.threads))
    else:
        shares = inference.averaging_shares(node)
        plan.add(unpool_step(out, delta, delta, window, out, plan.threads, shares))


@way_back("GlobalPool", when=lambda call: call.attrs["kind"] == "mean")
def _global_mean(plan: TrainingPlan, node: Node, delta: Map) -> None:
    out = spaced_map(node.input_shape)
    gains = Gains(per_channel(1 / (out.height * out.width), out.channels))
    plan.add(scale_step(delta, delta, gains, Finish()), copy_step(delta, out))
    plan.give(node.inputs[0], out)


@way_back("LRN")
def _lrn(plan: TrainingPlan, node: Node, delta: Map) -> None:
    plan.add(lrn_delta_step(node, plan.source(node.inputs[0]), delta))
    plan.give(node.inputs[0], delta)


@way_back("Upsample")
def _upsample(plan: TrainingPlan, node: Node, delta: Map) -> None:
    _add_block_sums(plan, node.inputs[0], delta)


@way_back("Concat", when=lambda call: call.axis == 1)
def _concat(plan: TrainingPlan, node: Node, delta: Map) -> None:
    for name, first, part in inference.parts_of(node, delta):
        _give_channels(plan, name, delta, first, part.channels)


@way_back("Pad", when=lambda call: call.shape[2:] == call.input_shape[2:])
def _pad_channels(plan: TrainingPlan, node: Node, delta: Map) -> None:
    _give_channels(plan, node.inputs[0], delta, node.attrs["pads"][1], node.input_shape[1])


def _is_plain_slice(call: Call) -> bool:
    step: int = call.attrs["step"]
    return step == 1 or (step > 1 and call.axis > 1)


@way_back("Slice", when=_is_plain_slice)
def _slice(plan: TrainingPlan, node: Node, delta: Map) -> None:
    attrs, out = node.attrs, plan.delta_so_far(node.inputs[0])
    axis, first, steps = node.axis, [0] * 4, [1] * 4
    first[axis] = range(node.input_shape[axis])[attrs["start"] : attrs["stop"]].start
    steps[axis], part = attrs["step"], out.part(first[1], delta.channels)
    plan.add(place_step(delta, part, adds=True, first=tuple(first[2:]), steps=tuple(steps[2:])))


@way_back("ChannelShuffle")
def _shuffle(plan: TrainingPlan, node: Node, delta: Map) -> None:
    out = spaced_map(node.input_shape)
    sources = np.arange(out.channels).reshape(-1, node.attrs["groups"]).T.ravel()
    plan.add(pick_step(delta, out, sources))
    plan.give(node.inputs[0], out)


@way_back("Identity", "Reshape", "ReshapeLike")
def _reshape(plan: TrainingPlan, node: Node, delta: Map) -> None:
    """It either keeps the pixels, or flattens each image."""
    out = spaced_map(node.input_shape)
    if inference.keeps_pixels(node):
        out = delta
    else:
        rows = new_map(node.shape, pitch=node.shape[1])
        plan.add(copy_step(delta, rows), reorder_step(out, rows.data, inward=True))
    plan.give(node.inputs[0], out)
