"""The forms of ops that are one layer of BVLC Caffe 1.0, and that move or choose values."""

from itertools import pairwise

from ir_convert.draft import END
from ir_convert.errors import require
from ir_convert.graph import Call, Node
from ir_convert.handling import (
    unless_default,
)
from ir_convert.shapes import is_free
from ir_convert_backends.caffe.net import STOCK, Net, dims


@STOCK.register("Reshape")
def reshape(net: Net, node: Node) -> None:
    net.layer(node, "Reshape", reshape_param={"shape": dims(node.attrs["shape"])})


@STOCK.register("Concat")
def concat(net: Net, node: Node) -> None:
    settings = unless_default(axis=(node.axis, 1))
    net.layer(node, "Concat", node.inputs, concat_param=settings)


def _is_caffe_slice(call: Call) -> bool:
    attrs = call.attrs
    if is_free(call.input_shape[attrs["axis"]]):  # its cuts cannot follow the end of the axis
        return bool(attrs["step"] == 1 and attrs["start"] >= 0 and attrs["stop"] == END)
    return bool(attrs["step"] == 1)


def _span(node: Node) -> tuple[int, int, int]:
    """The axis of a slice, and its first and last boundary."""
    kept = range(node.input_shape[node.axis])[node.attrs["start"] : node.attrs["stop"]]
    return node.axis, kept.start, kept.stop


@STOCK.register("Slice", when=_is_caffe_slice)
def slice_(net: Net, node: Node) -> None:
    """One layer gives this piece and all others that fit beside it."""
    axis, pieces = node.axis, dict[tuple[int, int], str]()
    for other in (node, *net.unwritten_readers(node.inputs[0])):
        if other.op == "Slice":
            other_axis, start, stop = _span(other)
            is_apart = all(stop <= first or last <= start for first, last in pieces)
            if other_axis == axis and is_apart:
                pieces[start, stop] = other.output
    cuts = sorted({0, int(node.input_shape[axis]), *(cut for piece in pieces for cut in piece)})
    tops = [pieces.get(span) for span in pairwise(cuts)]
    net.layer(node, "Slice", tops=tops, slice_param={"axis": axis, "slice_point": cuts[1:-1]})


def _picks_rows(call: Call) -> bool:
    return call.axis == 0


@STOCK.register(
    "Gather", when=lambda call: _picks_rows(call) and call.stored[0] and len(call.input_shape) == 2
)
def embed(net: Net, node: Node) -> None:
    count, size = node.input_shape
    settings = {"input_dim": count, "num_output": size, "bias_term": False}
    net.layer(node, "Embed", node.inputs[1:], node.inputs[:1], embed_param=settings)


@STOCK.register(
    "Gather", when=lambda call: _picks_rows(call) and len(call.input_shapes[1] or ()) == 1
)
def batch_reindex(net: Net, node: Node) -> None:
    net.layer(node, "BatchReindex", node.inputs)


@STOCK.register("Compress")
def filter_(net: Net, node: Node) -> None:
    net.layer(node, "Filter", node.inputs)


@STOCK.register("CropLike", when=lambda call: call.attrs["offsets"])
def crop(net: Net, node: Node) -> None:
    offsets = node.attrs["offsets"]
    offset = offsets[:1] if len(set(offsets)) == 1 else offsets
    settings = {"axis": len(node.shape) - len(offsets), "offset": offset}
    net.layer(node, "Crop", node.inputs, crop_param=settings)


@STOCK.register("ArgMax")
def arg_max(net: Net, node: Node) -> None:
    if not net.absorbable_reader(node, "TakeAlong", position=1):
        net.layer(node, "ArgMax", argmax_param=_ranking(node))


@STOCK.register("TakeAlong")
def top_values(net: Net, node: Node) -> None:
    ranking = net.graph.producers.get(node.inputs[1])
    require(
        ranking
        and (ranking.op, ranking.inputs[0]) == ("ArgMax", node.inputs[0])
        and ranking.axis == node.axis,
        "no equivalent of TakeAlong, except for the values that an ArgMax ranked",
    )
    assert ranking
    net.layer(node, "ArgMax", argmax_param={**_ranking(ranking), "out_max_val": True})


def _ranking(node: Node) -> dict[str, int]:
    return {"top_k": node.attrs["count"], "axis": node.axis}
