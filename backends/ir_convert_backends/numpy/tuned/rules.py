"""The table of tuned ops: which calls have steps, and what those are."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from ir_convert.backend import OpTable
from ir_convert.graph import Array, Call, Node
from ir_convert.passes.fold_batch_norm import composed_affine, is_channel_affine
from ir_convert.shapes import is_free
from ir_convert.windows import window_cells
from ir_convert_backends.numpy.tuned import convolution
from ir_convert_backends.numpy.tuned.fusion import ACTIVATIONS, Layer, is_activation, is_sum
from ir_convert_backends.numpy.tuned.kernels.finish import SIGMOID, Activation, Finish
from ir_convert_backends.numpy.tuned.kernels.layout import copy_step, pick_step, reorder_step
from ir_convert_backends.numpy.tuned.kernels.local_response import lrn_step
from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, new_map, per_channel
from ir_convert_backends.numpy.tuned.kernels.pointwise import (
    Gains,
    Squash,
    l2_step,
    scale_step,
)
from ir_convert_backends.numpy.tuned.kernels.pooling import pool_step, sum_step
from ir_convert_backends.numpy.tuned.kernels.selection import softmax_step
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.plan import Plan

RULES = OpTable[Callable[[Plan, Layer], None]]()
rule = RULES.register

RULES.add("Conv", convolution.convolve, convolution.can_convolve)
RULES.add("ConvTranspose", convolution.deconvolve, convolution.can_deconvolve)
RULES.add(
    "Dense", convolution.connect, lambda call: len(call.shape) == 2 and call.has_stored_weights
)


def has_rule(call: Call) -> bool:
    """Whether there are steps for it. They take maps, or rows, of a size known in advance."""
    shapes = call.shape, call.input_shape
    fits = all(len(shape) in (2, 4) and not is_free(*shape) for shape in shapes)
    return fits and not call.stored[0] and RULES.supports(call)


def _is_map(call: Call) -> bool:
    return len(call.input_shape) == 4


def _ends(plan: Plan, layer: Layer) -> tuple[Map, Map]:
    return plan.source(layer.head.inputs[0]), plan.target(layer.last.output)


@rule(*ACTIVATIONS, when=is_activation)
@rule("Add", when=is_sum)
def _finish(plan: Plan, layer: Layer) -> None:
    plan.add(scale_step(*_ends(plan, layer), Gains(), plan.finish(layer)))


@rule("BatchNorm", "Scale", when=is_channel_affine)
def _affine(plan: Plan, layer: Layer) -> None:
    with np.errstate(all="ignore"):
        factor, shift = composed_affine(plan.graph, filter(is_channel_affine, layer.nodes))
        gains, finish = Gains(per_channel(factor, len(factor))), plan.finish(layer, shift)
    plan.add(scale_step(*_ends(plan, layer), gains, finish))


def _is_product(call: Call) -> bool:
    """Whether a map is multiplied by another, or by a factor for each image and channel."""
    factors = call.shape, (*call.shape[:2], 1, 1)
    alike = call.shape in call.input_shapes and all(s in factors for s in call.input_shapes)
    return alike and not any(call.stored)


@rule("Mul", when=_is_product)
def _product(plan: Plan, layer: Layer) -> None:
    x, factors = sorted(map(plan.source, layer.head.inputs), key=lambda x: -x.pixels)
    plan.add(scale_step(x, plan.target(layer.last.output), Gains.of(factors), plan.finish(layer)))


@rule("Mul", when=lambda call: call.stored[1] and call.input_shapes[1] == ())
def _times_number(plan: Plan, layer: Layer) -> None:
    gains = Gains(per_channel(plan.weight(layer.head), layer.head.shape[1]))
    plan.add(scale_step(*_ends(plan, layer), gains, plan.finish(layer)))


@rule("Yolo")
def _yolo(plan: Plan, layer: Layer) -> None:
    attrs, (x, y) = layer.head.attrs, _ends(plan, layer)
    entry, stretch = np.arange(x.channels) % (attrs["classes"] + 5), attrs["scale_xy"]
    by_channel = (
        ((entry < 2) | (entry >= 4)) & (not attrs["new_coords"]),
        np.where(entry < 2, stretch, 1),
        np.where(entry < 2, (1 - stretch) / 2, 0),
    )
    squash = Squash(*(per_channel(values, x.channels) for values in by_channel))
    plan.add(scale_step(x, y, Gains(), Finish(activation=Activation(SIGMOID)), squash))


def _is_usual_lrn(call: Call) -> bool:
    attrs = call.attrs
    return attrs["beta"] == 0.75 and not attrs["within_channel"] and attrs["less_channel"] < 0


@rule("LRN", when=_is_usual_lrn)
def _lrn(plan: Plan, layer: Layer) -> None:
    plan.add(lrn_step(layer.head, *_ends(plan, layer)))


@rule("L2Normalize", when=lambda call: call.attrs["axes"] == (1,) and call.shape[1] % LANES == 0)
def _l2_normalize(plan: Plan, layer: Layer) -> None:
    plan.add(l2_step(*_ends(plan, layer), layer.head.attrs["epsilon"]))


@rule("Softmax", when=lambda call: call.axis == 1 and prod(call.shape[2:]) == 1)
def _softmax(plan: Plan, layer: Layer) -> None:
    plan.add(softmax_step(*_ends(plan, layer)))


@rule("MaxPool", "AvgPool", when=_is_map)
def _pool(plan: Plan, layer: Layer) -> None:
    node = layer.head
    shares = averaging_shares(node) if node.op == "AvgPool" else None
    plan.add(pool_step(*_ends(plan, layer), Window.of(node), shares))


def averaging_shares(call: Call) -> tuple[Array, Array]:
    """For each row and each column of an AvgPool's result, one over the cells that it counts."""
    cells = window_cells(call.input_shape[2:], **call.attrs)
    with np.errstate(divide="ignore"):
        rows, columns = (np.reciprocal(np.array(axis, np.float32)) for axis in cells)
    return rows, columns


