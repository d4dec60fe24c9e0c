"""How each op is said in ONNX."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ir_convert.backend import Condition, OpTable, always
from ir_convert.graph import Call, Node
from ir_convert.handling import (
    input_names,
    is_usual_batch_norm,
    is_usual_lrn,
    stored_input,
)
from ir_convert.shapes import is_free
from ir_convert.windows import reached_pads, window_counts
from ir_convert_backends.onnx.emitter import BOOL, INT64, Emitter
from ir_convert_backends.onnx.suppress import is_standard_nms, looped_nms, standard_nms

TABLE = OpTable[Callable[[Emitter, Node], None]]()


def _renamed(op: str, onnx_op: str = "", when: Condition = always, **names: str) -> None:
    """An op that ONNX has too. `names` maps each ONNX attribute to ours."""

    def handle(out: Emitter, node: Node) -> None:
        attrs = {theirs: node.attrs[ours] for theirs, ours in names.items()}
        out.result(onnx_op or op, *node.inputs, **attrs)

    TABLE.add(op, handle, when)


for _op in (
    *("Abs", "Add", "Div", "Exp", "Floor", "Identity", "Log", "MatMul", "Max", "Min", "Mul"),
    *("Pow", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh"),
):
    _renamed(_op)
_renamed("Concat", axis="axis")
_renamed("DepthToSpace", blocksize="block")
_renamed("Elu", alpha="alpha")
_renamed("LeakyRelu", alpha="slope")
_renamed("RoiPool", "MaxRoiPool", pooled_shape="size", spatial_scale="scale")
_renamed("Selu", alpha="alpha", gamma="gain")
_renamed("Softmax", axis="axis")
_renamed("SpaceToDepth", blocksize="block")
_renamed("Transpose", perm="order")
_renamed(
    "Flatten", when=lambda call: len(call.shape) == 2 and call.attrs["start"] == 1, axis="start"
)
_renamed("GlobalPool", "GlobalAveragePool", when=lambda call: call.attrs["kind"] == "mean")
_renamed("GlobalPool", "GlobalMaxPool", when=lambda call: call.attrs["kind"] == "max")


def _is_onnx_lrn(call: Call) -> bool:
    """ONNX Runtime needs a 2-D map and positive settings, though the standard does not."""
    is_positive = call.attrs["alpha"] > 0 and call.attrs["beta"] > 0
    return is_usual_lrn(call) and len(call.shape) == 4 and is_positive


_renamed("LRN", when=_is_onnx_lrn, size="size", alpha="alpha", beta="beta", bias="bias")


@TABLE.register("Conv", "ConvTranspose")
def conv(out: Emitter, node: Node) -> None:
    attrs = dict(node.attrs)
    attrs["group"] = attrs.pop("groups")
    out.result(node.op, *node.inputs, kernel_shape=out.graph.shapes[node.inputs[1]][2:], **attrs)


def _pooling_attrs(call: Call) -> dict[str, Any] | None:
    """ONNX's attributes for a pooling, if it can say it."""
    kernel, strides, pads, rounding = (
        call.attrs[k] for k in ("kernel", "strides", "pads", "rounding")
    )
    sizes, attrs = call.input_shape[2:], {"kernel_shape": kernel, "strides": strides}
    count_pads = call.attrs.get("count_pads") and any(pads)
    if rounding != "floor" and is_free(*sizes):
        if rounding == "ceil_all" or count_pads:
            return None
        attrs["ceil_mode"] = 1
    elif call.shape[2:] != window_counts(sizes, kernel, strides, pads):
        # Runtimes disagree on the last window of ceil_mode. They agree on padding.
        if count_pads:
            return None
        pads = reached_pads(sizes, kernel, strides, pads, rounding)
    if len(kernel) > 3 or any(pad >= size for pad, size in zip(pads, kernel * 2, strict=True)):
        return None
    return attrs | {"pads": pads} | ({"count_include_pad": 1} if count_pads else {})


@TABLE.register("MaxPool", "AvgPool", when=_pooling_attrs)
def pool(out: Emitter, node: Node) -> None:
    op = "MaxPool" if node.op == "MaxPool" else "AveragePool"
    out.result(op, *node.inputs, **_pooling_attrs(node) or {})


@TABLE.register("Dense", when=lambda call: len(call.shape) == 2)
def dense(out: Emitter, node: Node) -> None:
    out.result("Gemm", *node.inputs, transB=1)


@TABLE.register("BatchNorm", when=is_usual_batch_norm)
def batch_norm(out: Emitter, node: Node) -> None:
    x, mean, variance, gain, bias = input_names(node, 5)
    gain = gain or out.constant(np.ones(node.shape[1]))
    bias = bias or out.constant(np.zeros(node.shape[1]))
    out.result("BatchNormalization", x, gain, bias, mean, variance, epsilon=node.attrs["epsilon"])


@TABLE.register("PRelu", when=lambda call: call.has_stored_weights)
def prelu(out: Emitter, node: Node) -> None:
    slope = stored_input(out.graph, node, 1).reshape(-1, *[1] * len(node.shape[2:]))
    out.result("PRelu", node.inputs[0], out.constant(slope))


@TABLE.register("Clip", when=lambda call: call.attrs["low"] <= call.attrs["high"])
def clip(out: Emitter, node: Node) -> None:
    low, high = out.constant(node.attrs["low"]), out.constant(node.attrs["high"])
    out.result("Clip", *node.inputs, low, high)


@TABLE.register("Softplus")
def softplus(out: Emitter, node: Node) -> None:
    """OpenCV's overflows past 88. That does no harm in Mish, which runtimes know by its shape."""
    (x,), reader = node.inputs, out.graph.sole_reader(node.output)
    if reader and reader.op == "Tanh":
        out.result("Softplus", x)
    else:
        out.result("Max", out.emit("Softplus", out.emit("Min", x, out.constant(20))), x)


