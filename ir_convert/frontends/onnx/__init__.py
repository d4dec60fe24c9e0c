"""Read an ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from onnx import NodeProto

from ir_convert.errors import ModelError, located, require, warn
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.dataflow import asked_shapes, needed_nodes, unknown_size
from ir_convert.frontends.onnx.model import ModelFile
from ir_convert.frontends.onnx.reader import Known, Reader
from ir_convert.frontends.onnx.walk import Walk
from ir_convert.graph import Graph, Node
from ir_convert.passes.cancel_transposes import cancel_transposes
from ir_convert.passes.fuse_idioms import fuse_idioms
from ir_convert.passes.resize import with_fixed_size, with_inputs
from ir_convert.shapes import Free, NeedsFixedSize, Shape, is_free, pinned


def read(paths: Sequence[Path], options: ReadOptions) -> Graph:
    require(len(paths) == 1, "an ONNX model is one file; its external data is found beside it")
    file = ModelFile(paths[0])
    with located(paths[0]):
        declared = [value.name for value in file.graph.output]
        outputs = declared if options.outputs is None else options.outputs
        require(outputs and all(outputs), "the model has no outputs")
        edges = [(node.input, node.output) for node in file.graph.node]
        order = needed_nodes(edges, file.inputs.keys() | file.initializers.keys(), outputs)
        nodes = [file.graph.node[index] for index in order]
        used = {*outputs, *(name for node in nodes for name in node.input)}
        names = [name for name in file.inputs if name in used or options.outputs is None]
        shapes = _input_shapes(file, names, options)
        graph = _freest(partial(_build, file, nodes, outputs, {}), shapes)
        return fuse_idioms(cancel_transposes(graph))


def _build(
    file: ModelFile,
    nodes: Sequence[NodeProto],
    outputs: Sequence[str],
    arrays: dict[str, Known],
    inputs: Mapping[str, Shape],
    assumes_batch: bool = False,
) -> Graph:
    symbols = {id(size) for shape in inputs.values() for size in shape if is_free(size)}
    reader = Reader(file.opset, file.is_ours, assumes_batch, has_one_symbol=len(symbols) < 2)
    return Walk(file, reader, arrays).build(inputs, nodes, outputs)


def _freest(build: Callable[..., Graph], shapes: Mapping[str, Shape]) -> Graph:
    """The graph with as many of its sizes free as it allows."""
    if any(is_free(*shape[2:]) for shape in shapes.values()):
        with suppress(NeedsFixedSize):
            return build(shapes)
        shapes = {name: (*shape[:1], *pinned(shape[1:])) for name, shape in shapes.items()}
    if any(is_free(*shape) for shape in shapes.values()):
        try:
            return build(shapes)
        except NeedsFixedSize as fault:
            graph = build({name: pinned(shape) for name, shape in shapes.items()})
            warn(f"{fault}, so the batch size is fixed: choose it with --input-shape")
            return with_fixed_size(graph)
    if batched := _with_free_batch(shapes):
        with suppress(ModelError):
            if freed := _checked_per_sample(build(batched, assumes_batch=True)):
                return freed
    return with_fixed_size(build(shapes))


def _input_shapes(file: ModelFile, names: Sequence[str], options: ReadOptions) -> dict[str, Shape]:
    """Each input's shape. A symbolic batch is free; other symbolic sizes must be given."""
    types = {name: value.type.tensor_type for name, value in file.inputs.items()}
    ranks = {name: len(t.shape.dim) if t.HasField("shape") else None for name, t in types.items()}
    asked = asked_shapes(options.input_shapes, ranks)
    given = {k: v for k, v in file.recorded_shapes.items() if ranks.get(k) == len(v)} | asked
    symbols: dict[tuple[str, int], Free] = {}
    shapes = {}
    for name in names:
        require(file.inputs[name].type.HasField("tensor_type"), f"input {name!r} is not a tensor")
        dims = types[name].shape.dim
        empty = any(dim.HasField("dim_value") and not dim.dim_value for dim in dims[1:])
        require(name in given or not empty, f"input {name!r} is declared empty")
        free = [axis for axis, dim in enumerate(dims) if dim.dim_value < 1]
        batch = free[:1] if 0 in free or free == [1] else []  # a sequence has its time axis first
        if name not in given and (ranks[name] is None or free != batch):
            example = [dim.dim_value if dim.dim_value > 0 else "?" for dim in dims]
            raise unknown_size(name, [1, *example[1:]] if 0 in free else example)
        sizes = list(given.get(name) or [max(dim.dim_value, 1) for dim in dims])
        for axis in batch if name in asked else free:
            sizes[axis] = symbols.setdefault((dims[axis].dim_param, sizes[axis]), Free(sizes[axis]))
        if len(dims) > 1 and 0 not in free:  # constants hold this batch; `load` changes it after
            sizes[0] = dims[0].dim_value
        shapes[name] = tuple(sizes)
    return shapes


def _with_free_batch(shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes with their first size free, if they all have the same one."""
    firsts = {shape[0] if len(shape) > 1 else 0 for shape in shapes.values()}
    if len(firsts) != 1 or 0 in firsts:
        return {}
    batch = Free(*firsts)
    return {name: (batch, *shape[1:]) for name, shape in shapes.items()}


def _checked_per_sample(graph: Graph) -> Graph | None:
    """The graph, if each sample passes through it alone: only then may a fixed batch be freed."""
    batch = next(iter(graph.inputs.values()))[0]
    if any(map(_mixes_samples, graph.nodes)):
        return None
    if not all(is_free(*shape[:1]) and shape[0] == batch for shape in graph.outputs.values()):
        return None
    with_inputs(graph, {name: (3 * batch, *shape[1:]) for name, shape in graph.inputs.items()})
    return graph


def _mixes_samples(node: Node) -> bool:
    if not any(is_free(*shape) for shape in node.input_shapes if shape):
        return False
    along_batch = node.attrs.get("axis") == 0 or 0 in node.attrs.get("axes", ())
    pads_batch = node.op == "Pad" and any(node.attrs["pads"][:: len(node.shape)])
    return (
        along_batch
        or pads_batch
        or node.attrs.get("statistics") == "batch"
        or not is_free(*node.shape[:1])
        or is_free(*node.shape[1:])
    )
