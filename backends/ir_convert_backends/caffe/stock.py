"""The forms of ops that are one or two computing layers of BVLC Caffe 1.0."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ir_convert.graph import Call, Node, Parameter
from ir_convert.handling import (
    input_names,
    stored_input,
    unless_default,
)
from ir_convert.opdef import single
from ir_convert.shapes import Shape, is_free
from ir_convert.windows import Ints, Rounding, is_symmetric, window_cells, window_counts
from ir_convert_backends.caffe.net import STOCK, Net

_PLAIN = {
    "Abs": "AbsVal",
    "Exp": "Exp",
    "Identity": "Split",
    "Log": "Log",
    "Relu": "ReLU",
    "Sigmoid": "Sigmoid",
    "Softplus": "BNLL",
    "Tanh": "TanH",
}
_POOLS = {"max": "MAX", "mean": "AVE"}
_WITH_SETTINGS: dict[str, tuple[str, str, dict[str, tuple[str, object]]]] = {
    "Dropout": ("Dropout", "dropout_param", {"dropout_ratio": ("ratio", None)}),
    "Elu": ("ELU", "elu_param", {"alpha": ("alpha", 1)}),
    "Flatten": ("Flatten", "flatten_param", {"axis": ("start", 1), "end_axis": ("end", -1)}),
    "LeakyRelu": ("ReLU", "relu_param", {"negative_slope": ("slope", 0)}),
    "Power": (
        "Power",
        "power_param",
        {"power": ("power", 1), "scale": ("scale", 1), "shift": ("shift", 0)},
    ),
    "Softmax": ("Softmax", "softmax_param", {"axis": ("axis", 1)}),
    "Tile": ("Tile", "tile_param", {"axis": ("axis", 1), "tiles": ("count", None)}),
}
"""By op: the layer, its message, and for each field the attribute and Caffe's default."""


@STOCK.register(*_PLAIN)
def plain(net: Net, node: Node) -> None:
    net.layer(node, _PLAIN[node.op])


@STOCK.register("Flatten")
def flatten(net: Net, node: Node) -> None:
    reader = net.absorbable_reader(node, "Dense")
    if reader and node.attrs["end"] in (-1, len(node.input_shape) - 1):
        inner_product(net, reader, node.inputs[0])  # that layer flattens its input itself
    else:
        with_settings(net, node)


@STOCK.register("Elu", "LeakyRelu", "Power", "Softmax", "Tile")
@STOCK.register("Dropout", when=lambda call: 0 < call.attrs["ratio"] < 1)
def with_settings(net: Net, node: Node) -> None:
    type, message, fields = _WITH_SETTINGS[node.op]
    values = {key: (node.attrs[name], usual) for key, (name, usual) in fields.items()}
    settings: dict[str, Any] = {message: unless_default(**values)}
    net.layer(node, type, **settings)


def _weights(node: Node) -> list[str]:
    return [name for name in node.inputs[1:] if name]


def _by_axis(field: str, values: Ints, usual: int | None) -> dict[str, object]:
    """A window's setting: one number for all axes, a height and a width, or one for each axis."""
    if len(set(values)) == 1:
        return unless_default(**{field: (values[:1], (usual,))})
    if len(values) == 2 and field != "dilation":
        stem = field.removesuffix("_size")
        return {f"{stem}_h": values[0], f"{stem}_w": values[1]}
    return {field: values}


def _window(node: Node, kernel: Ints) -> dict[str, object]:
    return (
        _by_axis("kernel_size", kernel, None)
        | _by_axis("stride", node.attrs["strides"], 1)
        | _by_axis("pad", node.attrs["pads"][: len(kernel)], 0)
        | _by_axis("dilation", node.attrs.get("dilations", (1,)), 1)
    )


def _is_evenly_padded(call: Call) -> bool:
    return call.has_stored_weights and is_symmetric(call.attrs["pads"])


@STOCK.register("Conv", "ConvTranspose", when=_is_evenly_padded)
def convolution(net: Net, node: Node) -> None:
    weights = _weights(node)
    settings = {
        "num_output": node.shape[1],
        **_window(node, stored_input(net.graph, node, 1).shape[2:]),
    }
    settings |= unless_default(group=(node.attrs["groups"], 1), bias_term=(len(weights) > 1, True))
    type = "Convolution" if node.op == "Conv" else "Deconvolution"
    net.layer(node, type, weights=weights, convolution_param=settings)


@STOCK.register("Im2col", when=_is_evenly_padded)
def im2col(net: Net, node: Node) -> None:
    net.layer(node, "Im2col", convolution_param=_window(node, node.attrs["kernel"]))


