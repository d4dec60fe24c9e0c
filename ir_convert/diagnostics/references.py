"""Trace a model's own files in the framework that they were made for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ir_convert.backend import Arrays
from ir_convert.diagnostics.layers import layers_of
from ir_convert.diagnostics.traces import Trace
from ir_convert.errors import require
from ir_convert.files import is_binary, mapped
from ir_convert.graph import Array, Graph
from ir_convert.loading import detect_format
from ir_convert.originals import caffe, darknet, opencv
from ir_convert.passes.cut import cut
from ir_convert.vision.heads import dialect_of

FRAMEWORKS = {"caffe": ("caffe",), "darknet": ("darknet",), "opencv": ("caffe", "darknet")}
"""The formats that each reads."""

_OPENCV_DECODES = {"DetectionOutput", "Proposal", "Region", "Yolo"}
_OPENCV_NUMBERS_AS_NEXT = {"leaky", "logistic", "mish", "relu", "swish", "tanh"}
_OPENCV_EPSILON = (
    "OpenCV's batch norm divides by sqrt(variance + 1e-6), as neither darknet does, so expect "
    "differences where variances are small"
)


@dataclass(frozen=True)
class Reference:
    """A framework, and the part of a model that it computes in the same form as the engine."""

    framework: str
    files: Sequence[Path]
    model: Graph
    notes: list[str]

    @classmethod
    def of(cls, framework: str, model: Graph, files: Sequence[Path]) -> Reference:
        formats = FRAMEWORKS[framework]
        require(
            files and detect_format(files) in formats and not is_binary(mapped(files[0])),
            f"{framework} needs the original files of a {' or '.join(formats)} model",
        )
        require(not model.metadata.get("untrained"), f"{framework} needs the model's weights")
        require(
            not model.metadata.get("deployed"),
            f"{framework} runs the bare network: leave out --boxes and --preprocess",
        )
        unlike = _OPENCV_DECODES if framework == "opencv" else set()
        if framework == "darknet" and dialect_of(model) == "alexeyab":
            unlike = {"Region"}
        spoilt: dict[str, None] = {}  # the results of those ops, and all that follow from them
        for node in model.nodes:
            if node.op in unlike or not spoilt.keys().isdisjoint(node.inputs):
                spoilt[node.output] = None
        has_norms = dialect_of(model) and any(node.op == "BatchNorm" for node in model.nodes)
        notes = [_OPENCV_EPSILON] if framework == "opencv" and has_norms else []
        if not spoilt:
            return cls(framework, files, model, notes)
        feeding = (name for x in spoilt for name in model.producers[x].inputs)
        ends = [x for x in (*model.outputs, *feeding) if x in model.producers and x not in spoilt]
        heads = [node.layer for node in model.nodes if node.op in unlike]
        note = f"not compared: {', '.join(heads)}, whose result {framework} lays out its own way"
        return cls(framework, files, cut(model, ends), [*notes, note])

    def trace(self, inputs: Arrays) -> Trace:
        structure, weights = self.files[0], next(iter(self.files[1:]), None)
        if self.framework == "caffe":
            runtime, tensors = caffe.version(), caffe.run(structure, weights, inputs)
        elif self.framework == "darknet":
            tensors = darknet.run(structure, weights, inputs, dialect=dialect_of(self.model))
            runtime = darknet.version()
        else:
            found = opencv.run(structure, weights, inputs)
            runtime, tensors = opencv.version(), self._from_opencv(found)
        return Trace(runtime, {}, tensors, notes=self.notes)

    def _from_opencv(self, results: Arrays) -> dict[str, Array]:
        """OpenCV's layers under the names of our tensors, beside its own."""
        renamed = {f"OpenCV's {name}": array for name, array in results.items()}
        if not dialect_of(self.model):
            layers = (layer for layer in layers_of(self.model) if layer.name in results)
            return renamed | {layer.outputs[0]: results[layer.name] for layer in layers}
        for name, array in results.items():
            if found := re.fullmatch(r"(\w+)_(\d+)", name):
                renamed[f"layer_{int(found[2]) - (found[1] in _OPENCV_NUMBERS_AS_NEXT)}"] = array
        return renamed
