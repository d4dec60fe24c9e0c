"""Spellings that mean different things in different forks, settled from what the files show."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from ir_convert.errors import ModelError, require
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.caffe.caffemodel import Caffemodel
from ir_convert.frontends.caffe.net import Layer, Net
from ir_convert.frontends.caffe.priors import prior_sizes
from ir_convert.frontends.caffe.windows import window
from ir_convert.frontends.caffe.wiring import Step, Value, Wiring
from ir_convert.opdef import Ints
from ir_convert.ops.detection import cell_priors

HED_DATA_LAYER = "ImageLabelmapData"
_KEEP_CELLS_IN_PLACE = {
    *("AbsVal", "BNLL", "BatchNorm", "Bias", "Clip", "Concat", "Dropout", "ELU", "Eltwise", "Exp"),
    *("LRN", "Log", "MVN", "Normalize", "PReLU", "Power", "ReLU", "Scale", "Sigmoid", "Slice"),
    *("Softmax", "Split", "Swish", "TanH", "Threshold"),
}


class _Grid(NamedTuple):
    """Where a map's cells lie, on one axis: cell i is at start + i * step in the `root` map."""

    root: Step
    start: Fraction = Fraction(0)
    step: Fraction = Fraction(1)


class Forks:
    """Each question is settled for the whole net, when the first layer that raises it is built."""

    def __init__(
        self, net: Net, wiring: Wiring, model: Caffemodel | None, options: ReadOptions
    ) -> None:
        self._net, self._steps, self._model, self._options = net, wiring.steps, model, options

    def crop_offsets(self, layer: Layer) -> Ints:
        """The offsets of a Crop layer that states none; nothing if they are BVLC's zeros."""
        if layer.spec.HasField("crop_param") or not self._aligns_crops:
            return ()
        offsets = self._aligning_offsets.get(layer)
        require(offsets, "its two bottoms cannot be aligned by whole cells, as HED's Crop needs")
        return offsets or ()

    @cached_property
    def hed_evidence(self) -> str:
        """What shows that the net was trained by a Caffe whose Crop aligns its bottoms."""
        layers = self._net.layers
        if self._net.header.aligning_crop:
            return "the files that were merged into it showed so"
        if any(x.spec.type == HED_DATA_LAYER for x in layers) or (
            self._model and any(x.type == HED_DATA_LAYER for x in self._model.layers)
        ):
            return f"the net was trained with HED's {HED_DATA_LAYER} layer"
        if any(x.is_old and x.spec.type == "Crop" for x in layers):
            return "only the first FCN fork had a V1 CROP layer, and it aligns as HED does"
        return ""

    @cached_property
    def _aligns_crops(self) -> bool:
        evidence, matters = self.hed_evidence, any(map(any, self._aligning_offsets.values()))
        reason = evidence or "Crop has no offsets, and nothing shows that HED's fork trained it"
        guess = "hed" if evidence else "bvlc"
        return self._options.reading("crop", guess, reason, announce=matters) == "hed"

    @cached_property
    def _aligning_offsets(self) -> dict[Layer, Ints]:
        """For each bare Crop, the cell of its first bottom on which its second one starts."""
        offsets: dict[Layer, list[int]] = {}
        for axis in (0, 1):
            grids: dict[Step, _Grid] = {}
            for step in self._steps:
                below = [grids[value.writer] for value in step.bottoms]
                spec = step.layer.spec
                if spec.type == "Crop" and not spec.HasField("crop_param") and len(below) == 2:
                    (root, start, size), target = below
                    cells = (target.start - start) / size
                    if (root, size) == (target.root, target.step) and cells.denominator == 1:
                        offsets.setdefault(step.layer, []).append(int(cells))
                    grids[step] = target
                else:
                    grids[step] = _moved(step, below[0], axis) if below else _Grid(step)
        return {layer: tuple(pair) for layer, pair in offsets.items() if len(pair) == 2}

    @cached_property
    def dense_priors(self) -> bool:
        """Whether PriorBox is FaceBoxes', which shows only in how many boxes a head predicts."""
        for layer, predicted in self._box_counts():
            try:
                sizes = prior_sizes(layer.spec.prior_box_param)
            except ModelError:
                continue  # reported when that layer is built
            sparse, dense = (4 * len(cell_priors(*sizes, dense)) for dense in (False, True))
            if dense in predicted and sparse not in predicted:
                reason = f"the head of layer {layer.origin.layer!r} predicts {dense // 4} boxes"
                reason += f" a cell, where SSD makes {sparse // 4}"
                return self._options.reading("prior-box", "faceboxes", reason) == "faceboxes"
        reason = "no head predicts FaceBoxes' extra boxes"
        return self._options.reading("prior-box", "ssd", reason, announce=False) == "faceboxes"

    def _box_counts(self) -> Iterator[tuple[Layer, list[int]]]:
        """Each PriorBox, with the widths of the convolutions that may be its box head."""
        heads: dict[Step, list[Step]] = {}
        for step in self._steps:
            if step.layer.spec.type in ("DetectionOutput", "MultiBoxLoss") and step.bottoms[2:]:
                boxes, priors = _sources(step.bottoms[0]), _sources(step.bottoms[2])
                if len(boxes) == len(priors):
                    heads |= {prior: [head] for prior, head in zip(priors, boxes, strict=True)}
        for step in self._steps:
            if step.layer.spec.type == "PriorBox" and step.bottoms:
                found = heads.get(step) or _readers(step.bottoms[0])
                yield step.layer, [x.layer.spec.convolution_param.num_output for x in found]


def _moved(step: Step, grid: _Grid, axis: int) -> _Grid:
    """The grid of a layer's tops. A layer whose effect on it is unknown starts a new one."""
    spec = step.layer.spec
    if spec.type in _KEEP_CELLS_IN_PLACE:
        return grid
    if spec.type not in ("Convolution", "Deconvolution", "Pooling"):
        return _Grid(step)
    try:
        taps = window(spec.pooling_param if spec.type == "Pooling" else spec.convolution_param)
    except ModelError:
        return _Grid(step)
    kernel, stride, pad, dilation = (sizes[axis] for sizes in taps)
    centre = Fraction((kernel - 1) * dilation, 2) - pad
    if spec.type == "Deconvolution":
        return _Grid(grid.root, grid.start - centre * grid.step / stride, grid.step / stride)
    return _Grid(grid.root, grid.start + centre * grid.step, grid.step * stride)


def _sources(value: Value) -> list[Step]:
    """The layers whose tops are laid end to end in `value`, in order."""
    found: list[Step] = []
    seen, waiting = set(), [value.writer]
    while waiting:
        step = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        if step.layer.spec.type in ("Concat", "Flatten", "Permute", "Reshape", "Split"):
            waiting += [bottom.writer for bottom in reversed(step.bottoms)]
        else:
            found.append(step)
    return found


def _readers(value: Value) -> list[Step]:
    """The layers that read a blob, or any copy that a Split made along with it."""
    is_copy = value.writer.layer.spec.type == "Split"
    return [step for copy in (value.writer.tops if is_copy else [value]) for step in copy.readers]
