"""End a detector's graph in boxes: all of them, those that survive NMS, or OpenCV's rows."""

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.graph import Graph, Node
from ir_convert.passes.decode_boxes import Candidates, decode, joined
from ir_convert.passes.measure import pair, places
from ir_convert.passes.replay import Replay
from ir_convert.shapes import is_free
from ir_convert.vision.heads import Selection, darknet_heads, dialect_of, ssd_output

Shares = tuple[Tensor, Tensor]
"""The share of the input's height and of its width that a letterboxed image takes.

Each is (images, 1), or (1, 1) if all images have one size.
"""


def require_detector(model: Graph) -> None:
    if not darknet_heads(model) and not ssd_output(model):
        raise ModelError(
            "the model gives no boxes: none of its outputs is darknet's [yolo], [Gaussian_yolo], "
            "[region] or [detection], or Caffe's DetectionOutput"
        )


def all_boxes(
    replay: Replay, image: Tensor, shares: Shares | None, threshold: float | None
) -> dict[str, Tensor]:
    """`boxes` (images, count, [x, y, w, h]) and `scores` (images, count, classes)."""
    heads = darknet_heads(replay.graph)
    require(heads, "this model decodes and suppresses its boxes itself: ask for nms, or for none")
    classes = sorted({head.attrs["classes"] for head in heads})
    require(len(classes) == 1, f"the heads disagree on the number of classes: {classes}")
    found = [_decoded(replay, head, image, threshold) for head in heads]
    with replay.draft.layer("boxes"):
        centres, sizes, _, scores = map(joined, zip(*found, strict=True))
        if shares:
            height, width = (share.reshape(share.shape[0], 1, 1) for share in shares)
            centres, sizes = _unboxed(centres, sizes, pair(image, width, height))
        return {"boxes": ops.concat(centres, sizes, axis=2), "scores": scores}


def best_boxes(
    replay: Replay, image: Tensor, shares: Shares | None, selection: Selection
) -> dict[str, Tensor]:
    """`detections`: a row of image, class, score, x, y, w and h for each box that is reported."""
    if not darknet_heads(replay.graph) and (ssd := ssd_output(replay.graph)):
        with replay.draft.layer("nms"):
            attrs = {**ssd.attrs, "overlap": selection.overlap or 1}
            attrs["threshold"] = min(attrs["threshold"], selection.threshold)
            rows = replay.draft.apply(ssd.op, replay.inputs(ssd), attrs)
            return {"detections": _ssd_rows(rows, shares, selection)}
    boxes, scores = all_boxes(replay, image, shares, selection.threshold).values()
    with replay.draft.layer("nms"):
        kept = _kept(boxes.slice(2, 0, 2), boxes.slice(2, 2), scores, selection)
        return {"detections": _rows(boxes, scores, kept)}


def opencv_rows(replay: Replay, image: Tensor) -> dict[str, Tensor]:
    """What OpenCV 4's readers gave, under their names. For darknet that is, for each head, rows
    of x, y, w, h, objectness and the scores, of which those that OpenCV dropped are 0.
    """
    heads = darknet_heads(replay.graph)
    if not heads:
        return {name: replay.tensors[name] for name in replay.graph.outputs}
    outputs = {}
    for head in heads:
        centres, sizes, objectness, scores = _decoded(replay, head, image, None)
        with replay.draft.layer(head.origin):
            kept = _kept(centres, sizes, scores, _opencv_selection(head))
            rows = ops.concat(centres, sizes, objectness, scores * kept, axis=2)
            name = "yolo_" + head.output.removeprefix("layer_")
            name = "detection_out" if head.op == "Region" and len(heads) == 1 else name
            outputs[name] = rows if rows.shape[0] > 1 else rows.reshape(-1, rows.shape[2])
    return outputs


def _opencv_selection(head: Node) -> Selection:
    section = Section.of(head.origin) if head.origin else Section(head.op)
    if head.op == "Region":
        return Selection(section.real("thresh", 0.001), 0.4)
    return Selection(section.real("thresh", 0.2), section.real("nms_threshold", 0))


def _decoded(replay: Replay, head: Node, image: Tensor, threshold: float | None) -> Candidates:
    with replay.draft.layer(head.origin):
        return decode(head, replay.tensors[head.output], image, dialect_of(replay.graph), threshold)


def _unboxed(centres: Tensor, sizes: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """From relative to the input, to relative to the image in the middle of it."""
    return (centres - 0.5) / shares + 0.5, sizes / shares


def _kept(centres: Tensor, sizes: Tensor, scores: Tensor, selection: Selection) -> Tensor:
    """1 for each score that is reported, else 0."""
    if not selection.overlap:
        return scores > selection.threshold
    reach = sizes.maximum(0) / 2  # YOLOv1 can give a negative size, which overlaps nothing
    corners = ops.concat(centres - reach, centres + reach, axis=2)
    return ops.suppress(corners, scores.transpose(0, 2, 1), **vars(selection)).transpose(0, 2, 1)


def _rows(boxes: Tensor, scores: Tensor, kept: Tensor) -> Tensor:
    """Rows for the scores kept. Boxes with none go first, so that little has to be spread out."""
    images, _, classes = scores.shape
    used = ops.reduce(kept, kind="max", axes=(2,))
    owners = used * 0 + places(scores, 0).reshape(images, 1, 1)
    boxes, owners, scores, kept = (
        ops.compress(x.reshape(-1, x.shape[2]), used.reshape(-1))
        for x in (boxes, owners, scores, kept)
    )
    zeros, kept = kept * 0, kept.reshape(-1)
    which = ops.compress((zeros + places(boxes, 0).reshape(-1, 1)).reshape(-1), kept)
    labels, scores = (
        ops.compress(x.reshape(-1, 1), kept) for x in (zeros + np.arange(classes), scores)
    )
    return ops.concat(ops.gather(owners, which), labels, scores, ops.gather(boxes, which), axis=1)


def _ssd_rows(output: Tensor, shares: Shares | None, selection: Selection) -> Tensor:
    rows = output.reshape(-1, 7)
    rows = ops.compress(rows, (rows.slice(1, 2, 3) > selection.threshold).reshape(-1))
    low, high = rows.slice(1, 3, 5), rows.slice(1, 5)
    centres, sizes = (low + high) / 2, high - low
    if shares:
        by_image = pair(rows, shares[1], shares[0])
        if is_free(by_image.shape[0]) or by_image.shape[0] > 1:
            by_image = ops.gather(by_image, rows.slice(1, 0, 1).reshape(-1))
        centres, sizes = _unboxed(centres, sizes, by_image)
    return ops.concat(rows.slice(1, 0, 3), centres, sizes, axis=1)
