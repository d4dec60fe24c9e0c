"""Ops that become [convolutional] or [connected], whose kernels are square and evenly padded."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from ir_convert.errors import ModelError, require
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.graph import Call, Node
from ir_convert.shapes import Shape, check_size, describe, pinned
from ir_convert.windows import Ints, dilated, window_counts
from ir_convert_backends.darknet.chain import Chain, Numbers, Place, handles, map_of


def is_planar(call: Call) -> bool:
    return len(call.input_shape) == 4 and call.has_stored_weights


def stride_keys(chain: Chain, strides: Ints) -> dict[str, object]:
    if strides[0] == strides[1]:
        return {"stride": strides[0]}
    require(chain.dialect is ALEXEYAB, f"only AlexeyAB's darknet has strides {describe(strides)}")
    return {"stride_y": strides[0], "stride_x": strides[1]}


def convolve(
    chain: Chain,
    x: Place,
    kernel: Numbers,
    bias: Numbers | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Place:
    """Any 2-D convolution. What darknet cannot say is said with zeros in a larger kernel."""
    assert x.map
    (channels, *sizes), (filters, _, *taps) = x.map, kernel.shape
    extent = dilated(tuple(taps), dilations)
    counts = window_counts(tuple(sizes), extent, strides, pads)
    if extent == (1, 1) and not any(pads) and strides != (1, 1):
        # darknet reads the input of a 1x1 convolution as if it had no stride and no padding.
        keys = {"size": 1, **stride_keys(chain, strides)}
        x = chain.add(x, "maxpool", keys, (channels, *counts))
        sizes, strides = list(counts), (1, 1)
    values: dict[str, object] = {"filters": filters}
    size, step = taps[0], dilations[0]
    is_square = taps == [size, size] and dilations == (step, step)
    is_centred = size % 2 == 1 and pads == (size // 2 * step,) * 4
    if step > 1 and is_square and is_centred and chain.dialect is ALEXEYAB:
        values |= {"size": size, "pad": 1, "dilation": step}
    else:
        size, padding = _square_window(tuple(sizes), extent, strides, pads, counts)
        kernel = _embedded(kernel, size, (padding - pads[0], padding - pads[1]), dilations)
        values |= {"size": size} | ({"pad": 1} if padding == size // 2 else {"padding": padding})
    values |= stride_keys(chain, strides) | ({"groups": groups} if groups > 1 else {})
    bias = np.zeros(filters, np.float32) if bias is None else bias
    values["activation"] = "linear"
    return chain.add(x, "convolutional", values, (filters, *counts), weight=kernel, bias=bias)


def _square_window(
    sizes: Shape, extent: Ints, strides: Ints, pads: Ints, counts: Shape
) -> tuple[int, int]:
    """The size and padding of a window that covers this one, and stops at the same places."""
    # The count of windows depends only on the slack: the total padding less the window's size.
    # The source's own slacks come first, since they hold for any input size.
    axes = 0, 1
    slacks = [sum(pads[axis::2]) - extent[axis] for axis in axes]
    slacks += [(counts[axis] - 1) * strides[axis] - sizes[axis] for axis in axes]
    for slack in slacks:
        if all((sizes[axis] + slack) // strides[axis] + 1 == counts[axis] for axis in axes):
            padding = max(max(pads[axis], slack + extent[axis] - pads[axis]) for axis in axes)
            if 2 * padding - slack == 1 and (padding or strides != (1, 1)):
                padding += 1  # darknet would ignore the padding and stride of a 1x1 kernel
            return 2 * padding - slack, padding
    raise ModelError(
        f"no square, evenly padded kernel takes a {describe(sizes)} map to {describe(counts)}"
    )


def _embedded(kernel: Numbers, size: int, corner: Ints, dilations: Ints) -> Numbers:
    if kernel.shape[2:] == (size, size):
        return kernel
    check_size((*kernel.shape[:2], size, size))
    square = np.zeros((*kernel.shape[:2], size, size), np.float32)
    spaced = square[..., corner[0] :: dilations[0], corner[1] :: dilations[1]]
    spaced[..., : kernel.shape[2], : kernel.shape[3]] = kernel
    return square


def depthwise(chain: Chain, x: Place, taps: Ints = (1, 1), **window: Ints) -> Place:
    """The mean of each window of each channel: by default, x itself in a layer of its own."""
    require(x.map, "darknet can do this only to a map, and here it has a bare vector")
    assert x.map
    kernel = np.full((x.map[0], 1, *taps), 1 / prod(taps), np.float32)
    return convolve(chain, x, kernel, None, groups=x.map[0], **window)


@handles("Conv", when=is_planar)
def conv(chain: Chain, node: Node) -> Place:
    x = chain.source_map(node)
    return convolve(chain, x, chain.weights(node, 1), chain.optional_weights(node, 2), **node.attrs)


@handles("ConvTranspose", when=is_planar)
def conv_transpose(chain: Chain, node: Node) -> Place:
    """One convolution for each cell of a stride x stride block, and [reorg] to lay them out.

    pjreddie's darknet crashes on loading a [deconvolutional], and AlexeyAB's has none.
    """
    x, attrs = chain.source_map(node), node.attrs
    stride, groups, (filters, *sizes) = attrs["strides"][0], attrs["groups"], pinned(node.shape[1:])
    require(
        attrs["strides"][1] == stride and not any(size % stride for size in sizes),
        "darknet needs equal strides, and an output that is a whole number of them",
    )
    weight = chain.weights(node, 1)
    taps, before, after = [], [], []
    for axis in (0, 1):
        lead, count = attrs["pads"][axis], weight.shape[2 + axis]
        # Tap t carries input cell i to output cell stride * (i + shift) + phase.
        shift, phase = np.divmod(np.arange(count) * attrs["dilations"][axis] - lead, stride)
        growth = sizes[axis] // stride - node.input_shape[2 + axis]
        before.append(max(int(shift.max()), 0))
        after.append(max(growth - int(shift.min()), growth, 0))
        taps.append((phase, before[-1] - shift, before[-1] + after[-1] - growth + 1))
    (row_phase, row, height), (column_phase, column, width) = taps
    shape = (stride, stride, filters, len(weight), height, width)
    check_size(shape)
    kernel = np.zeros(shape, np.float32)
    for group, part in enumerate(np.split(weight, groups)):
        inputs, outputs = (slice(group * n, (group + 1) * n) for n in part.shape[:2])
        kernel[row_phase[:, None], column_phase, outputs, inputs, row[:, None], column] = (
            part.transpose(2, 3, 1, 0)
        )
    bias = chain.optional_weights(node, 2)
    bias = None if bias is None else np.tile(bias, stride * stride)
    y = convolve(chain, x, kernel.reshape(-1, *shape[3:]), bias, pads=(*before, *after))
    if stride == 1:
        return y
    return chain.add(y, "reorg", {"stride": stride, "reverse": 1}, map_of(node.shape))


def _pads_maps_with_zeros(call: Call) -> bool:
    pads = call.attrs["pads"]
    return len(pads) == 8 and not any((*pads[::4], call.attrs["value"]))


@handles("Pad", when=_pads_maps_with_zeros)
def pad(chain: Chain, node: Node) -> Place:
    x, pads = chain.source_map(node), node.attrs["pads"]
    if pads[1] or pads[5]:
        x = _pick_channels(chain, x, np.arange(node.shape[1]) - pads[1])
    margins = (*pads[2:4], *pads[6:])
    return depthwise(chain, x, pads=margins) if any(margins) else x


def _pick_channels(chain: Chain, x: Place, channels: NDArray[np.int_]) -> Place:
    """These channels of x, with zeros for any that it lacks."""
    assert x.map
    check_size((len(channels), x.map[0]))
    kernel = (channels[:, None] == np.arange(x.map[0])).astype(np.float32)
    return convolve(chain, x, kernel[..., None, None])


def on_channels(call: Call) -> bool:
    return len(call.shape) in (2, 4) and call.axis == 1


@handles("Slice", when=on_channels)
def slice_(chain: Chain, node: Node) -> Place:
    start, stop, step = (node.attrs[key] for key in ("start", "stop", "step"))
    return _pick_channels(
        chain, chain.source_map(node), np.arange(node.input_shape[1])[start:stop:step]
    )


@handles("ChannelShuffle")
def channel_shuffle(chain: Chain, node: Node) -> Place:
    order = np.arange(node.shape[1]).reshape(node.attrs["groups"], -1).T
    return _pick_channels(chain, chain.source_map(node), order.ravel())


def _is_flat(call: Call) -> bool:
    return len(call.input_shape) == len(call.shape) == 2 and call.has_stored_weights


@handles("Dense", "MatMul", when=_is_flat)
def connected(chain: Chain, node: Node) -> Place:
    matrix, bias, size = chain.weights(node, 1), chain.optional_weights(node, 2), node.shape[1]
    return chain.add(
        chain.source(node),
        "connected",
        {"output": size, "activation": "linear"},
        (size, 1, 1),
        weight=matrix if node.op == "Dense" else matrix.T,
        bias=np.zeros(size, np.float32) if bias is None else bias,
    )


def _is_local(call: Call) -> bool:
    (size, width), (stride, other), pads = (call.attrs[k] for k in ("kernel", "strides", "pads"))
    is_padded_as_darknet = not any(pads) or (size == 3 and pads == (1, 1, 1, 1))
    return call.has_stored_weights and (size, stride) == (width, other) and is_padded_as_darknet


@handles("LocalConv", when=_is_local, only=ALEXEYAB)  # pjreddie's overruns its workspace
def local(chain: Chain, node: Node) -> Place:
    size, stride, padding = (node.attrs[key][0] for key in ("kernel", "strides", "pads"))
    values = {"filters": node.shape[1], "size": size, "stride": stride, "pad": padding}
    arrays = {"weight": chain.weights(node, 1), "bias": chain.weights(node, 2)}
    x = chain.source_map(node)
    return chain.add(x, "local", values | {"activation": "linear"}, map_of(node.shape), **arrays)