@rule("GlobalPool", when=_is_map)
def _global_pool(plan: Plan, layer: Layer) -> None:
    x, y = _ends(plan, layer)
    window, is_max = Window(x.height, x.width), layer.head.attrs["kind"] == "max"
    plan.add(pool_step(x, y, window) if is_max else sum_step(x, y, window, x.images / x.pixels))


@rule("Upsample", when=_is_map)
def _upsample(plan: Plan, layer: Layer) -> None:
    plan.add(copy_step(*_ends(plan, layer)))


def parts_of(node: Node, whole: Map) -> Iterator[tuple[str, int, Map]]:
    """Each input of a concat, its first channel, and its place."""
    first = 0
    for name, shape in zip(node.inputs, node.input_shapes, strict=True):
        channels = (shape or ())[1]
        yield name, first, whole.part(first, channels)
        first += channels


@rule("Concat", when=lambda call: call.axis == 1 and not any(call.stored))
def _concat(plan: Plan, layer: Layer) -> None:
    for name, _, place in parts_of(layer.head, plan.target(layer.head.output)):
        if (x := plan.source(name)) != place:
            plan.add(copy_step(x, place))


@rule("Slice", when=lambda call: call.axis > 0)
def _slice(plan: Plan, layer: Layer) -> None:
    node, x = layer.head, plan.source(layer.head.inputs[0])
    axis, attrs = node.axis, node.attrs
    kept = range(node.input_shape[axis])[attrs["start"] : attrs["stop"] : attrs["step"]]
    if axis == 1 and kept.step == 1:
        plan.maps[node.output] = x.part(kept.start, len(kept))
    elif axis == 1:
        plan.add(pick_step(x, plan.target(node.output), np.array(kept)))
    else:
        y = plan.target(node.output)
        down = Window(1, 1, stride_y=kept.step, top=-kept.start)
        across = Window(1, 1, stride_x=kept.step, left=-kept.start)
        plan.add(sum_step(x, y, down if axis == 2 else across))


def _pads_channels(call: Call) -> bool:
    pads = call.attrs["pads"]
    return _is_map(call) and sum(pads) == pads[1] + pads[5]


@rule("Pad", when=_pads_channels)
def _pad_channels(plan: Plan, layer: Layer) -> None:
    (x, y), attrs = _ends(plan, layer), layer.head.attrs
    before, after = attrs["pads"][1::4]
    plan.add(copy_step(x, y.part(before, x.channels)))
    for first, count in (0, before), (before + x.channels, after):
        if count:
            filler = x._replace(data=per_channel(attrs["value"], count), channels=count, pitch=0)
            plan.add(copy_step(filler, y.part(first, count)))


@rule("ChannelShuffle")
def _shuffle(plan: Plan, layer: Layer) -> None:
    x, y = _ends(plan, layer)
    sources = np.arange(x.channels).reshape(layer.head.attrs["groups"], -1).T.ravel()
    plan.add(pick_step(x, y, sources))


def keeps_pixels(call: Call) -> bool:
    before, after = (*call.input_shape, 1, 1)[:4], (*call.shape, 1, 1)[:4]
    return before == after


@rule("Identity", "Reshape", "ReshapeLike", when=keeps_pixels)
def _rename(plan: Plan, layer: Layer) -> None:
    plan.maps[layer.head.output] = plan.source(layer.head.inputs[0])


@rule("Reshape", when=lambda call: call.shape == (call.input_shape[0], prod(call.input_shape[1:])))
def _flatten(plan: Plan, layer: Layer) -> None:
    node = layer.head
    rows = plan.maps[node.output] = new_map(node.shape, pitch=node.shape[1])
    plan.add(reorder_step(plan.source(node.inputs[0]), rows.data, inward=False))
