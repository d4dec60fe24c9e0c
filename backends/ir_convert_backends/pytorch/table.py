"""How each op is said in PyTorch. A handler returns the source of an expression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir_convert.backend import Condition, OpTable, always
from ir_convert.graph import Call, Node
from ir_convert.handling import (
    input_names,
    is_usual_batch_norm,
    is_usual_lrn,
    unless_default,
)
from ir_convert.opdef import single
from ir_convert.ops.spatial import LOWEST
from ir_convert.shapes import is_free
from ir_convert.source import OPERATORS, call, literal, short
from ir_convert.windows import is_symmetric
from ir_convert_backends.pytorch.writer import ModuleWriter

TABLE = OpTable[Callable[[ModuleWriter, Node], str]]()


def _template(op: str, text: str, when: Condition = always) -> None:
    """An op said by a format string: inputs by position, attributes by name."""

    def handle(out: ModuleWriter, node: Node) -> str:
        attrs = {name: literal(value) for name, value in node.attrs.items()}
        return text.format(*out.body.values(node), **attrs)

    TABLE.add(op, handle, when)


for _op in ("Abs", "Exp", "Floor", "Log", "Sigmoid", "Sqrt", "Tanh"):
    _template(_op, f"torch.{_op.lower()}({{}})")
for _op in ("Mish", "Relu", "Softplus"):
    _template(_op, f"F.{_op.lower()}({{}})")
_template("Chunk", "{}.chunk({parts}, dim={axis})[{index}]")
_template("Clip", "{}.clamp({low}, {high})")
_template("Compress", "{}[{} != 0]")
_template(
    "Dropout", "F.dropout({}, {ratio}, self.training)", lambda call: 0 <= call.attrs["ratio"] <= 1
)
_template("Elu", "F.elu({}, {alpha})")
_template("Flatten", "{}.flatten({start})", lambda call: call.attrs["end"] == -1)
_template("Flatten", "{}.flatten({start}, {end})")
_template("Gelu", 'F.gelu({}, approximate="tanh")')
_template("Identity", "{}")
_template("LeakyRelu", "F.leaky_relu({}, {slope})")
_template("ReshapeLike", "{}.reshape_as({})")
_template("Softmax", "F.softmax({}, dim={axis})")
_template("Swish", "F.silu({})", lambda call: call.attrs["beta"] == 1)
_template("TakeAlong", "{}.gather({axis}, {}.long())")
_template("Transpose", "{}.permute{order}", lambda call: call.attrs["order"])
_template("Where", "torch.where({} != 0, {}, {})")
_template(
    "Positions",
    "torch.arange({0}.shape[{axis}], dtype=torch.float32, device={0}.device)",
    lambda call: is_free(*call.shape),
)
_template(
    "ResizeBilinear", 'F.interpolate({}, {size}, mode="bilinear", align_corners={align_corners})'
)
_template(
    "LRN",
    "F.local_response_norm({}, {size}, {alpha}, {beta}, {bias})",
    lambda call: len(call.shape) > 2 and is_usual_lrn(call),
)


@TABLE.register(*OPERATORS)
def arithmetic(out: ModuleWriter, node: Node) -> str:
    return out.body.arithmetic(node)


@TABLE.register("Max", "Min")
def extreme(out: ModuleWriter, node: Node) -> str:
    x, bound = node.inputs
    if (number := out.body.scalar(bound)) is not None:
        return call(f"{out.body.value(x)}.clamp", **{"min" if node.op == "Max" else "max": number})
    return call("torch.maximum" if node.op == "Max" else "torch.minimum", *out.body.values(node))


@TABLE.register("Greater")
def greater(out: ModuleWriter, node: Node) -> str:
    return "({} > {}).float()".format(*map(out.body.operand, node.inputs))


@TABLE.register(
    "Conv",
    "ConvTranspose",
    when=lambda call: len(call.shape) <= 5 and is_symmetric(call.attrs["pads"]),
)
def conv(out: ModuleWriter, node: Node) -> str:
    attrs, axes = node.attrs, len(node.shape) - 2
    settings = unless_default(
        stride=(short(attrs["strides"]), 1),
        padding=(short(attrs["pads"][:axes]), 0),
        dilation=(short(attrs["dilations"]), 1),
        groups=(attrs["groups"], 1),
    )
    if not out.owns_weights(node):
        function = "conv" if node.op == "Conv" else "conv_transpose"
        return call(f"F.{function}{axes}d", *out.body.values(node), **settings)
    _, weight, bias = input_names(node, 3)
    sizes = node.input_shape[1], node.shape[1], short(out.graph.shapes[weight][2:])
    settings |= unless_default(bias=(bool(bias), True))
    constructor = call(f"nn.{node.op}{axes}d", *map(literal, sizes), **settings)
    return out.layer(node, "conv", constructor, {"weight": weight, "bias": bias})


@TABLE.register("Dense")
def dense(out: ModuleWriter, node: Node) -> str:
    if not out.owns_weights(node):
        return call("F.linear", *out.body.values(node))
    _, weight, bias = input_names(node, 3)
    sizes = map(literal, out.graph.shapes[weight][::-1])
    constructor = call("nn.Linear", *sizes, **unless_default(bias=(bool(bias), True)))
    return out.layer(node, "linear", constructor, {"weight": weight, "bias": bias})


def _is_torch_norm(call: Call) -> bool:
    return is_usual_batch_norm(call) and len(call.shape) <= 5 and call.attrs["epsilon"] > 0


@TABLE.register("BatchNorm", when=_is_torch_norm)
def batch_norm(out: ModuleWriter, node: Node) -> str:
    epsilon = unless_default(eps=(node.attrs["epsilon"], 1e-5))
    if not out.owns_weights(node):
        return call("F.batch_norm", *out.body.values(node), **epsilon)
    _, mean, variance, gain, bias = input_names(node, 5)
    channels, affine = node.shape[1], bool(gain or bias)
    state: dict[str, Any] = {"running_mean": mean, "running_var": variance}
    if affine:
        state["weight"] = gain or np.ones(channels, np.float32)
        state["bias"] = bias or np.zeros(channels, np.float32)
    settings = unless_default(momentum=(node.attrs["rolling_rate"], 0.1), affine=(affine, True))
    layer = f"nn.BatchNorm{max(len(node.shape) - 2, 1)}d"
    return out.layer(node, "bn", call(layer, str(channels), **epsilon, **settings), state)


@TABLE.register("PRelu")
def prelu(out: ModuleWriter, node: Node) -> str:
    shape = out.graph.shapes[node.inputs[1]]
    if not (shape and out.owns_weights(node)):
        return call("F.prelu", *out.body.values(node))
    return out.layer(node, "prelu", f"nn.PReLU({shape[0]})", {"weight": node.inputs[1]})


@TABLE.register("Scale")
def scale(out: ModuleWriter, node: Node) -> str:
    text = out.body.value(node.inputs[0])
    for sign, name, shape in zip("*+", node.inputs[1:], node.input_shapes[1:], strict=False):
        if shape is not None:
            later = len(node.shape) - node.attrs["axis"] % len(node.shape) - len(shape)
            spread = f"[...{', None' * later}]" if shape and later else ""
            text += f" {sign} {out.body.operand(name)}{spread}"
    return text


def _pooling_settings(call: Call) -> dict[str, Any] | None:
    """PyTorch's arguments for a pooling, if it can say it."""
    kernel, strides, pads = (call.attrs[key] for key in ("kernel", "strides", "pads"))
    rounding, before, after = call.attrs["rounding"], pads[: len(kernel)], pads[len(kernel) :]
    count_pads = call.attrs.get("count_pads")
    if before != after:
        # Padding the end by stride - 1 more is darknet's way of rounding up.
        rounds_up = all(
            end == start + stride - 1 and end < size
            for start, end, stride, size in zip(before, after, strides, kernel, strict=True)
        )
        if count_pads or rounding != "floor" or not rounds_up:
            return None
        rounding = "ceil"
    too_wide = any(2 * pad > size for pad, size in zip(before, kernel, strict=True))
    is_small = any(size < extent for size, extent in zip(call.input_shape[2:], kernel, strict=True))
    if (
        call.op == "AvgPool" and len(kernel) == 3 and is_small
    ):  # avg_pool3d ignores the padding here
        return None
    if too_wide or rounding == "ceil_all" or len(kernel) > 3:
        return None
    return {"stride": short(strides)} | unless_default(
        padding=(short(before), 0),
        ceil_mode=(rounding == "ceil", False),
        count_include_pad=(count_pads is not False or not any(before), True),
    )


