"""How each op is said in Keras. A handler returns the source of an expression."""

from collections.abc import Callable

import numpy as np

from ir_convert.backend import Condition, OpTable, always
from ir_convert.graph import Call, Node
from ir_convert.handling import is_usual_batch_norm, optional_input, stored_input, unless_default
from ir_convert.shapes import is_free
from ir_convert.source import OPERATORS, call, literal, short
from ir_convert.windows import dilated, reached_pads
from ir_convert_backends.keras.writer import KerasWriter, last_order

TABLE = OpTable[Callable[[KerasWriter, Node], str]]()


def _pointwise(op: str, text: str, when: Condition = always) -> None:
    """An op on one tensor in any layout, said by a format string."""

    def handle(out: KerasWriter, node: Node) -> str:
        return text.format(out.as_is(node), **{k: literal(v) for k, v in node.attrs.items()})

    TABLE.add(op, handle, when)


for _op in ("Abs", "Exp", "Floor", "Log", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh"):
    _pointwise(_op, f"ops.{_op.lower()}({{}})")
_pointwise("Clip", "ops.clip({}, {low}, {high})")
_pointwise("Dropout", "layers.Dropout({ratio})({})", lambda call: 0 <= call.attrs["ratio"] < 1)
_pointwise("Elu", "ops.elu({}, {alpha})")
_pointwise("Gelu", "ops.gelu({}, approximate=True)")
_pointwise("Identity", "{}")
_pointwise("LeakyRelu", "ops.leaky_relu({}, {slope})")
_pointwise("Mish", 'layers.Activation("mish")({})')
_pointwise("Swish", "ops.silu({})", lambda call: call.attrs["beta"] == 1)

_FUNCTIONS = {
    "Add": "add",
    "Div": "divide",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Pow": "power",
    "Sub": "subtract",
}


@TABLE.register(*_FUNCTIONS)
def arithmetic(out: KerasWriter, node: Node) -> str:
    left, right = out.together(node)
    # An array or a signed number on the left would take the operator for itself.
    if node.op in OPERATORS and not node.stored[0] and node.op != "Pow":
        return f"{left} {OPERATORS[node.op]} {right}"
    return call(f"ops.{_FUNCTIONS[node.op]}", left, right)


@TABLE.register("Greater")
def greater(out: KerasWriter, node: Node) -> str:
    return call("ops.cast", call("ops.greater", *out.together(node)), '"float32"')


@TABLE.register("Where")
def where(out: KerasWriter, node: Node) -> str:
    condition, a, b = out.together(node)
    return call("ops.where", call("ops.not_equal", condition, "0"), a, b)


@TABLE.register("MatMul")
def matmul(out: KerasWriter, node: Node) -> str:
    return call("ops.matmul", *map(out.first, node.inputs))


def _is_same_padding(call: Call) -> bool:
    """Whether Keras's "same" gives these windows. Its padding depends on the input's size."""
    sizes, strides, pads = call.input_shape[2:], call.attrs["strides"], call.attrs["pads"]
    kernel = call.attrs.get("kernel") or (call.input_shapes[1] or ())[2:]
    extents = dilated(kernel, call.attrs.get("dilations", (1,) * len(kernel)))
    for axis, (size, extent, stride) in enumerate(zip(sizes, extents, strides, strict=True)):
        count = (size + stride - 1) // stride
        total = (count - 1) * stride + extent - size
        fits = call.shape[2 + axis] == count and pads[axis] == total // 2 and extent >= stride
        if not fits or (stride > 1 and is_free(size)):
            return False
    return True


def _is_unpadded(call: Call) -> bool:
    """Whether no window reaches past the input."""
    attrs, sizes = call.attrs, call.input_shape[2:]
    if "kernel" not in attrs or is_free(*sizes):
        return not any(attrs["pads"]) and attrs.get("rounding", "floor") == "floor"
    window = attrs["kernel"], attrs["strides"], attrs["pads"], attrs["rounding"]
    return not any(reached_pads(sizes, *window))


def _has_keras_window(call: Call) -> bool:
    return len(call.shape) <= 5 and (_is_unpadded(call) or _is_same_padding(call))


def _padding(call: Call) -> dict[str, str]:
    return {} if _is_unpadded(call) else {"padding": "same"}


def _is_keras_conv(call: Call) -> bool:
    strided_and_dilated = max(call.attrs["strides"]) > 1 and max(call.attrs["dilations"]) > 1
    return call.has_stored_weights and _has_keras_window(call) and not strided_and_dilated


def _is_keras_deconv(call: Call) -> bool:
    attrs, kernel = call.attrs, (call.input_shapes[1] or ())[2:]
    overlapping = all(size >= step for size, step in zip(kernel, attrs["strides"], strict=True))
    plain = attrs["groups"] == 1 and max(attrs["dilations"]) == 1 and not any(attrs["pads"])
    return _is_keras_conv(call) and plain and overlapping


@TABLE.register("Conv", when=_is_keras_conv)
@TABLE.register("ConvTranspose", when=_is_keras_deconv)
def conv(out: KerasWriter, node: Node) -> str:
    attrs, axes, channels = node.attrs, len(node.shape) - 2, node.input_shape[1]
    weight, bias = stored_input(out.graph, node, 1), optional_input(out.graph, node, 2)
    kernel, size = weight.transpose(*range(2, axes + 2), 1, 0), literal(short(weight.shape[2:]))
    settings = _padding(node) | unless_default(
        strides=(short(attrs["strides"]), 1),
        dilation_rate=(short(attrs["dilations"]), 1),
        use_bias=(bias is not None, True),
    )
    arguments = [str(node.shape[1]), size]
    if node.op == "ConvTranspose":
        layer = f"Conv{axes}DTranspose"
    elif 1 < attrs["groups"] == channels and axes < 3 and len(set(attrs["strides"])) == 1:
        layer, arguments = f"DepthwiseConv{axes}D", [size]
        kernel = kernel.reshape(*weight.shape[2:], channels, -1)
        settings |= unless_default(depth_multiplier=(node.shape[1] // channels, 1))
    else:
        layer = f"Conv{axes}D"
        settings |= unless_default(groups=(attrs["groups"], 1))
    name = out.layer(node, "conv", [kernel, bias])
    return call(call(f"layers.{layer}", *arguments, **settings, name=name), out.last(node))


@TABLE.register("Dense", when=lambda call: call.has_stored_weights)
def dense(out: KerasWriter, node: Node) -> str:
    weight, bias = stored_input(out.graph, node, 1), optional_input(out.graph, node, 2)
    settings = unless_default(use_bias=(bias is not None, True))
    name = out.layer(node, "dense", [weight.T, bias])
    layer = call("layers.Dense", str(node.shape[-1]), **settings, name=name)
    return call(layer, out.first(node.inputs[0]))


@TABLE.register(
    "BatchNorm", when=lambda call: call.has_stored_weights and is_usual_batch_norm(call)
)
def batch_norm(out: KerasWriter, node: Node) -> str:
    mean, variance, gain, bias = (optional_input(out.graph, node, index) for index in range(1, 5))
    settings = unless_default(
        momentum=(1 - node.attrs["rolling_rate"], 0.99),
        epsilon=(node.attrs["epsilon"], 0.001),
        center=(bias is not None, True),
        scale=(gain is not None, True),
    )
    name = out.layer(node, "bn", [gain, bias, mean, variance])
    return call(call("layers.BatchNormalization", **settings, name=name), out.last(node))


def _has_slope_for_each_channel(call: Call) -> bool:
    return len(call.shape) > 1 and call.stored[1] and call.input_shapes[1] == call.shape[1:2]


@TABLE.register("PRelu", when=_has_slope_for_each_channel)
def prelu(out: KerasWriter, node: Node) -> str:
    spatial = tuple(range(1, len(node.shape) - 1))
    slope = stored_input(out.graph, node, 1).reshape(*[1] * len(spatial), -1)
    name = out.layer(node, "prelu", [slope])
    layer = call("layers.PReLU", **unless_default(shared_axes=(spatial, ())), name=name)
    return call(layer, out.last(node))


@TABLE.register("MaxPool", when=_has_keras_window)
@TABLE.register("AvgPool", when=lambda call: len(call.shape) <= 5 and _is_unpadded(call))
def pool(out: KerasWriter, node: Node) -> str:
    kind = "Max" if node.op == "MaxPool" else "Average"
    sizes = (literal(short(node.attrs[key])) for key in ("kernel", "strides"))
    layer = call(f"layers.{kind}Pooling{len(node.shape) - 2}D", *sizes, **_padding(node))
    return call(layer, out.last(node))


@TABLE.register("Upsample", when=lambda call: len(call.shape) == 4)
def upsample(out: KerasWriter, node: Node) -> str:
    return call(call("layers.UpSampling2D", literal(short(node.attrs["factors"]))), out.last(node))


@TABLE.register("Softmax")
def softmax(out: KerasWriter, node: Node) -> str:
    return call("ops.softmax", out.as_is(node), axis=out.axis(node, node.attrs["axis"]))


@TABLE.register("Reduce")
def reduce(out: KerasWriter, node: Node) -> str:
    function, axes = f"ops.{node.attrs['kind']}", node.attrs["axes"]
    if not node.attrs["keep"]:
        return call(function, out.first(node.inputs[0]), axis=short(axes))
    x = out.as_is(node)
    return call(function, x, axis=short(tuple(out.axis(node, a) for a in axes)), keepdims=True)


@TABLE.register("Concat")
def concat(out: KerasWriter, node: Node) -> str:
    parts = ", ".join(out.together(node))
    return call("ops.concatenate", f"[{parts}]", axis=out.axis(node, node.attrs["axis"]))


@TABLE.register("Slice")
def take_slice(out: KerasWriter, node: Node) -> str:
    out.as_is(node)  # settles the result's layout
    axis = out.axis(node, node.attrs["axis"])
    text = out.body.sliced(node, axis)
    return text if axis else f"{text[:-1]}, ...]"  # a Keras tensor takes no lone slice


@TABLE.register("Pad")
def pad(out: KerasWriter, node: Node) -> str:
    rank, pads = len(node.shape), node.attrs["pads"]
    is_map = rank > 2 and not any(pads[0::rank] + pads[1::rank])
    x = out.last(node) if is_map else out.as_is(node)
    pairs = tuple(pads[axis::rank] for axis in out.order(node.output))
    filling = unless_default(constant_values=(node.attrs["value"], 0))
    return call("ops.pad", x, literal(pairs), **filling)


@TABLE.register("Transpose")
def transpose(out: KerasWriter, node: Node) -> str:
    (x,), order = node.inputs, node.attrs["order"]
    if len(order) > 2 and out.order(x) == tuple(order[axis] for axis in last_order(len(order))):
        out.channels_last.add(node.output)  # x already is the result, with its channels last
        return out.body.value(x)
    return out.arranged(x, order)


@TABLE.register("Reshape", when=lambda call: sum(map(is_free, call.shape)) <= 1)
def reshape(out: KerasWriter, node: Node) -> str:
    sizes = tuple(-1 if is_free(size) else size for size in node.shape)
    return call("ops.reshape", out.first(node.inputs[0]), literal(sizes))


@TABLE.register("Gather", "TakeAlong")
def gather(out: KerasWriter, node: Node) -> str:
    x, indices = node.inputs
    if parameter := out.graph.parameters.get(indices):
        whole = out.constant(indices, np.asarray(parameter.data, np.int32))
    else:
        whole = call("ops.cast", out.first(indices), '"int32"')
    function = "ops.take" if node.op == "Gather" else "ops.take_along_axis"
    return call(function, out.first(x), whole, axis=node.axis)


@TABLE.register("Positions", when=lambda call: is_free(*call.shape))
def positions(out: KerasWriter, node: Node) -> str:
    line = ", ".join(":" if axis == node.axis else "0" for axis in out.order(node.inputs[0]))
    return f"ops.cumsum(ops.ones_like({out.body.value(node.inputs[0])}[{line}]), axis=0) - 1"


@TABLE.register("TopIndices")
def top_indices(out: KerasWriter, node: Node) -> str:
    rank, axis = len(node.shape), node.axis
    moved = out.arranged(node.inputs[0], (*range(axis), *range(axis + 1, rank), axis))
    indices = call("ops.cast", f"ops.top_k({moved}, {node.attrs['count']})[1]", '"float32"')
    return indices if axis == rank - 1 else call("ops.moveaxis", indices, "-1", str(axis))


@TABLE.register("Suppress", when=lambda call: call.attrs["eta"] >= 1)
@TABLE.register("Compress")
def custom_layer(out: KerasWriter, node: Node) -> str:
    settings = [literal(value) for name, value in node.attrs.items() if name != "eta"]
    inputs = ", ".join(map(out.symbolic, node.inputs))
    return call(call(out.helper(node.op), *settings), f"[{inputs}]")
