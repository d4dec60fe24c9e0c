"""ONNX's protobuf messages, and the few constructors that writing a model needs."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import onnx as proto
else:
    # Importing the onnx package takes longer than converting most models. Its schema loads at once.
    proto = SimpleNamespace(
        **run_path(str(Path(find_spec("onnx").origin).parent / "onnx_ml_pb2.py"))
    )

__all__ = ["IR_VERSIONS", "node", "proto", "raw_bytes", "tensor_header", "value_info"]

IR_VERSIONS = {13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10}
"""For each opset that can be written, the oldest version of the file format that holds it."""

_DATA_TYPES = {"bool": "BOOL", "float16": "FLOAT16", "float32": "FLOAT", "int64": "INT64"}


def tensor_header(name: str, array: NDArray[Any]) -> proto.TensorProto:
    """A tensor without its data."""
    data_type = proto.TensorProto.DataType.Value(_DATA_TYPES[array.dtype.name])
    return proto.TensorProto(name=name, dims=array.shape, data_type=data_type)


def raw_bytes(array: NDArray[Any]) -> memoryview:
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C").reshape(-1).view("B").data


def value_info(
    name: str, data_type: int, sizes: Sequence[int | str | None]
) -> proto.ValueInfoProto:
    """A size is a number, a symbol, or None if nothing is known of it."""
    info = proto.ValueInfoProto(name=name)
    tensor = info.type.tensor_type
    tensor.elem_type = data_type
    tensor.shape.SetInParent()
    for size in sizes:
        tensor.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})
    return info


def node(
    op: str, inputs: Sequence[str], outputs: Sequence[str], attrs: Mapping[str, Any]
) -> proto.NodeProto:
    """A node named after its first output."""
    attributes = [_attribute(name, attrs[name]) for name in sorted(attrs)]
    return proto.NodeProto(
        op_type=op, input=inputs, output=outputs, name=outputs[0], attribute=attributes
    )


def _attribute(name: str, value: Any) -> proto.AttributeProto:
    attribute = proto.AttributeProto
    if isinstance(value, np.ndarray):
        tensor = tensor_header("", value)
        tensor.raw_data = bytes(raw_bytes(value))
        return attribute(name=name, type=attribute.TENSOR, t=tensor)
    if isinstance(value, proto.GraphProto):
        return attribute(name=name, type=attribute.GRAPH, g=value)
    if isinstance(value, str):
        return attribute(name=name, type=attribute.STRING, s=value.encode())
    if isinstance(value, float):
        return attribute(name=name, type=attribute.FLOAT, f=value)
    if isinstance(value, int):
        return attribute(name=name, type=attribute.INT, i=int(value))
    return attribute(name=name, type=attribute.INTS, ints=value)