@STOCK.register("Dense", when=lambda call: call.has_stored_weights)
def dense(net: Net, node: Node) -> None:
    reader = net.absorbable_reader(node, "Lstm")
    if reader and reader.inputs[1] in net.written:
        _lstm(net, reader, node.inputs[0], _weights(node))
    else:
        inner_product(net, node, node.inputs[0])


def inner_product(net: Net, node: Node, source: str) -> None:
    weights = _weights(node)
    settings = unless_default(axis=(len(node.shape) - 1, 1), bias_term=(len(weights) > 1, True))
    settings["num_output"] = node.shape[-1]
    net.layer(node, "InnerProduct", [source], weights, inner_product_param=settings)


@STOCK.register(
    "Lstm", when=lambda call: call.stored[2:] == (True,) and not call.attrs["with_cell"]
)
def lstm(net: Net, node: Node) -> None:
    identity = np.eye(node.input_shape[2], dtype=np.float32)
    _lstm(net, node, node.inputs[0], [Parameter(identity, "constant")])


def _lstm(net: Net, node: Node, source: str, weights: Sequence[str | Parameter]) -> None:
    """`weights` are the matrix, and any bias, that give the input's share of the gates."""
    if len(weights) == 1:
        weights = [*weights, Parameter(np.zeros(node.input_shape[2], np.float32), "constant")]
    weights = [*weights, node.inputs[2]]
    settings = {"num_output": node.shape[2]}
    net.layer(node, "LSTM", [source, node.inputs[1]], weights, recurrent_param=settings)


def caffe_rounding(pads: Ints) -> Rounding:
    return "ceil" if any(pads) else "ceil_all"


def _pools_as_caffe(call: Call) -> bool:
    kernel, strides, pads = (call.attrs[key] for key in ("kernel", "strides", "pads"))
    if len(kernel) != 2 or not is_symmetric(pads) or pads[0] >= kernel[0] or pads[1] >= kernel[1]:
        return False
    window = call.input_shape[2:], kernel, strides, pads, caffe_rounding(pads)
    if call.op == "AvgPool":
        return window_cells(*window, count_pads=True) == window_cells(window[0], **call.attrs)
    return window_counts(*window) == call.shape[2:]


@STOCK.register("AvgPool", "MaxPool", "MaxPoolIndices", when=_pools_as_caffe)
def pooling(net: Net, node: Node) -> None:
    window = _window(node, node.attrs["kernel"])
    # Unlike a convolution's, these fields are not repeated.
    settings = {key: size[0] if isinstance(size, tuple) else size for key, size in window.items()}
    settings["pool"] = "AVE" if node.op == "AvgPool" else "MAX"
    tops: list[str | None] = [node.output]
    if node.op == "MaxPoolIndices":
        tops.insert(0, None)
    elif node.op == "MaxPool":  # its second top may serve a node that wants the indices
        others = (x for x in net.unwritten_readers(node.inputs[0]) if x.op == "MaxPoolIndices")
        tops += [other.output for other in others if other.attrs == node.attrs][:1]
    net.layer(node, "Pooling", tops=tops, pooling_param=settings)


@STOCK.register("PyramidPool", when=lambda call: call.attrs["levels"] > 1)
def pyramid(net: Net, node: Node) -> None:
    settings = {"pyramid_height": node.attrs["levels"], "pool": _POOLS[node.attrs["kind"]]}
    net.layer(node, "SPP", spp_param=settings)


@STOCK.register("GlobalPool", when=lambda call: len(call.shape) == 4)
def global_pooling(net: Net, node: Node) -> None:
    settings = {"pool": _POOLS[node.attrs["kind"]], "global_pooling": True}
    net.layer(node, "Pooling", pooling_param=settings)


def _has_epsilon_inside(call: Call) -> bool:
    return call.has_stored_weights and not call.attrs["epsilon_outside"]


@STOCK.register("BatchNorm", when=_has_epsilon_inside)
def batch_norm(net: Net, node: Node) -> None:
    attrs = node.attrs
    _, mean, variance, gain, bias = input_names(node, 5)
    settings = unless_default(
        eps=(attrs["epsilon"], single(1e-5)),
        moving_average_fraction=(round(1 - attrs["rolling_rate"], 6), 0.999),
        use_global_stats=({"frozen": True, "batch": False}.get(attrs["statistics"]), None),
    )
    factor = Parameter(np.ones(1, np.float32), "statistic")
    net.layer(node, "BatchNorm", weights=[mean, variance, factor], batch_norm_param=settings)
    _scale_and_bias(net, node, node.output, gain, bias, 1)


