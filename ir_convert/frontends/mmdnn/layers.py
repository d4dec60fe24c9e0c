"""MMdnn's ops. Each function takes channels-last tensors, and gives one, or several for Split."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.mmdnn.layer import Layer
from ir_convert.frontends.padding import conv_transpose, same_pads, split_pads
from ir_convert.frontends.table import Table
from ir_convert.opdef import Ints
from ir_convert.passes.cancel_transposes import to_channels_first, to_channels_last
from ir_convert.shapes import axis_index, describe
from ir_convert.windows import dilated

Function = Callable[..., Tensor | Sequence[Tensor]]
LAYERS = Table[Function]()
_reads = LAYERS.register


def read_layer(layer: Layer) -> Sequence[Tensor]:
    function = LAYERS[layer.node.op]
    try:
        inspect.signature(function).bind(layer, *layer.inputs)
    except TypeError:
        raise ModelError(f"it cannot have {len(layer.inputs)} inputs") from None
    result = function(layer, *layer.inputs)
    return [result] if isinstance(result, Tensor) else result


def _channels_first(function: Callable[..., Tensor]) -> Function:
    """Show the function its input in the IR's layout. The transposes are cancelled later."""

    @wraps(function)
    def wrapped(layer: Layer, x: Tensor) -> Tensor:
        y = function(layer, x.transpose(*to_channels_first(x.rank)) if x.rank > 2 else x)
        return y.transpose(*to_channels_last(y.rank)) if y.rank > 2 else y

    return wrapped


def _pointwise(function: Callable[[Tensor], Tensor], _: Layer, x: Tensor) -> Tensor:
    return function(x)


def _combined(op: Callable[..., Tensor], _: Layer, a: Tensor, b: Tensor, *rest: Tensor) -> Tensor:
    return reduce(op, [b, *rest], a)


_POINTWISE: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": ops.absolute,
    "Exp": ops.exp,
    "HardSigmoid": lambda x: ops.clip(x * 0.2 + 0.5, low=0, high=1),
    "Log": ops.log,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Softmax": lambda x: ops.softmax(x, axis=x.rank - 1),
    "Softplus": ops.softplus,
    "Softsign": lambda x: x / (ops.absolute(x) + 1),
    "Square": lambda x: x * x,
    "Tanh": ops.tanh,
}
_COMBINING = {"Add": ops.add, "Sub": ops.sub, "Mul": ops.mul, "Div": ops.div}
_COMBINING |= {"Max": ops.maximum, "Maximum": ops.maximum, "Minimum": ops.minimum}
LAYERS |= {name: partial(_pointwise, function) for name, function in _POINTWISE.items()}
LAYERS |= {name: partial(_combined, op) for name, op in _COMBINING.items()}


def _spatial(layer: Layer, name: str, x: Tensor) -> Ints:
    sizes = layer.ints(name, (1,) * x.rank)
    fits = x.rank > 2 and len(sizes) == x.rank and sizes[0] == sizes[-1] == 1 and min(sizes) > 0
    require(fits, f"{name} cannot be {list(sizes)} on a tensor of {x.rank} axes")
    return sizes[1:-1]


def _pads_like_tensorflow(layer: Layer) -> bool:
    """Keras and TensorFlow both put the odd cell last, whichever of these names it goes by."""
    return layer.get("auto_pad", str, "") in ("SAME_LOWER", "SAME_UPPER")


def _pads(layer: Layer, x: Tensor, extents: Ints, strides: Ints) -> Ints:
    pads = layer.ints("pads", ())
    if _pads_like_tensorflow(layer) and (layer.resized or not pads):
        return same_pads(x.shape[2:], extents, strides)
    require(pads or layer.get("auto_pad", str, "") != "SAME", "it lacks the attribute 'pads'")
    pads = pads or (0,) * (2 * x.rank)
    before, after = pads[: x.rank], pads[x.rank :]
    fits = len(pads) == 2 * x.rank and not any((before[0], before[-1], after[0], after[-1]))
    require(fits, f"pads cannot be {list(pads)}")
    return (*before[1:-1], *after[1:-1])