@TABLE.register("MaxPool", "AvgPool", when=_pooling_settings)
def pool(out: ModuleWriter, node: Node) -> str:
    kernel = node.attrs["kernel"]
    function = f"F.{'max' if node.op == 'MaxPool' else 'avg'}_pool{len(kernel)}d"
    settings = _pooling_settings(node) or {}
    return call(function, *out.body.values(node), literal(short(kernel)), **settings)


@TABLE.register("Upsample", when=lambda call: len(call.shape) <= 5)
def upsample(out: ModuleWriter, node: Node) -> str:
    # Plain "nearest" can land a cell short unless the factor is a power of 2.
    factors = node.attrs["factors"]
    exact = {} if all(factor.bit_count() == 1 for factor in factors) else {"mode": "nearest-exact"}
    return call("F.interpolate", *out.body.values(node), scale_factor=short(factors), **exact)


@TABLE.register("Reduce")
def reduce(out: ModuleWriter, node: Node) -> str:
    method = "amax" if node.attrs["kind"] == "max" else node.attrs["kind"]
    axes, keep = node.attrs["axes"], unless_default(keepdim=(node.attrs["keep"], False))
    return call(f"{out.body.value(node.inputs[0])}.{method}", literal(short(axes)), **keep)


@TABLE.register("Reshape")
def reshape(out: ModuleWriter, node: Node) -> str:
    x = out.body.value(node.inputs[0])
    sizes = [str(size or f"{x}.shape[{axis}]") for axis, size in enumerate(node.attrs["shape"])]
    return call(f"{x}.reshape", *sizes or ["()"])


