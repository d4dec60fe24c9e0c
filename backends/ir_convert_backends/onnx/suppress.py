"""Non-maximum suppression in ONNX."""

import numpy as np

from ir_convert.graph import Call, Node
from ir_convert.shapes import is_free
from ir_convert_backends.onnx.emitter import BOOL, FLOAT, INT64, Emitter


def is_standard_nms(call: Call) -> bool:
    attrs = call.attrs
    return not attrs["distance_power"] and attrs["eta"] >= 1 and 0 <= attrs["overlap"] <= 1


def standard_nms(out: Emitter, node: Node) -> None:
    scores = node.inputs[1]
    limits = (out.constant([node.attrs[key]]) for key in ("overlap", "threshold"))
    kept = out.emit("NonMaxSuppression", *node.inputs, _size(out, node, 2), *limits)
    out.result("ScatterND", _filled(out, out.emit("Shape", scores), 0), kept, _ones(out, kept))


def looped_nms(out: Emitter, node: Node) -> None:
    """NMS with a distance penalty or a falling limit, which NonMaxSuppression lacks.

    The scores above the threshold wait in one queue, by image and class and then best first. Each
    turn of a Loop keeps the head of every class and drops what overlaps it, so there are only as
    many turns as boxes kept in the busiest class.
    """
    boxes, scores = out.emit("Reshape", node.inputs[0], out.integers(-1, 4)), node.inputs[1]
    flat, count = out.emit("Reshape", scores, out.integers(-1)), _size(out, node, 2)
    queue = out.true_places(out.emit("Greater", flat, out.constant(node.attrs["threshold"])))
    queue = _sorted(out, queue, out.emit("Gather", flat, queue), largest=1)
    queue = _sorted(out, queue, out.emit("Div", queue, count), largest=0)
    length = out.emit("Shape", queue)
    start = queue, _filled(out, length, -2), out.integers(), out.constant([node.attrs["overlap"]])
    go = _has_any(out, queue)

    with out.loop(go, start, (INT64, FLOAT, INT64, FLOAT)) as loop:
        queue, worst, kept, limit = loop.state
        group = out.emit("Div", queue, count)
        before = out.emit("Slice", group, out.integers(0), out.integers(-1))
        follows = out.emit("Equal", group, out.emit("Concat", out.integers(-1), before, axis=0))
        leads = out.emit("Not", follows)
        heads = out.true_places(leads)
        turn = out.emit("CumSum", out.emit("Cast", leads, to=INT64), out.constant(0, np.int64))
        head = out.emit("Gather", heads, out.emit("Sub", turn, out.integers(1)))

        first_of_image = out.emit("Mul", out.emit("Div", group, _size(out, node, 1)), count)
        own = out.emit(
            "Gather", boxes, out.emit("Add", first_of_image, out.emit("Mod", queue, count))
        )
        overlap = _overlaps(out, own, out.emit("Gather", own, head), node.attrs["distance_power"])
        worst = out.emit("Where", out.emit("Greater", overlap, worst), overlap, worst)  # skips NaN
        if node.attrs["eta"] < 1:
            lower = out.emit("Mul", limit, out.constant(node.attrs["eta"]))
            limit = out.emit("Where", out.emit("Greater", limit, out.constant(0.5)), lower, limit)
        stay = out.true_places(out.emit("And", follows, out.emit("LessOrEqual", worst, limit)))
        kept = out.emit("Concat", kept, out.emit("Gather", queue, heads), axis=0)
        queue, worst = (out.emit("Gather", x, stay) for x in (queue, worst))
        loop.next = _has_any(out, queue), queue, worst, kept, out.emit("Identity", limit)

    kept, zeros = loop.results[2], _filled(out, out.emit("Shape", flat), 0)
    marks = out.emit("ScatterElements", zeros, kept, _ones(out, kept))
    out.result("Reshape", marks, out.emit("Shape", scores))


def _overlaps(out: Emitter, a: str, b: str, distance_power: float) -> str:
    """The measure that Suppress defines, for each pair of rows of corners."""
    emit, zero = out.emit, out.constant(0)

    def columns(x: str, start: int, stop: int) -> str:
        return emit("Slice", x, out.integers(start), out.integers(stop), out.integers(1))

    def combined(op: str, sides: str) -> str:
        both = emit(op, columns(sides, 0, 1), columns(sides, 1, 2))
        return emit("Reshape", both, out.integers(-1))

    def ratio(part: str, whole: str, positive: str) -> str:
        return emit("Where", emit("Greater", positive, zero), emit("Div", part, whole), zero)

    lows, highs = ([columns(x, at, at + 2) for x in (a, b)] for at in (0, 2))
    sides = emit("Sub", emit("Min", *highs), emit("Max", *lows))
    shared = combined("Mul", emit("Max", sides, zero))
    areas = (combined("Mul", emit("Sub", *ends)) for ends in zip(highs, lows, strict=True))
    iou = ratio(shared, emit("Sub", emit("Add", *areas), shared), shared)
    if not distance_power:
        return iou
    hull = emit("Sub", emit("Max", *highs), emit("Min", *lows))
    doubled = emit("Sub", *(emit("Add", *ends) for ends in zip(lows, highs, strict=True)))
    apart = emit("Div", doubled, out.constant(2))
    distance, diagonal = (combined("Add", emit("Mul", x, x)) for x in (apart, hull))
    penalty = emit("Pow", ratio(distance, diagonal, diagonal), out.constant(distance_power))
    return emit("Sub", iou, penalty)


def _size(out: Emitter, node: Node, axis: int) -> str:
    if is_free(node.shape[axis]):
        return out.sizes(node.inputs[1], axis, axis + 1)
    return out.integers(node.shape[axis])


def _sorted(out: Emitter, values: str, keys: str, largest: int) -> str:
    """TopK of everything is a stable sort."""
    order = out.top_indices(keys, out.emit("Shape", keys), axis=0, largest=largest)
    return out.emit("Gather", values, order)


def _has_any(out: Emitter, values: str) -> str:
    return out.emit("Cast", out.emit("Size", values), to=BOOL)


def _filled(out: Emitter, shape: str, value: float) -> str:
    return out.emit("ConstantOfShape", shape, value=np.full(1, value, np.float32))


def _ones(out: Emitter, rows: str) -> str:
    return _filled(out, out.sizes(rows, 0, 1), 1)
