"""A binary NetParameter. Names and blobs are read by number; settings only when asked for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ir_convert.errors import ModelError, require
from ir_convert.files import is_binary, mapped
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.fields import Field, Word
from ir_convert.frontends.caffe.prototxt import decode_name
from ir_convert.frontends.caffe.wire import CutShort, Damaged, integers, scan
from ir_convert.schema import caffe

_NET = caffe.NetParameter.DESCRIPTOR
_LAYER = caffe.LayerParameter.DESCRIPTOR
# NVIDIA's fork stamps every layer with these enums, under numbers that BVLC gives to blocks.
_NVIDIA_FIELDS = {
    145: "forward_type",
    146: "backward_type",
    147: "forward_math",
    148: "backward_math",
}
_LAYER_LISTS = {_NET.fields_by_name[name].number for name in ("layer", "layers")}


@dataclass
class StoredLayer:
    name: str = ""
    raw_name: bytes = b""
    type: str = ""
    blobs: list[Blob] = field(default_factory=list)


@dataclass(frozen=True)
class Caffemodel:
    path: Path
    data: memoryview
    layers: list[StoredLayer]

    def fields(self) -> list[Field]:
        """Everything but the blobs, as a prototxt would give it."""
        return list(_fields(self.data, _NET))


def read_caffemodel(path: Path) -> Caffemodel:
    data = mapped(path)
    require(
        bytes(data[:4]) != b"\x89HDF", f"{path} is HDF5: have Caffe save it as a binary caffemodel"
    )
    layers: list[StoredLayer] = []
    try:
        for number, value in scan(data):
            require(
                not (number == 1 and isinstance(value, int)),
                f"{path} is a solver's state, not a caffemodel: give the .caffemodel beside it",
            )
            if number in _LAYER_LISTS and isinstance(value, memoryview):
                layers.append(StoredLayer())
                _read_layer(layers[-1], value, _NET.fields_by_number[number].message_type)
    except Damaged as fault:
        raise ModelError(f"{path} {_damage(data, fault)}") from None
    require(layers, f"{path} holds no layers: it is not a caffemodel")
    return Caffemodel(path, data, layers)


def _read_layer(layer: StoredLayer, data: memoryview, message: Any) -> None:
    for number, value in scan(data):
        known = message.fields_by_number.get(number)
        if not known or isinstance(value, int):
            continue
        if known.name == "name":
            layer.name, layer.raw_name = decode_name(value), bytes(value)
        elif known.name == "type":
            layer.type = decode_name(value)
        elif known.name == "blobs":
            layer.blobs.append(Blob.decode(value))
        elif known.name == "layer":
            _read_layer(layer, value, known.message_type)


def _damage(data: memoryview, fault: Damaged) -> str:
    if not is_binary(data):
        return "is a text file, where a binary caffemodel was expected"
    if not isinstance(fault, CutShort) or fault.number not in _LAYER_LISTS:
        return f"is damaged, or is not a caffemodel: {fault}"
    layer = StoredLayer()
    with suppress(ModelError):
        _read_layer(layer, fault.start, _NET.fields_by_number[fault.number].message_type)
    place = f"layer {layer.name!r}" if layer.name else "a layer"
    return f"is truncated: it stops inside {place}, at least {fault.missing:,} bytes early"


def _fields(data: memoryview, message: Any) -> Iterator[Field]:
    for number, value in scan(data):
        known = message.fields_by_number.get(number)
        if known and known.name == "blobs":
            continue
        values = _values(value, known) if known else None
        if values is None:
            is_nvidia = message == _LAYER and isinstance(value, int) and number in _NVIDIA_FIELDS
            yield Field(_NVIDIA_FIELDS[number] if is_nvidia else str(number), 0)
        else:
            yield from (Field(known.name, item) for item in values)


def _values(value: int | memoryview, known: Any) -> list[Any] | None:
    """What a field holds, or None if it cannot be what the schema says: forks reuse numbers."""
    try:
        if known.type == known.TYPE_BOOL:
            return [Word(bool(number)) for number in integers(value)]
        if known.type not in (known.TYPE_MESSAGE, known.TYPE_STRING, known.TYPE_FLOAT):
            names = known.enum_type.values_by_number if known.enum_type else {}
            return [Word(names[n].name) if n in names else n for n in integers(value)]
        if isinstance(value, int):
            return None
        if known.type == known.TYPE_FLOAT:
            return np.frombuffer(value, "<f4").tolist() if len(value) % 4 == 0 else None
        if known.type == known.TYPE_STRING:
            return [decode_name(value)]
        return [list(_fields(value, known.message_type))]
    except Damaged:
        return None