@TABLE.register("Greater")
def greater(out: Emitter, node: Node) -> None:
    out.cast_result(out.emit("Greater", *node.inputs), BOOL)


@TABLE.register("Where")
def where(out: Emitter, node: Node) -> None:
    out.result("Where", out.cast(node.inputs[0], BOOL), *node.inputs[1:])


@TABLE.register("Reduce")
def reduce(out: Emitter, node: Node) -> None:
    op, keep = f"Reduce{node.attrs['kind'].title()}", int(node.attrs["keep"])
    axes = [axis % len(node.input_shape) for axis in node.attrs["axes"]]
    if op == "ReduceSum" or out.opset >= 18:
        out.result(op, *node.inputs, out.integers(*axes), keepdims=keep)
    else:
        out.result(op, *node.inputs, axes=axes, keepdims=keep)


@TABLE.register("Reshape")
def reshape(out: Emitter, node: Node) -> None:
    out.result("Reshape", *node.inputs, out.integers(*node.attrs["shape"]))


@TABLE.register("ReshapeLike", when=lambda call: is_free(*call.shape[1:]))
def reshape_like(out: Emitter, node: Node) -> None:
    out.result("Reshape", node.inputs[0], out.emit("Shape", node.inputs[1]))


@TABLE.register("Reorg", when=lambda call: is_free(*call.shape[2:]))
def reorg(out: Emitter, node: Node) -> None:
    """Each Reshape changes one free side. OpenCV mistakes a shape that is computed at run time."""
    block, (x,), channels = node.attrs["block"], node.inputs, node.input_shape[1]
    x = out.emit("Reshape", x, out.integers(0, channels // block, -1, 0))
    x = out.emit("Reshape", x, out.integers(0, channels // block**2, 0, -1))
    x = out.emit("SpaceToDepth", x, blocksize=block)
    x = out.emit("Reshape", x, out.integers(0, channels * block, -1, 0))
    out.result("Reshape", x, out.integers(0, channels * block**2, 0, -1))


@TABLE.register("Slice")
def take_slice(out: Emitter, node: Node) -> None:
    axis, start, stop, step = (node.attrs[key] for key in ("axis", "start", "stop", "step"))
    size = node.input_shape[axis]
    if not is_free(size):
        start, stop, _ = slice(start, stop).indices(size)
    bounds = start, min(stop, 2**31 - 1), axis % len(node.shape), step
    out.result("Slice", *node.inputs, *map(out.integers, bounds))


@TABLE.register("Pad", when=lambda call: len(call.shape) > 5 and not is_free(*call.shape[1:]))
def pad_by_axis(out: Emitter, node: Node) -> None:
    """OpenCV pads at most five axes, so each in turn is made the third of four."""
    (x,), shape = node.inputs, list(node.input_shape)
    value = out.constant(node.attrs["value"])
    for axis in range(len(shape)):
        before, after = node.attrs["pads"][axis :: len(shape)]
        if before or after:
            around = (-1, shape[axis]) if axis else (1, -1)
            view = out.integers(1, *around, prod(shape[axis + 1 :]))
            pads = out.integers(0, 0, before, 0, 0, 0, after, 0)
            x = out.emit("Pad", out.emit("Reshape", x, view), pads, value)
            shape[axis] += before + after
    out.result("Reshape", x, out.integers(-1, *shape[1:]))


@TABLE.register("Pad")
def pad(out: Emitter, node: Node) -> None:
    pads, value = out.integers(*node.attrs["pads"]), out.constant(node.attrs["value"])
    out.result("Pad", *node.inputs, pads, value)


@TABLE.register("Gather", "TakeAlong")
def gather(out: Emitter, node: Node) -> None:
    op = "Gather" if node.op == "Gather" else "GatherElements"
    out.result(op, node.inputs[0], out.cast(node.inputs[1], INT64), axis=node.axis)


@TABLE.register("Positions", when=lambda call: is_free(*call.shape))
def positions(out: Emitter, node: Node) -> None:
    axis = out.constant(node.axis, np.int64)
    size = out.emit("Gather", out.emit("Shape", *node.inputs), axis)
    zero, one = out.constant(0, np.int64), out.constant(1, np.int64)
    out.cast_result(out.emit("Range", zero, size, one), INT64)


@TABLE.register("Upsample")
def upsample(out: Emitter, node: Node) -> None:
    scales = out.constant([1, 1, *node.attrs["factors"]])
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    out.result("Resize", *node.inputs, "", scales, mode="nearest", **rule)


@TABLE.register("ResizeBilinear")
def resize_bilinear(out: Emitter, node: Node) -> None:
    (x,) = node.inputs
    sizes = out.emit("Concat", out.sizes(x, 0, 2), out.integers(*node.attrs["size"]), axis=0)
    rule = "align_corners" if node.attrs["align_corners"] else "half_pixel"
    out.result("Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode=rule)


@TABLE.register("TopIndices")
def top_indices(out: Emitter, node: Node) -> None:
    count = out.integers(node.attrs["count"])
    out.cast_result(out.top_indices(node.inputs[0], count, axis=node.axis), INT64)


@TABLE.register("Compress")
def compress(out: Emitter, node: Node) -> None:
    # More runtimes have NonZero and Gather than have Compress.
    out.result("Gather", node.inputs[0], out.true_places(node.inputs[1]), axis=0)


TABLE.add("Suppress", standard_nms, is_standard_nms)
TABLE.add("Suppress", looped_nms)