@TABLE.register("Concat")
def concat(out: ModuleWriter, node: Node) -> str:
    return call("torch.cat", f"[{', '.join(out.body.values(node))}]", dim=node.attrs["axis"])


@TABLE.register("Slice")
def take_slice(out: ModuleWriter, node: Node) -> str:
    return out.body.sliced(node)


@TABLE.register("Pad")
def pad(out: ModuleWriter, node: Node) -> str:
    pads, rank = node.attrs["pads"], len(node.shape)
    first = next((axis for axis in range(rank) if any(pads[axis::rank])), rank)
    last_first = tuple(n for axis in reversed(range(first, rank)) for n in pads[axis::rank])
    arguments, value = [*out.body.values(node), literal(last_first)], node.attrs["value"]
    if value == single(LOWEST):
        return call("F.pad", *arguments, "value=torch.finfo().min")
    return call("F.pad", *arguments, **unless_default(value=(value, 0)))


@TABLE.register("Gather")
def gather(out: ModuleWriter, node: Node) -> str:
    return call(out.helper("take"), *out.body.values(node), dim=node.axis)


@TABLE.register("TopIndices")
def top_indices(out: ModuleWriter, node: Node) -> str:
    arguments = *out.body.values(node), str(node.attrs["count"])
    return call(out.helper("top_indices"), *arguments, dim=node.attrs["axis"])


@TABLE.register("Suppress")
def suppress(out: ModuleWriter, node: Node) -> str:
    attrs = node.attrs
    settings = {key: attrs[key] for key in ("overlap", "threshold")}
    settings |= unless_default(distance_power=(attrs["distance_power"], 0), eta=(attrs["eta"], 1))
    return call(out.helper("suppress"), *out.body.values(node), **settings)


@TABLE.register("RoiPool")
def roi_pool(out: ModuleWriter, node: Node) -> str:
    return call(out.helper("roi_pool"), *out.body.values(node), **node.attrs)


@TABLE.register("Yolo")
def yolo(out: ModuleWriter, node: Node) -> str:
    attrs = node.attrs
    settings = unless_default(
        scale_xy=(attrs["scale_xy"], 1), squash=(not attrs["new_coords"], True)
    )
    anchors = len(attrs["mask"])
    return call(out.helper("yolo_head"), *out.body.values(node), anchors=anchors, **settings)
