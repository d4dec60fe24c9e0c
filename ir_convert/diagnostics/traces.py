"""Run an export so that what happens between its layers shows."""

import ast
from collections.abc import Container, Hashable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ir_convert.arrays import read_arrays
from ir_convert.backend import Arrays, find_backend
from ir_convert.comparing.exports import open_export
from ir_convert.comparing.probes import guarded
from ir_convert.diagnostics.layers import layers_of
from ir_convert.diagnostics.recording import recorded
from ir_convert.diagnostics.scratch import scratch_folder
from ir_convert.errors import ModelError, require
from ir_convert.files import mapped, read_text
from ir_convert.graph import Array, Graph
from ir_convert.loading import load
from ir_convert.passes.cut import cut
from ir_convert.session import Session
from ir_convert.shapes import Shape, pinned

_READ_BACK = {".cfg": "darknet", ".prototxt": "caffe", ".pb": "ir"}
_NORM_VECTORS = 4


@dataclass
class Trace:
    """What another runtime computed."""

    runtime: str
    outputs: Arrays
    tensors: Arrays
    """Every result that could be seen, under the runtime's own names."""
    stored: Sequence[Array] = ()
    """The weights in the file."""
    format: str = ""
    """The backend that writes such files."""
    structure: Hashable = None
    """Equal for two files that differ only in their weights. None if the names are ours."""
    notes: list[str] = field(default_factory=list)


def trace_export(path: Path, inputs: Arrays, expected: Arrays) -> Trace:
    """Run the export whose main file is `path`. Tensors unlike any `expected` may be left out."""
    mapped(path)  # names what is missing, or only looks like a model
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return _trace_onnx(path, inputs, expected.keys())
    if suffix == ".py":
        return _trace_source(path, inputs, {array.size for array in expected.values()})
    known = ", ".join([".onnx", ".py", *_READ_BACK])
    require(suffix in _READ_BACK, f"{path}: name an export by its main file ({known})")
    return _trace_read_back(path, inputs, _READ_BACK[suffix])


def _trace_onnx(path: Path, inputs: Arrays, our_names: Set[str]) -> Trace:
    """Run a copy in which every tensor that may be one of ours is an output."""
    import onnx
    from onnx import numpy_helper

    backend = find_backend("onnx")
    model = guarded(backend.runtime, onnx.load)(path)
    graph = model.graph
    stored = {x.name: guarded("ONNX", numpy_helper.to_array)(x) for x in graph.initializer}
    taken = [x.name for x in graph.input if x.name not in stored]
    declared = {x.name for x in graph.output}
    computed = [name for node in graph.node for name in node.output if name]
    if model.producer_name == "irconv" and our_names <= set(computed):
        computed = [name for name in computed if name in our_names]  # the rest lie inside layers
    graph.output.extend(onnx.ValueInfoProto(name=x) for x in computed if x not in declared)
    with scratch_folder() as folder:
        onnx.save(model, folder / path.name, save_as_external_data=True, location="weights")
        del model, graph  # a whole copy of the weights
        run = open_export(backend, folder / path.name)[0]
        found = run(_fed(inputs, taken))
    tensors = {
        name: array.astype(np.float32, copy=False)
        for name, array in found.items()
        if isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    }
    outputs = {name: array for name, array in tensors.items() if name in declared}
    return Trace(backend.runtime, outputs, tensors, [*stored.values()])


def _trace_source(path: Path, inputs: Arrays, sizes: Container[int]) -> Trace:
    text = read_text(path)
    tree = guarded("Python", ast.parse)(text)
    imported = {x.name for node in tree.body if isinstance(node, ast.Import) for x in node.names}
    name = "keras" if "keras" in imported else "pytorch" if "torch" in imported else "numpy"
    run, runtime, _ = open_export(find_backend(name), path)
    outputs, tensors = recorded(lambda: run(inputs), str(path), sizes)
    weights = read_arrays(path.with_suffix(".npz")) if path.with_suffix(".npz").exists() else {}
    stored = list(weights.values()) if isinstance(weights, dict) else []
    # NumPy source keeps a batch norm's vectors as the rows of one array.
    stored += [row for x in stored if x.ndim == 2 and len(x) <= _NORM_VECTORS for row in x]
    return Trace(runtime, outputs, tensors, stored, name, text)


def _trace_read_back(path: Path, inputs: Arrays, name: str) -> Trace:
    """Take the layers from our own reading of the files, and the outputs from their runtime."""
    weights = path.with_suffix(find_backend(name).suffixes[-1])
    model = load(path, weights)
    origins = (node.origin for node in model.nodes if node.origin)
    if any((origin.format, origin.file) == ("mmdnn", path.name) for origin in origins):
        name = "mmdnn"
    names = [tensor for layer in layers_of(model) for tensor in layer.outputs]
    whole = cut(model, [*names, *model.outputs])
    fed = {k: _laid_out(v, whole.inputs[k]) for k, v in _fed(inputs, list(whole.inputs)).items()}
    tensors = Session(whole, backend="plain").run(fed)
    trace = Trace(
        "irconv's own reader",
        {output: tensors[output] for output in model.outputs},
        tensors,
        [parameter.data for parameter in model.parameters.values()],
        name,
        _structure(whole),
    )
    with suppress(ModelError):  # files that irconv did not write lack the names that this needs
        run, runtime, caveats = open_export(find_backend(name), path)
        trace.outputs, trace.notes = run(inputs), caveats
        if name in ("caffe", "darknet") and not caveats:
            trace.runtime = f"{runtime} (outputs) and {trace.runtime} (layers)"
    return trace


def _structure(graph: Graph) -> Hashable:
    return tuple((node.op, node.inputs, node.output, pinned(node.shape)) for node in graph.nodes)


def _fed(inputs: Arrays, taken: list[str]) -> Arrays:
    """The inputs under the names that an export takes."""
    if inputs.keys() >= set(taken):
        return {name: inputs[name] for name in taken}
    if len(inputs) != len(taken):
        raise ModelError(f"the export takes {taken}, and the model {list(inputs)}")
    return dict(zip(taken, inputs.values(), strict=True))


def _laid_out(array: Array, shape: Shape) -> Array:
    """An input for a format that has no flat tensors, or puts channels last."""
    if array.shape[1:] == shape[1:] or array.size != len(array) * np.prod(shape[1:]):
        return array
    moved = np.moveaxis(array, 1, -1) if array.ndim > 2 else array
    return moved if moved.shape[1:] == shape[1:] else array.reshape(len(array), *shape[1:])
