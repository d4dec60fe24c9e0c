"""Tell what format some files are in, and read them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ir_convert.errors import ModelError, require
from ir_convert.files import StrPath, is_binary, mapped
from ir_convert.frontends import LayerFunction, ReadOptions
from ir_convert.graph import Graph
from ir_convert.passes.cut import cut
from ir_convert.passes.resize import resize
from ir_convert.shapes import pinned

_READERS = {
    "caffe": "ir_convert.frontends.caffe",
    "darknet": "ir_convert.frontends.darknet.reader",
    "ir": "ir_convert.irfile",
    "onnx": "ir_convert.frontends.onnx",
}
_STRUCTURE_SUFFIXES = {
    ".cfg": "darknet",
    ".prototxt": "caffe",
    ".pb": "ir",
    ".json": "ir",
    ".onnx": "onnx",
}
_WEIGHT_SUFFIXES = {".caffemodel": "caffe", ".weights": "darknet", ".npy": "ir"}


def load(
    *paths: StrPath,
    outputs: Sequence[str] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    dialect: str | None = None,
    readings: Mapping[str, str] | None = None,
    ignore_fields: Sequence[str] = (),
    layers: Mapping[str, LayerFunction] | None = None,
    partial: bool = False,
    seed: int = 0,
) -> Graph:
    """Read a model from its files: the structure first, then the weights.

    Args:
        outputs: Tensors at which to cut the graph. What they do not need is dropped.
        input_shapes: New sizes for inputs, batch included. The name "" means the first input.
        dialect: "pjreddie" or "alexeyab", where darknet's fork should not be worked out.
        readings: The meaning of spellings on which forks disagree, such as {"crop": "hed"}.
        ignore_fields: Unknown Caffe fields that you know to be harmless.
        layers: Functions that build layer types which irconv does not know.
        partial: Let layers whose weights are missing, or do not fit, start afresh for training.
        seed: Seeds the weights that start afresh.
    """
    files = _locate(paths)
    options = ReadOptions(
        outputs=[outputs] if isinstance(outputs, str) else outputs,
        input_shapes={name: pinned(shape) for name, shape in (input_shapes or {}).items()},
        dialect=dialect,
        readings=readings or {},
        ignore_fields=ignore_fields,
        layers=layers or {},
        partial=partial,
        seed=seed,
    )
    graph: Graph = import_module(_READERS[detect_format(files)]).read(files, options)
    if options.taken:
        graph = replace(graph, metadata={**graph.metadata, "readings": options.taken})
    return _cut_and_resized(graph, options)


def _cut_and_resized(graph: Graph, options: ReadOptions) -> Graph:
    """Finish what a frontend may have left undone of `outputs` and `input_shapes`."""
    first = next(iter(graph.inputs), "")
    shapes = {name or first: shape for name, shape in options.input_shapes.items()}
    if options.outputs is not None:
        dropped = set(graph.inputs)
        graph = cut(graph, options.outputs)
        dropped -= graph.inputs.keys()
        shapes = {name: shape for name, shape in shapes.items() if name not in dropped}
    changed = {name: shape for name, shape in shapes.items() if graph.inputs.get(name) != shape}
    return resize(graph, changed) if changed else graph


def _locate(paths: Sequence[StrPath]) -> list[Path]:
    require(paths, "no model files were given")
    files = [Path(path) for path in paths]
    if not files[0].is_file() and (ir := Path(f"{files[0]}.pb")).is_file():
        files[0] = ir
    return files


def detect_format(files: Sequence[Path]) -> str:
    """The format, by the first file's suffix where that is telling, and else by its content."""
    first, contents = files[0], [mapped(file) for file in files]
    suffixes = [file.suffix.lower() for file in files]
    if len(files) > 1:
        by_suffix = suffixes[0] in _WEIGHT_SUFFIXES and suffixes[1] in _STRUCTURE_SUFFIXES
        by_content = is_binary(contents[0]) and not is_binary(contents[1])
        if by_suffix or (by_content and suffixes[0] not in _STRUCTURE_SUFFIXES):
            raise ModelError(f"the arguments are swapped: give {files[1]} first, then {first}")
    if suffixes[0] in (".weights", ".npy"):
        structure = "cfg" if suffixes[0] == ".weights" else ".pb file"
        raise ModelError(f"{first} holds only weights: give its {structure} first")
    found = _STRUCTURE_SUFFIXES.get(suffixes[0]) or _sniff(contents[0])
    for file, suffix in zip(files[1:], suffixes[1:], strict=True):
        owner = _WEIGHT_SUFFIXES.get(suffix, found)
        require(owner == found, f"{file} holds {owner} weights, but {first} is a {found} model")
    return found


def _sniff(data: memoryview) -> str:
    """The format, by the first character that is not a comment, a space or a byte-order mark."""
    if is_binary(data):
        return "caffe"
    significant = re.search(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*([^#;\s\xef])", data)
    return {b"[": "darknet", b"{": "ir"}.get(significant[1] if significant else b"", "caffe")


def source_files(paths: Sequence[StrPath]) -> list[Path]:
    """Every file that loading these paths reads as the model, named or implied."""
    files = _locate(paths)
    is_lone_ir = len(files) == 1 and _STRUCTURE_SUFFIXES.get(files[0].suffix.lower()) == "ir"
    return [*files, files[0].with_suffix(".npy")] if is_lone_ir else files
