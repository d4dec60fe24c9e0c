"""How each op is said in MMdnn's IR. Every tensor is written with its channels last."""

from collections.abc import Callable
from math import prod

import numpy as np

from ir_convert.backend import Condition, OpTable, always
from ir_convert.errors import require
from ir_convert.graph import Array, Call, Node
from ir_convert.handling import (
    is_usual_batch_norm,
    is_usual_lrn,
    optional_input,
    stored_input,
)
from ir_convert.passes.cancel_transposes import dense_readers, reorder_columns, to_channels_last
from ir_convert.shapes import with_size
from ir_convert.windows import reached_pads
from ir_convert_backends.mmdnn.emitter import Emitter, all_pads, around, set_shape

TABLE = OpTable[Callable[[Emitter, Node], None]]()


def _renamed(op: str, theirs: str = "", when: Condition = always, **names: str) -> None:
    """An op that MMdnn has too. `names` maps each of its attributes to ours."""

    def handle(out: Emitter, node: Node) -> None:
        attrs = {key: node.attrs[ours] for key, ours in names.items()}
        out.result(node, theirs or op, len(node.inputs), **attrs)

    TABLE.add(op, handle, when)


def _ranks_agree(call: Call) -> bool:
    """Broadcasting lines up the last axes, so it survives the move of channels only then."""
    shapes = zip(call.input_shapes, call.stored, strict=True)
    return all(stored or len(shape or ()) == len(call.shape) for shape, stored in shapes)


for _op in "Abs", "Exp", "Log", "Relu", "Sigmoid", "Softplus", "Tanh":
    _renamed(_op)
for _op in "Add", "Div", "Mul", "Sub":
    _renamed(_op, when=_ranks_agree)
_renamed("Max", "Maximum", _ranks_agree)
_renamed("Min", "Minimum", _ranks_agree)
_renamed("Clip", "Relu6", lambda call: call.attrs == {"low": 0, "high": 6}, max_value="high")
_renamed("Dropout", keep_prob="ratio")
_renamed("Elu", when=lambda call: call.attrs["alpha"] == 1)
_renamed("LeakyRelu", alpha="slope")
_renamed("LRN", when=is_usual_lrn, size="size", alpha="alpha", beta="beta", bias="bias")
_renamed("SpaceToDepth", blocksize="block")
_renamed("Upsample", "UpSampling2D", lambda call: len(call.shape) == 4, scales="factors")


def _axis(call: Call) -> int:
    return to_channels_last(len(call.shape)).index(call.axis)


@TABLE.register("Identity")
def identity(out: Emitter, node: Node) -> None:
    out.result(node, "Dropout", keep_prob=0.0)  # the one op that passes its input on


@TABLE.register("Softmax", when=lambda call: _axis(call) == len(call.shape) - 1)
def softmax(out: Emitter, node: Node) -> None:
    out.result(node, "Softmax")


@TABLE.register("Conv", "ConvTranspose", when=lambda call: call.has_stored_weights)
def conv(out: Emitter, node: Node) -> None:
    kernel = np.moveaxis(stored_input(out.graph, node, 1), (0, 1), (-1, -2))
    bias = optional_input(out.graph, node, 2)
    inputs, outputs = node.input_shape[1], node.shape[1]
    channels = (inputs, outputs) if node.op == "Conv" else (outputs, inputs)
    out.result(
        node,
        node.op,
        kernel_shape=(*kernel.shape[:-2], *channels),
        strides=around(node.attrs["strides"], 1),
        dilations=around(node.attrs["dilations"], 1),
        pads=all_pads(node.attrs["pads"]),
        group=node.attrs["groups"],
        use_bias=bias is not None,
    )
    out.store(node, weights=kernel, bias=bias)


def _leaves_pads_out(call: Call) -> bool:
    return not (call.attrs.get("count_pads") and any(call.attrs["pads"]))


@TABLE.register("MaxPool", "AvgPool", when=_leaves_pads_out)
def pool(out: Emitter, node: Node) -> None:
    kernel, strides, pads, rounding = (
        node.attrs[key] for key in ("kernel", "strides", "pads", "rounding")
    )
    if rounding != "floor":
        pads = reached_pads(node.input_shape[2:], kernel, strides, pads, rounding)
    out.result(
        node,
        "Pool",
        pooling_type="MAX" if node.op == "MaxPool" else "AVG",
        kernel_shape=around(kernel, 1),
        strides=around(strides, 1),
        pads=all_pads(pads),
    )


@TABLE.register("GlobalPool")
def global_pool(out: Emitter, node: Node) -> None:
    kind, ones = "MAX" if node.attrs["kind"] == "max" else "AVG", (1,) * len(node.shape)
    out.result(node, "Pool", pooling_type=kind, global_pooling=True, strides=ones)


@TABLE.register(
    "BatchNorm", when=lambda call: call.has_stored_weights and is_usual_batch_norm(call)
)
def batch_norm(out: Emitter, node: Node) -> None:
    mean, variance, gain, bias = (optional_input(out.graph, node, index) for index in range(1, 5))
    flags = {"scale": gain is not None, "bias": bias is not None}
    out.result(node, "BatchNorm", 1, epsilon=node.attrs["epsilon"], **flags)
    out.store(node, mean=mean, var=variance, scale=gain, bias=bias)


