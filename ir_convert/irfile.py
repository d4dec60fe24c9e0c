"""The IR on disk: a .pb, its readable twin the .json, and the weights in one flat .npy."""

import io
import json
import re
from collections.abc import Sequence
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, get_args

import numpy as np
import xxhash
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from numpy.lib import format as npy

from ir_convert.backend import Backend
from ir_convert.draft import Draft, Tensor
from ir_convert.errors import ModelError, located, require
from ir_convert.files import mapped, raw_floats, read_text
from ir_convert.frontends import ReadOptions
from ir_convert.graph import Array, Graph, Origin, ParameterKind
from ir_convert.limits import MAX_PROTOBUF_BYTES
from ir_convert.opdef import single
from ir_convert.schema import graph as schema
from ir_convert.session import Session
from ir_convert.shapes import Free, Shape, check_size, is_free

FORMAT, VERSION = "irconv", 1
_KINDS: tuple[ParameterKind, ...] = get_args(ParameterKind)


def write(graph: Graph, path: Path) -> None:
    message = to_message(graph)
    message.weights_checksum = _write_weights(graph, path.with_suffix(".npy"))
    write_message(message, path)


def write_message(message: schema.GraphDef, path: Path) -> None:
    """Write the .pb and its .json, both byte-for-byte reproducible."""
    path.write_bytes(message.SerializeToString(deterministic=True))
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    # One line for each node keeps the file short enough to read, and its diffs small.
    members = []
    for key, value in fields.items():
        text = _json(value)
        if isinstance(value, list):
            text = "[\n  " + ",\n  ".join(map(_json, value)) + "\n ]"
        members.append(f' "{key}": {text}')
    path.with_suffix(".json").write_bytes(("{\n" + ",\n".join(members) + "\n}\n").encode())


def read(paths: Sequence[Path], options: ReadOptions) -> Graph:
    require(len(paths) <= 2, "an IR model is one .pb or .json file, and its .npy")
    path = paths[0]
    weights_path = paths[1] if len(paths) > 1 else path.with_suffix(".npy")
    message = _read_message(path)
    if not message.format:
        mmdnn = import_module("ir_convert.frontends.mmdnn")
        graph: Graph = mmdnn.convert(message, path, weights_path, options)
        return graph
    require(message.format == FORMAT, f"{path} is in the unknown format {message.format!r}")
    require(
        1 <= message.format_version <= VERSION,
        f"{path} has format version {message.format_version}, and this irconv reads up to "
        f"{VERSION}: upgrade it",
    )
    weights = _read_weights(weights_path)
    require(
        xxhash.xxh3_64_hexdigest(raw_floats(weights)) == message.weights_checksum,
        f"{weights_path} does not belong with {path}, or is damaged: its checksum differs",
    )
    with located(path):
        return from_message(message, weights)


def to_message(graph: Graph) -> schema.GraphDef:
    message = schema.GraphDef(format=FORMAT, format_version=VERSION)
    for values, shapes in (message.input, graph.inputs), (message.output, graph.outputs):
        for name, shape in shapes.items():
            dims = [{"size": int(size), "free": is_free(size)} for size in shape]
            values.add(name=name, shape={"dim": dims})
    offset = 0
    for name, parameter in graph.parameters.items():
        message.parameter.add(
            name=name,
            shape=parameter.data.shape,
            offset=offset,
            kind=_KINDS.index(parameter.kind),
            learning_rate=parameter.learning_rate,
            decay=parameter.decay,
        )
        offset += parameter.data.size
    origins: dict[Origin, int] = {}
    for node in graph.nodes:
        entry = message.node.add(name=node.output, op=node.op, input=node.inputs)
        for name, value in node.attrs.items():
            _set_attribute(entry.attr[name], value)
        if node.origin:
            entry.origin = origins.setdefault(node.origin, len(origins))
    for origin in origins:
        fields = dict(vars(origin))
        options = [{"key": key, "value": value} for key, value in fields.pop("options").items()]
        message.origin.add(**fields, option=options)
    message.metadata.update({key: json.dumps(value) for key, value in graph.metadata.items()})
    return message


