"""Ops that become sections without weights: pooling, joins and heads."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from math import prod

from ir_convert.errors import ModelError, require
from ir_convert.frontends.darknet.dialect import ALEXEYAB, PJREDDIE
from ir_convert.graph import Call, Node
from ir_convert.opdef import single
from ir_convert.shapes import Shape, describe, pinned
from ir_convert.windows import reached_pads, window_cells
from ir_convert_backends.darknet.chain import Chain, Place, handles, map_of
from ir_convert_backends.darknet.filters import depthwise, is_planar, on_channels, stride_keys


def _on_map(chain: Chain, node: Node, type: str, **values: object) -> Place:
    return chain.add(chain.source_map(node), type, values, map_of(node.shape))


def _keeps_batch(call: Call) -> bool:
    return len(call.shape) > 1 and call.shape[0] == call.input_shape[0]


def _moves_nothing(call: Call) -> bool:
    moved = [axis for axis in call.attrs["order"] if axis == 0 or call.input_shape[axis] > 1]
    return call.attrs["order"][0] == 0 and moved == sorted(moved)


@handles("Identity", "Reshape", when=_keeps_batch)
@handles("Transpose", when=_moves_nothing)
def same_values(chain: Chain, node: Node) -> Place:
    return chain.source(node)


@handles("Dropout")
def dropout(chain: Chain, node: Node) -> Place:
    x = chain.source(node)
    if x.shared:  # [dropout] works in the buffer of the layer before
        x = chain.route([x], x.map)
    return chain.add(x, "dropout", {"probability": node.attrs["ratio"]}, x.map)


def _pooling_keys(chain: Chain, node: Node) -> dict[str, object]:
    """darknet's `padding` is the total, and the smaller half comes first."""
    (size, width), strides, pads = (node.attrs[key] for key in ("kernel", "strides", "pads"))
    require(size == width, f"darknet has no {size}x{width} pooling window")
    sizes, counts = pinned(node.input_shape[2:]), node.shape[2:]
    # With Caffe's rounding up, the odd total gives the same windows for more input sizes.
    odd_first = node.attrs["rounding"] != "floor" or pads[2] > pads[0]
    for total in (2 * pads[0] + odd_first, 2 * pads[0] + (not odd_first)):
        found = tuple((n + total - size) // s + 1 for n, s in zip(sizes, strides, strict=True))
        if found == counts and pads[0] == pads[1]:
            padding = {} if total == size - 1 and strides[0] == strides[1] else {"padding": total}
            return {"size": size, **stride_keys(chain, strides), **padding}
    raise ModelError(
        f"no padding of darknet's pools a {describe(sizes)} map to {describe(counts)} this way"
    )


def _covers_map(call: Call) -> bool:
    return (
        is_planar(call)
        and call.attrs["kernel"] == call.input_shape[2:]
        and not any(call.attrs["pads"])
    )


def _reduces_map(call: Call) -> bool:
    return is_planar(call) and {axis % 4 for axis in call.attrs["axes"]} == {2, 3}


@handles("AvgPool", "MaxPool", when=_covers_map)
@handles("Reduce", when=lambda call: _reduces_map(call) and call.attrs["kind"] != "sum")
def global_pool(chain: Chain, node: Node) -> Place:
    if node.op == "AvgPool" or node.attrs.get("kind") == "mean":
        return _on_map(chain, node, "avgpool")
    # A square window covers an oblong map in one step only if it is padded.
    longest, shortest = max(node.input_shape[2:]), min(node.input_shape[2:])
    padding = 0 if longest == shortest else 2 * longest
    size = padding or longest
    return _on_map(chain, node, "maxpool", size=size, stride=size, padding=padding)


@handles("MaxPool", when=is_planar)
def max_pool(chain: Chain, node: Node) -> Place:
    return _on_map(chain, node, "maxpool", **_pooling_keys(chain, node))


@handles("AvgPool", when=is_planar)
def avg_pool(chain: Chain, node: Node) -> Place:
    sizes, attrs = pinned(node.input_shape[2:]), node.attrs
    window = {key: value for key, value in attrs.items() if key != "count_pads"}
    cells = window_cells(sizes, **attrs)
    is_whole = all(
        set(counts) == {size} for counts, size in zip(cells, attrs["kernel"], strict=True)
    )
    if chain.dialect is ALEXEYAB and cells == window_cells(sizes, **window, count_pads=False):
        try:
            return _on_map(chain, node, "local_avgpool", **_pooling_keys(chain, node))
        except ModelError:
            if not is_whole:
                raise
    require(is_whole, "darknet has no average with this divisor at the edges")
    pads = attrs["pads"] if attrs["rounding"] == "floor" else reached_pads(sizes, **window)
    x = chain.source_map(node)
    return depthwise(chain, x, attrs["kernel"], strides=attrs["strides"], pads=pads)


@handles("Upsample", when=lambda call: is_planar(call) and len(set(call.attrs["factors"])) == 1)
def upsample(chain: Chain, node: Node) -> Place:
    return _on_map(chain, node, "upsample", stride=node.attrs["factors"][0])


@handles("Reorg", "DepthToSpace")
@handles("SpaceToDepth", only=ALEXEYAB)
def reorg(chain: Chain, node: Node) -> Place:
    reverse = {"reverse": 1} if node.op == "DepthToSpace" else {}
    type = "reorg3d" if node.op == "SpaceToDepth" else "reorg"
    return _on_map(chain, node, type, stride=node.attrs["block"], **reverse)


@handles("CenterCrop")
def crop(chain: Chain, node: Node) -> Place:
    height, width = node.shape[2:]
    return _on_map(chain, node, "crop", crop_height=height, crop_width=width, noadjust=1)


@handles("LRN")
def normalization(chain: Chain, node: Node) -> Place:
    attrs, size = node.attrs, node.attrs["size"]
    require(
        not attrs["within_channel"] and attrs["less_channel"] == size // 2,
        f"darknet's [normalization] takes the square of channel {size // 2} off every sum",
    )
    values = {"alpha": single(attrs["alpha"] / size), "beta": attrs["beta"], "kappa": attrs["bias"]}
    return _on_map(chain, node, "normalization", size=size, **values)


@handles("L2Normalize", when=lambda call: call.attrs == {"axes": (1,), "epsilon": 0}, only=PJREDDIE)
def l2norm(chain: Chain, node: Node) -> Place:
    return _on_map(chain, node, "l2norm")


def _joins_samples(call: Call) -> bool:
    return call.axis > 0 and prod(call.shape[1 : call.axis]) == 1 and not any(call.stored)


@handles("Concat", when=_joins_samples)
def route(chain: Chain, node: Node) -> Place:
    parts = [chain.places[name] for name in node.inputs]
    maps = [part.map for part in parts if part.map]
    is_map = len(maps) == len(parts) and len({shape[1:] for shape in maps}) == 1
    return chain.route(parts, (sum(shape[0] for shape in maps), *maps[0][1:]) if is_map else None)


@handles("Chunk", when=on_channels, only=ALEXEYAB)
def route_group(chain: Chain, node: Node) -> Place:
    values = {"groups": node.attrs["parts"], "group_id": node.attrs["index"]}
    return chain.route([chain.source_map(node)], map_of(node.shape), **values)


def _pairs_cells(call: Call) -> bool:
    return not any(call.stored) and call.input_shapes[0] == call.input_shapes[1]


@handles("Add", when=_pairs_cells)
@handles("Mul", when=_pairs_cells, only=ALEXEYAB)
def cell_by_cell(chain: Chain, node: Node) -> Place:
    earlier, later = sorted((chain.source(node, i) for i in (0, 1)), key=lambda x: x.position)
    require(later.map and later.map == earlier.map, "darknet cannot reshape its inputs to agree")
    type = "shortcut" if node.op == "Add" else "sam"
    return chain.join(later, earlier, type, {"activation": "linear"}, later.map)


def _factors(call: Call) -> tuple[int, bool] | None:
    """The input of a product that is broadcast, and whether it varies by place, not by channel."""
    if len(call.shape) != 4 or any(call.stored) or call.shape not in call.input_shapes:
        return None
    index = 1 - call.input_shapes.index(call.shape)
    n, c, h, w = call.shape
    forms: dict[Shape | None, bool] = {(n, 1, h, w): True, (n, c, 1, 1): False}
    return (index, forms[shape]) if (shape := call.input_shapes[index]) in forms else None


@handles("Mul", when=_factors, only=ALEXEYAB)
def scale_channels(chain: Chain, node: Node) -> Place:
    index, by_place = _factors(node) or (0, False)
    factors, x = chain.source_map(node, index), chain.source_map(node, 1 - index)
    return chain.join(factors, x, "scale_channels", {"scale_wh": 1} if by_place else {}, x.map)


def _is_plain_shortcut(call: Call) -> bool:
    """AlexeyAB's darknet has no other, and can read past a `from` that has fewer channels."""
    other = call.input_shapes[1] or ()
    covers = call.shape[2:] == other[2:] and call.shape[1] <= other[1]
    return not any(call.stored) and covers and call.attrs == {"alpha": 1, "beta": 1}


@handles("Shortcut", when=lambda call: not any(call.stored), only=PJREDDIE)
@handles("Shortcut", when=_is_plain_shortcut, only=ALEXEYAB)
def shortcut(chain: Chain, node: Node) -> Place:
    x, other = chain.source_map(node), chain.source_map(node, 1)
    values = {key: value for key, value in node.attrs.items() if value != 1}
    return chain.join(x, other, "shortcut", values | {"activation": "linear"}, x.map)


def _head(chain: Chain, node: Node, x: Place, type: str, values: Mapping[str, object]) -> Place:
    """A head keeps the settings for training and decoding that its source had."""
    origin, dialect = node.origin, chain.dialect
    kept = origin.options if origin and (origin.format, origin.type) == ("darknet", type) else {}
    values = {**kept, **values}
    if tree := node.attrs.get("tree"):
        runs = tuple(len(list(run)) for _, run in groupby(node.attrs["parents"]))
        require(runs == tree, "darknet needs a tree whose groups are the runs of equal parents")
        values["tree"] = chain.trees[node.attrs["parents"]]
    else:
        values.pop("tree", None)
    foreign = dialect.other.own_keys.get(type, ())
    return chain.add(x, type, {k: v for k, v in values.items() if k not in foreign}, None)


def _spans_last_values(call: Call) -> bool:
    return call.axis > 0 and prod(call.shape[call.axis + 1 :]) == 1


@handles("Softmax", when=_spans_last_values)
def softmax(chain: Chain, node: Node) -> Place:
    groups = prod(node.shape[1:]) // node.shape[node.attrs["axis"]]
    return chain.add(chain.source(node), "softmax", {"groups": groups}, None)


@handles("Classifier")
def classifier(chain: Chain, node: Node) -> Place:
    values = {key: node.attrs[key] for key in ("groups", "temperature")}
    values |= {} if node.attrs["loss"] else {"noloss": 1}
    return _head(chain, node, chain.source(node), "softmax", values)


@handles("Cost")
def cost(chain: Chain, node: Node) -> Place:
    x = chain.source(node)
    _head(chain, node, x, "cost", {"type": node.attrs["kind"], "scale": node.attrs["scale"]})
    return replace(x, shared=True)  # [cost] leaves its own buffer empty


def _box_keys(node: Node) -> dict[str, object]:
    anchors = node.attrs["anchors"]
    return {"anchors": anchors, "num": len(anchors) // 2, "classes": node.attrs["classes"]}


@handles("Yolo", "GaussianYolo", only=ALEXEYAB)
@handles("Yolo", when=lambda call: call.attrs["scale_xy"] == 1 and not call.attrs["new_coords"])
def yolo(chain: Chain, node: Node) -> Place:
    attrs = node.attrs
    values = {"mask": attrs["mask"], **_box_keys(node), "scale_x_y": attrs["scale_xy"]}
    if node.op == "Yolo":
        type, values = "yolo", values | {"new_coords": attrs["new_coords"]}
    else:
        type, values = "Gaussian_yolo", values | {"yolo_point": attrs["point"]}
    return _head(chain, node, chain.source_map(node), type, values)


@handles("Region", when=lambda call: call.attrs["class_scores"] != "raw", only=PJREDDIE)
@handles("Region", when=lambda call: call.attrs["class_scores"] != "sigmoid", only=ALEXEYAB)
def region(chain: Chain, node: Node) -> Place:
    values = {**_box_keys(node), "coords": 4, "softmax": node.attrs["class_scores"] == "softmax"}
    return _head(chain, node, chain.source_map(node), "region", values)


@handles("GridDetection")
def detection(chain: Chain, node: Node) -> Place:
    renamed = {"num": "boxes", "softmax": "class_softmax", "sqrt": "squared"}
    values = {key: node.attrs[key] for key in ("side", "classes")}
    values |= {key: node.attrs[name] for key, name in renamed.items()}
    return _head(chain, node, chain.source(node), "detection", values | {"coords": 4})