def _is_per_channel(call: Call) -> bool:
    fits = all(shape in (None, (), (1,), call.shape[1:2]) for shape in call.input_shapes[1:])
    return (
        call.has_stored_weights and len(call.shape) > 1 and call.attrs.get("axis", 1) == 1 and fits
    )


def _per_channel(out: Emitter, node: Node, index: int, default: float) -> Array:
    array = optional_input(out.graph, node, index)
    return np.full(node.shape[1], default if array is None else array, np.float32)


@TABLE.register("Scale", when=_is_per_channel)
def scale(out: Emitter, node: Node) -> None:
    # Every target of MMdnn has BatchNorm, and only some have Scale. Its divisor is exactly 1.
    epsilon, zeros = 2.0**-10, np.zeros(node.shape[1], np.float32)
    out.result(node, "BatchNorm", epsilon=epsilon, scale=True, bias=True)
    gain, bias = _per_channel(out, node, 1, 1), _per_channel(out, node, 2, 0)
    out.store(node, mean=zeros, var=zeros + (1 - epsilon), scale=gain, bias=bias)


@TABLE.register("PRelu", when=_is_per_channel)
def prelu(out: Emitter, node: Node) -> None:
    out.result(node, "PRelu")
    out.store(node, gamma=_per_channel(out, node, 1, 0))


def _flattens(call: Call) -> bool:
    shape = call.input_shape
    return len(shape) > 1 and call.shape == (shape[0], prod(shape[1:]))


@TABLE.register("Flatten", "Reshape", when=_flattens)
def flatten(out: Emitter, node: Node) -> None:
    shape = node.input_shape
    if shape[1] > 1 and prod(shape[2:]) > 1:
        path = dense_readers(out.graph, node.output)
        require(path, "MMdnn flattens channels last, which only a dense layer can make up for")
        out.flattened |= dict.fromkeys(path or (), shape)
    out.result(node, "Flatten")


def _keeps_channels(call: Call) -> bool:
    return len(call.shape) > 2 and call.shape[:2] == call.input_shape[:2]


@TABLE.register("Reshape", when=_keeps_channels)
def reshape(out: Emitter, node: Node) -> None:
    out.result(node, "Reshape", shape=(-1, *node.shape[2:], node.shape[1]))


@TABLE.register("Dense", when=lambda call: call.has_stored_weights and len(call.shape) == 2)
def dense(out: Emitter, node: Node) -> None:
    weight, bias = stored_input(out.graph, node, 1), optional_input(out.graph, node, 2)
    if shape := out.flattened.get(node):
        weight = reorder_columns(weight, shape, to_channels_last(len(shape)))
    out.result(node, "FullyConnected", units=len(weight), use_bias=bias is not None)
    out.store(node, weights=weight.T, bias=bias)


@TABLE.register("Concat")
def concat(out: Emitter, node: Node) -> None:
    out.result(node, "Concat", len(node.inputs), axis=_axis(node))


@TABLE.register("Slice", when=lambda call: call.attrs["step"] == 1 and _axis(call) > 0)
def take_slice(out: Emitter, node: Node) -> None:
    axis, shape = node.attrs["axis"], node.input_shape
    start, stop, _ = slice(node.attrs["start"], node.attrs["stop"]).indices(shape[axis])
    margins = start, shape[axis] - stop
    if len(shape) == 4 and _axis(node) < 3:
        out.result(node, "Crop", border=(*margins, 0, 0) if _axis(node) == 1 else (0, 0, *margins))
        return
    parts = tuple(size for size in (start, stop - start, margins[1]) if size)
    inputs, attrs = [out.operand(node.inputs[0], len(shape))], {"axis": _axis(node), "split": parts}
    split = out.add(
        f"{node.output}/split", "Split", inputs, with_size(shape, axis, parts[0]), **attrs
    )
    for size in parts[1:]:
        set_shape(split.attr["_output_shapes"].list.shape.add(), with_size(shape, axis, size))
    kept = f"{split.name}:{int(start > 0)}"
    out.entries[node.output] = out.add(node.output, "Dropout", [kept], node.shape, keep_prob=0.0)


@TABLE.register("Pad", when=lambda call: call.attrs["value"] == 0)
def pad(out: Emitter, node: Node) -> None:
    rank, pads = len(node.shape), node.attrs["pads"]
    moved = tuple(pads[side + axis] for side in (0, rank) for axis in to_channels_last(rank))
    out.result(node, "Pad", pads=moved, mode="constant")


@TABLE.register(
    "Yolo", when=lambda call: call.attrs["scale_xy"] == 1 and not call.attrs["new_coords"]
)
def yolo(out: Emitter, node: Node) -> None:
    anchors, mask, classes = (node.attrs[key] for key in ("anchors", "mask", "classes"))
    out.result(node, "yolo", anchors=anchors, mask=mask, classes=classes, num=len(anchors) // 2)


@TABLE.register(
    "Region", when=lambda call: call.attrs["class_scores"] == "softmax" and not call.attrs["tree"]
)
def region(out: Emitter, node: Node) -> None:
    anchors, classes = node.attrs["anchors"], node.attrs["classes"]
    attrs = {"classes": classes, "num": len(anchors) // 2, "coords": 4, "softmax": 1}
    out.result(node, "region", 1, anchors=anchors, **attrs)