def from_message(message: schema.GraphDef, weights: Array) -> Graph:
    """The graph, with every node checked as if it were built afresh."""
    draft = Draft()
    tensors = {value.name: draft.input(value.name, _shape(value.shape)) for value in message.input}
    offset = 0
    for entry in message.parameter:
        with located(f"parameter {entry.name!r}"):
            check_size(tuple(entry.shape))
            end = offset + prod(entry.shape)
            require(
                entry.offset == offset and end <= weights.size, "it is out of place in the .npy"
            )
            require(0 <= entry.kind < len(_KINDS), f"it has the unknown kind {entry.kind}")
            data, offset = weights[offset:end].reshape(entry.shape), end
            rates = single(entry.learning_rate), single(entry.decay)
            tensors[entry.name] = draft.parameter(entry.name, data, _KINDS[entry.kind], *rates)
    require(offset == weights.size, f"the .npy holds {weights.size} values, not {offset}")

    def tensor(name: str) -> Tensor:
        require(name in tensors, f"tensor {name!r} is used before anything defines it")
        return tensors[name]

    origins = []
    for source in message.origin:
        options = {option.key: option.value for option in source.option}
        place = source.file, source.line
        origins.append(Origin(source.layer, source.type, source.format, *place, options))
    for node in message.node:
        known = node.HasField("origin")
        require(not known or node.origin < len(origins), f"node {node.name!r} has no such origin")
        with located(f"node {node.name!r}"), draft.layer(origins[node.origin] if known else None):
            inputs = [tensor(name) if name else None for name in node.input]
            attrs = {name: attribute(value) for name, value in node.attr.items()}
            tensors[node.name] = draft.name(draft.apply(node.op, inputs, attrs), node.name)
    return draft.finish([tensor(value.name) for value in message.output], _metadata(message))


def _metadata(message: schema.GraphDef) -> dict[str, Any]:
    try:
        metadata = {key: json.loads(text) for key, text in sorted(message.metadata.items())}
    except (ValueError, RecursionError) as fault:
        raise ModelError(f"its metadata is not JSON: {fault}") from None
    name, labels = metadata.get("name", ""), metadata.get("labels") or []
    require(_is_text(name), "the name in its metadata is not text")
    require(
        isinstance(labels, list) and all(map(_is_text, labels)),
        "the labels in its metadata are not a list of names",
    )
    return metadata


def _is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which no file could then hold."""
    return isinstance(value, str) and not re.search("[\ud800-\udfff]", value)


def attribute(value: schema.AttrValue) -> Any:
    """An attribute as a Python value; a list becomes a tuple."""
    kind = value.WhichOneof("value")
    if kind == "list":
        return tuple(item for _, items in value.list.ListFields() for item in items)
    return getattr(value, kind) if kind else None


def _set_attribute(target: schema.AttrValue, value: object) -> None:
    if isinstance(value, tuple):
        target.list.SetInParent()
        getattr(target.list, "f" if value and isinstance(value[0], float) else "i").extend(value)
    else:
        setattr(target, {bool: "b", int: "i", float: "f", str: "text"}[type(value)], value)


def _shape(shape: schema.TensorShape) -> Shape:
    return tuple(Free(dim.size) if dim.free else dim.size for dim in shape.dim)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _read_message(path: Path) -> schema.GraphDef:
    message = schema.GraphDef()
    try:
        if path.suffix.lower() == ".pb":
            data = mapped(path)
            require(len(data) <= MAX_PROTOBUF_BYTES, f"{path} is past protobuf's limit of 2 GB")
            message.ParseFromString(bytes(data))
        else:
            json_format.Parse(read_text(path), message)
    except (DecodeError, json_format.ParseError, UnicodeError) as fault:
        raise ModelError(f"{path} is not an IR file, or is damaged: {fault}") from None
    return message


def _write_weights(graph: Graph, path: Path) -> str:
    count = sum(parameter.data.size for parameter in graph.parameters.values())
    checksum = xxhash.xxh3_64()
    with path.open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (count,)}
        )
        for parameter in graph.parameters.values():
            data = raw_floats(parameter.data)
            checksum.update(data)
            file.write(data)
    return checksum.hexdigest()


def _read_weights(path: Path) -> Array:
    data = mapped(path)
    header = io.BytesIO(data[:4096])
    try:
        require(npy.read_magic(header) == (1, 0), f"{path} is not a version 1.0 .npy file")
        shape, _, dtype = npy.read_array_header_1_0(header)
    except Exception as fault:  # NumPy lets the errors of Python's tokenizer through
        raise ModelError(f"{path} is not an .npy file: {fault}") from None
    require(len(shape) == 1 and dtype == "<f4", f"{path} is not one flat float32 array")
    expected = header.tell() + 4 * shape[0]
    require(len(data) == expected, f"{path} has {len(data):,} bytes; expected {expected:,}")
    return np.frombuffer(data[header.tell() :], "<f4")


BACKEND = Backend(
    suffixes=(".pb", ".json", ".npy"),
    write=write,
    open=lambda path: Session(read([path], ReadOptions()), backend="plain").run,
    runtime="irconv's engine",
)
