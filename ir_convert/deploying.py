"""Build what surrounds a network into its graph, so that every export has it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from ir_convert.backend import find_backend
from ir_convert.draft import Draft, Tensor
from ir_convert.errors import ModelError, require, warn
from ir_convert.files import StrPath
from ir_convert.graph import Graph
from ir_convert.passes import detections
from ir_convert.passes.cut import prune
from ir_convert.passes.free_size import with_free_size
from ir_convert.passes.legalize import legalize
from ir_convert.passes.measure import length
from ir_convert.passes.preprocess import preprocessed
from ir_convert.passes.rename import renamed_away
from ir_convert.passes.replay import Replay
from ir_convert.shapes import Free, describe, is_free
from ir_convert.vision.heads import Selection
from ir_convert.vision.labels import with_labels
from ir_convert.vision.preprocessing import Mean, Preprocessing, choose_fit, image_input
from ir_convert.vision.resizing import Resizing

Boxes = Literal["decoded", "nms", "opencv"]
_OUR_NAMES = ("image", "image_size", "boxes", "scores", "detections")


def deploy(
    model: Graph,
    *,
    boxes: Boxes | None = None,
    threshold: float | None = None,
    nms: float | None = None,
    preprocess: bool = False,
    letterbox: bool | None = None,
    mean: Mean | None = None,
    scale: float | None = None,
    bgr: bool | None = None,
    free_size: bool | None = None,
    fold_batch_norm: bool = False,
    labels: StrPath | Sequence[str] | None = None,
) -> Graph:
    """The model made ready for use, to `save` in any format. docs/deploy.md has the layouts.

    Args:
        boxes: End a detector in "decoded" boxes and scores, in the detections left after "nms",
            or in the rows that "opencv" 4 gave.
        threshold: The score that a detection must exceed.
        nms: The overlap past which the worse of two boxes is dropped. 0 keeps all.
        preprocess: Take (images, height, width, channels) RGB pixels of 0 to 255, of any size.
        letterbox: Whether images keep their aspect. Without `preprocess`, a letterbox adds the
            input `image_size`, with which boxes are made relative to the image.
        mean, scale, bgr: The network takes (pixel - mean) * scale, in this channel order.
        free_size: Let the network run at any height and width. The default for "opencv" rows.
        fold_batch_norm: Merge each batch norm into the layer before it.
        labels: Class names, or a file of them.

    What is left at None is as in the model's own framework.
    """
    boxes = boxes or ("nms" if nms is not None or threshold is not None else None)
    require(boxes in (None, *get_args(Boxes)), f"boxes must be one of {get_args(Boxes)}")
    require(
        boxes == "nms" or (nms is None and threshold is None),
        f"a threshold or an overlap goes with boxes 'nms', not {boxes!r}",
    )
    if labels is not None:
        model = with_labels(model, labels)
    if fold_batch_norm:
        from ir_convert.passes.fold_batch_norm import fold_batch_norm as fold

        model = fold(model)
    if boxes:
        detections.require_detector(model)
    if boxes == "opencv":
        letterbox = bool(letterbox)  # OpenCV's scripts stretch, whatever the fork did
    if free_size:
        model = with_free_size(model)
    elif free_size is None and boxes == "opencv" and not preprocess:
        model = _free_if_possible(model)

    try:
        steps = Preprocessing.of(model, letterbox=letterbox, mean=mean, scale=scale, bgr=bgr)
        model = replace(model, metadata={**model.metadata, "preprocess": steps.as_metadata()})
    except ModelError:  # many models take no images, or do not say how
        if preprocess or any(value is not None for value in (mean, scale, bgr)):
            raise
    if not boxes and not preprocess:
        return model
    selection = Selection.of(model, threshold, nms) if boxes == "nms" else None
    boxed = choose_fit(model, letterbox) == "letterbox" and boxes != "opencv"
    return _surrounded(model, steps if preprocess else None, boxes, selection, boxed)


def _surrounded(
    model: Graph,
    steps: Preprocessing | None,
    boxes: Boxes | None,
    selection: Selection | None,
    letterboxed: bool,
) -> Graph:
    """The model between its preprocessing and its box decoding, as one graph."""
    name = image_input(model)
    kept = set() if steps else {name}  # the names that users of the result still see
    if boxes not in ("decoded", "nms"):
        kept.update(model.outputs)
    model = renamed_away(prune(model), [ours for ours in _OUR_NAMES if ours not in kept])
    ((name, shape),) = model.inputs.items()
    draft, free = Draft(), is_free(*shape[2:])
    replay = Replay(model, draft, inputs={} if steps else None)
    size: tuple[Any, Any] | None = None
    if steps:
        pixels = draft.input("image", (shape[0], Free(shape[2]), Free(shape[3]), shape[1]))
        with draft.layer("preprocess"):
            replay.tensors[name] = preprocessed(pixels, steps, resize=not free)
            size = None if free else (length(pixels, 1), length(pixels, 2))
    elif letterboxed and boxes:
        given = draft.input("image_size", (shape[0], 2))
        size = given.slice(1, 0, 1), given.slice(1, 1)
    image = replay.run().tensors[name]

    shares = _shares(image, size) if size and letterboxed and boxes else None
    if selection:
        outputs = detections.best_boxes(replay, image, shares, selection)
    elif boxes == "decoded":
        outputs = detections.all_boxes(replay, image, shares, None)
    elif boxes == "opencv":
        outputs = detections.opencv_rows(replay, image)
    else:
        outputs = {name: replay.tensors[name] for name in model.outputs}
    facts = {"preprocess": bool(steps), "boxes": boxes, **(vars(selection) if selection else {})}
    metadata = {**model.metadata, "deployed": facts, "fixed_size": True}
    return prune(draft.finish(outputs, metadata))


def _shares(image: Tensor, size: tuple[Tensor, Tensor]) -> detections.Shares:
    """How much of the network's input a letterboxed image of this size takes up."""
    with image.builder.layer("letterbox"):
        net = length(image, 2), length(image, 3)
        height, width = Resizing("letterbox").scaled(size, net)
        return (height / net[0]).reshape(-1, 1), (width / net[1]).reshape(-1, 1)


def _free_if_possible(model: Graph) -> Graph:
    """Scripts for OpenCV feed a darknet model any size they like, whatever its cfg says."""
    try:
        free = with_free_size(model)
        if table := find_backend("onnx").table:
            legalize(free, table.supports)
    except ModelError:
        warn(f"the model takes only {describe(model.inputs[image_input(model)][2:])} images")
        return model
    return free