def _kernel(layer: Layer, key: str, array: NDArray[Any]) -> Tensor:
    """(kernel..., a, b) stored as (b, a, kernel...)."""
    return layer.store(key, np.moveaxis(array, (-1, -2), (0, 1)), decay=1)


def _window(layer: Layer, x: Tensor, weight: Tensor) -> dict[str, Any]:
    strides, dilations = _spatial(layer, "strides", x), _spatial(layer, "dilations", x)
    pads = _pads(layer, x, dilated(weight.shape[2:], dilations), strides)
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _filter(layer: Layer, key: str, x: Tensor) -> NDArray[Any]:
    require(x.rank > 2, f"it cannot slide over a tensor of shape {describe(x.shape)}")
    return layer.array(key, x.rank)


def _depthwise(layer: Layer, key: str, x: Tensor, bias: Tensor | None) -> Tensor:
    array = _filter(layer, key, x)
    weight = _kernel(layer, key, array.reshape(*array.shape[:-2], 1, -1))
    return ops.conv(x, weight, bias, groups=array.shape[-2], **_window(layer, x, weight))


@_reads("Conv")
@_channels_first
def _conv(layer: Layer, x: Tensor) -> Tensor:
    weight = _kernel(layer, "weights", _filter(layer, "weights", x))
    bias = layer.optional_vector("bias", "use_bias")
    return ops.conv(x, weight, bias, groups=layer.get("group", int, 1), **_window(layer, x, weight))


@_reads("DepthwiseConv")
@_channels_first
def _depthwise_conv(layer: Layer, x: Tensor) -> Tensor:
    return _depthwise(layer, "weights", x, layer.optional_vector("bias", "use_bias"))


@_reads("SeparableConv")
@_channels_first
def _separable_conv(layer: Layer, x: Tensor) -> Tensor:
    require(
        "bias" in layer.arrays or not layer.get("use_bias", bool, False),
        "it has a bias, which MMdnn did not save: convert the source model through ONNX instead",
    )
    x = _depthwise(layer, "depthwise_filter", x, None)
    weight = _kernel(layer, "pointwise_filter", _filter(layer, "pointwise_filter", x))
    bias, ones = layer.optional_vector("bias", "use_bias"), (1,) * (x.rank - 2)
    return ops.conv(x, weight, bias, strides=ones, dilations=ones, pads=(0, 0) * len(ones))


@_reads("ConvTranspose")
@_channels_first
def _conv_transpose(layer: Layer, x: Tensor) -> Tensor:
    weight = _kernel(layer, "weights", _filter(layer, "weights", x))
    window = _window(layer, x, weight)
    if _pads_like_tensorflow(layer):  # MMdnn records the pads of a forward convolution
        extents = dilated(weight.shape[2:], window["dilations"])
        excess = [a - b for a, b in zip(extents, window["strides"], strict=True)]
        before = split_pads([max(cells, 0) for cells in excess])[: len(excess)]
        window["pads"] = (*before, *(a - b for a, b in zip(excess, before, strict=True)))
    bias = layer.optional_vector("bias", "use_bias")
    return conv_transpose(x, weight, bias, groups=layer.get("group", int, 1), **window)


@_reads("Pool")
@_channels_first
def _pool(layer: Layer, x: Tensor) -> Tensor:
    kind = layer.get("pooling_type", str)
    require(kind in ("MAX", "AVG"), f"pooling_type cannot be {kind!r}")
    if layer.get("global_pooling", bool, False):
        return ops.global_pool(x, kind="max" if kind == "MAX" else "mean")
    require(max(_spatial(layer, "dilations", x)) == 1, "pooling cannot be dilated")
    require("kernel_shape" in layer, "it lacks the attribute 'kernel_shape'")
    kernel, strides = _spatial(layer, "kernel_shape", x), _spatial(layer, "strides", x)
    pads = _pads(layer, x, kernel, strides)
    if kind == "MAX":
        return ops.max_pool(x, kernel=kernel, strides=strides, pads=pads)
    return ops.avg_pool(x, kernel=kernel, strides=strides, pads=pads)