@STOCK.register("Scale", when=lambda call: len(call.input_shapes) > 1)
def scale(net: Net, node: Node) -> None:
    x, gain, bias = input_names(node, 3)
    _scale_and_bias(net, node, x, gain, bias, node.attrs["axis"] % max(len(node.shape), 1))


def _scale_and_bias(net: Net, node: Node, x: str, gain: str, bias: str, axis: int) -> None:
    stored, shapes = net.graph.parameters, net.graph.shapes
    is_one_layer = gain and bias in stored and shapes[gain] == shapes[bias]
    steps = [("Scale", [gain, bias])] if is_one_layer else [("Scale", [gain]), ("Bias", [bias])]
    for type, operands in steps:
        if not operands[0]:
            continue
        weights = [name for name in operands if name in stored]
        bottoms = [x, *(name for name in operands if name not in stored)]
        values = unless_default(
            axis=(axis, 1),
            num_axes=(len(shapes[operands[0]]) if len(bottoms) == 1 else 1, 1),
            bias_term=(len(operands) == 2, False),
        )
        settings: dict[str, Any] = {f"{type.lower()}_param": values}
        net.layer(node, type, bottoms, weights, **settings)
        x = node.output


@STOCK.register("PRelu", when=lambda call: call.has_stored_weights and len(call.shape) > 1)
def prelu(net: Net, node: Node) -> None:
    slope = net.graph.parameters[node.inputs[1]]
    if slope.data.shape == node.shape[1:2]:
        net.layer(node, "PReLU", weights=node.inputs[1:])
    else:
        weights = [replace(slope, data=slope.data.reshape(()))]
        net.layer(node, "PReLU", weights=weights, prelu_param={"channel_shared": True})


def _is_caffe_lrn(call: Call) -> bool:
    attrs = call.attrs
    ignores_bias = attrs["within_channel"] and attrs["bias"] != 1
    return (
        len(call.shape) == 4
        and attrs["size"] % 2
        and attrs["less_channel"] < 0
        and not ignores_bias
    )


@STOCK.register("LRN", when=_is_caffe_lrn)
def lrn(net: Net, node: Node) -> None:
    attrs = node.attrs
    settings = {"local_size": attrs["size"], "alpha": attrs["alpha"], "beta": attrs["beta"]}
    settings |= unless_default(k=(attrs["bias"], 1), norm_region=(int(attrs["within_channel"]), 0))
    net.layer(node, "LRN", lrn_param=settings)


def axes_of(axes: Ints, shape: Shape) -> Ints:
    return tuple(sorted(axis % len(shape) for axis in axes))


def _is_mvn(call: Call) -> bool:
    axes = axes_of(call.attrs["axes"], call.shape)
    return len(call.shape) == 4 and call.attrs["epsilon_outside"] and axes in ((2, 3), (1, 2, 3))


@STOCK.register("Standardize", when=_is_mvn)
def mvn(net: Net, node: Node) -> None:
    across = len(node.attrs["axes"]) == 3
    settings = unless_default(
        across_channels=(across, False), eps=(node.attrs["epsilon"], single(1e-9))
    )
    net.layer(node, "MVN", mvn_param=settings)


def is_same_shape(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes are equal, and stay so whatever the batch."""
    return a == b and [is_free(n) for n in a or ()] == [is_free(n) for n in b or ()]


_ELTWISE = {
    "Add": {},
    "Max": {"operation": "MAX"},
    "Mul": {"operation": "PROD"},
    "Sub": {"coeff": (1, -1)},
}


@STOCK.register(
    *_ELTWISE, when=lambda call: is_same_shape(*call.input_shapes) and not any(call.stored)
)
def eltwise(net: Net, node: Node) -> None:
    net.layer(node, "Eltwise", node.inputs, eltwise_param=_ELTWISE[node.op])


@STOCK.register("Greater", when=lambda call: call.stored[1] and call.input_shapes[1] == ())
def threshold(net: Net, node: Node) -> None:
    net.layer(
        node, "Threshold", threshold_param={"threshold": float(stored_input(net.graph, node, 1))}
    )


def _drops_last_axes(call: Call) -> bool:
    axes, rank = axes_of(call.attrs["axes"], call.input_shape), len(call.input_shape)
    is_last = axes == tuple(range(axes[0], rank))
    return is_last and not call.attrs["keep"] and call.attrs["kind"] != "max"


@STOCK.register("Reduce", when=_drops_last_axes)
def reduction(net: Net, node: Node) -> None:
    settings = {"operation": node.attrs["kind"].upper(), "axis": len(node.shape)}
    net.layer(node, "Reduction", reduction_param=settings)