@_reads("BatchNorm")
@_channels_first
def _batch_norm(layer: Layer, x: Tensor) -> Tensor:
    axis = layer.get("axis", int, -1)
    require(axis in (-1, x.rank - 1), f"it normalises axis {axis}, and not the last")
    mean, variance = layer.vector("mean", "statistic"), layer.vector("var", "statistic")
    gain, bias = layer.optional_vector("scale", "scale"), layer.optional_vector("bias", "bias")
    return ops.batch_norm(x, mean, variance, gain, bias, epsilon=layer.get("epsilon", float))


@_reads("Scale", "Affine")
@_channels_first
def _scale(layer: Layer, x: Tensor) -> Tensor:
    return ops.scale(x, layer.vector("scale"), layer.optional_vector("bias", "use_bias"))


@_reads("LRN")
@_channels_first
def _lrn(layer: Layer, x: Tensor) -> Tensor:
    alpha, beta, size = layer.get("alpha", float), layer.get("beta", float), layer.get("size", int)
    return ops.lrn(x, size=size, alpha=alpha, beta=beta, bias=layer.get("bias", float, 1.0))


@_reads("PRelu")
@_channels_first
def _prelu(layer: Layer, x: Tensor) -> Tensor:
    slopes = layer.array("gamma")
    if x.rank < 3 or slopes.size in slopes.shape[-1:] or slopes.size == 1:
        return ops.prelu(x, layer.vector("gamma"))
    # Keras learns a slope for every cell unless it is told to share them.
    slopes = layer.array("gamma", x.rank - 1)
    return ops.relu(x) - ops.relu(-x) * layer.store("gamma", np.moveaxis(slopes, -1, 0))


@_reads("UpSampling2D")
@_channels_first
def _upsample(layer: Layer, x: Tensor) -> Tensor:
    return ops.upsample(x, factors=layer.ints("scales"))


@_reads("SpaceToDepth")
@_channels_first
def _space_to_depth(layer: Layer, x: Tensor) -> Tensor:
    return ops.space_to_depth(x, block=layer.get("blocksize", int))


@_reads("yolo")
@_channels_first
def _yolo(layer: Layer, x: Tensor) -> Tensor:
    anchors, classes = layer.floats("anchors"), layer.get("classes", int)
    return ops.yolo(x, anchors=anchors, mask=layer.ints("mask"), classes=classes)


@_reads("region")
@_channels_first
def _region(layer: Layer, x: Tensor) -> Tensor:
    return ops.region(
        x,
        anchors=layer.floats("anchors"),
        classes=layer.get("classes", int),
        class_scores="softmax" if layer.get("softmax", bool, True) else "sigmoid",
    )


@_reads("FullyConnected")
def _fully_connected(layer: Layer, x: Tensor) -> Tensor:
    weight = layer.store("weights", layer.array("weights", 2).T, decay=1)
    if x.rank > 2 and x.shape[-1] != weight.shape[1]:
        x = ops.flatten(x)
    return ops.dense(x, weight, layer.optional_vector("bias", "use_bias"))


@_reads("Flatten")
def _flatten(_: Layer, x: Tensor) -> Tensor:
    return x if x.rank == 2 else ops.flatten(x)


@_reads("Reshape")
def _reshape(layer: Layer, x: Tensor) -> Tensor:
    sizes = layer.ints("shape")[1:]
    # From Caffe, the attribute is channels first and only the hint is channels last.
    require(
        -1 in sizes or layer.hinted_shape in (None, sizes) or -1 in (layer.hinted_shape or ()),
        "MMdnn wrote its shape for another order of axes: convert the source model instead",
    )
    y = ops.reshape(x, shape=(0, *sizes))
    return _flatten(layer, x) if y.rank == 2 else y


@_reads("Squeeze")
def _squeeze(layer: Layer, x: Tensor) -> Tensor:
    ones = tuple(axis for axis in range(1, x.rank) if x.shape[axis] == 1)
    axes = {axis_index(axis, x.shape) for axis in layer.ints("axes", ()) or ones}
    require(axes <= set(ones), f"cannot drop axes {sorted(axes)} of {describe(x.shape)}")
    sizes = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return _flatten(layer, x) if len(sizes) == 2 else x.reshape(*sizes)


@_reads("ReduceMean", "ReduceSum")
def _reduce(layer: Layer, x: Tensor) -> Tensor:
    kind: Literal["mean", "sum"] = "mean" if layer.node.op == "ReduceMean" else "sum"
    keep = layer.get("keepdims", bool, False)
    return ops.reduce(x, kind=kind, axes=layer.ints("axes"), keep=keep)


def _axis(layer: Layer, x: Tensor) -> int:
    """MMdnn calls the channel axis 3 even on tensors that have fewer axes."""
    axis = layer.get("axis", int)
    return axis_index(-1 if axis == 3 and x.rank <= 3 else axis, x.shape)


@_reads("Concat")
def _concat(layer: Layer, first: Tensor, *others: Tensor) -> Tensor:
    return ops.concat(first, *others, axis=_axis(layer, first))


@_reads("Split")
def _split(layer: Layer, x: Tensor) -> list[Tensor]:
    axis, parts = _axis(layer, x), layer.ints("split")
    if not isinstance(layer.raw("split"), tuple):
        require(parts[0] > 0, f"cannot split into {parts[0]} parts")
        return [ops.chunk(x, parts=parts[0], index=i, axis=axis) for i in range(parts[0])]
    require(sum(parts) == x.shape[axis], f"cannot split {x.shape[axis]} into {list(parts)}")
    ends = np.cumsum(parts).tolist()
    return [x.slice(axis, end - size, end) for size, end in zip(parts, ends, strict=True)]


@_reads("Pad")
def _pad(layer: Layer, x: Tensor) -> Tensor:
    mode = layer.get("mode", str, "constant")
    require(mode.lower() == "constant", f"padding in mode {mode!r} is not supported")
    return ops.pad(x, pads=layer.ints("pads"), value=layer.get("constant_values", float, 0.0))


@_reads("Crop")
def _crop(layer: Layer, x: Tensor, like: Tensor | None = None) -> Tensor:
    border = layer.ints("border")
    fits = x.rank == len(border) == (like or x).rank == 4 and min(border) >= 0
    require(fits, f"cannot crop {describe(x.shape)} by {list(border)}")
    for axis in (1, 2):
        if like:
            start, stop = border[axis - 1], border[axis - 1] + like.shape[axis]
        else:
            start, stop = border[2 * axis - 2], max(x.shape[axis] - border[2 * axis - 1], 0)
        require(stop <= x.shape[axis], f"cannot crop {x.shape[axis]} cells to {start}:{stop}")
        x = x.slice(axis, start, stop)
    return x


@_reads("Avg")
def _average(_: Layer, first: Tensor, *others: Tensor) -> Tensor:
    return reduce(ops.add, others, first) / (1 + len(others))


@_reads("Const", "Constant")
def _constant(layer: Layer) -> Tensor:
    if "value" in layer.arrays:
        return layer.store("value", layer.array("value"), "constant")
    values = layer.floats("value")
    return layer.store("value", np.array(values[0] if len(values) == 1 else values), "constant")


@_reads("LeakyRelu")
def _leaky_relu(layer: Layer, x: Tensor) -> Tensor:
    return ops.leaky_relu(x, slope=layer.get("alpha", float))


@_reads("Relu6")
def _relu6(layer: Layer, x: Tensor) -> Tensor:
    return ops.clip(x, low=0, high=layer.get("max_value", float, 6.0))


@_reads("Elu", "ELU")
def _elu(layer: Layer, x: Tensor) -> Tensor:
    return ops.elu(x, alpha=layer.get("alpha", float, 1.0))


@_reads("Dropout")
def _dropout(layer: Layer, x: Tensor) -> Tensor:
    return ops.dropout(x, ratio=layer.get("keep_prob", float, 0.5))  # misnamed: it is the drop rate
