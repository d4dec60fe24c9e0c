"""A checkpoint on disk: one .npz with the model's IR, the trainer's buffers and a JSON record."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ir_convert import irfile
from ir_convert.arrays import read_arrays, write_arrays
from ir_convert.errors import ModelError, located, require
from ir_convert.files import StrPath, os_faults, staged
from ir_convert.graph import Array, Graph
from ir_convert.schema import graph as schema

FORMAT, VERSION = "irconv checkpoint", 1


@dataclass(frozen=True)
class Checkpoint:
    model: Graph
    buffers: Mapping[str, Mapping[str, Array]]
    """By kind (momentum and so on), an array for each of some parameters."""
    record: Mapping[str, Any]


def write(path: StrPath, checkpoint: Checkpoint) -> None:
    model = checkpoint.model
    listed = {kind: list(arrays) for kind, arrays in checkpoint.buffers.items()}
    header = {"format": FORMAT, "version": VERSION, "buffers": listed, **checkpoint.record}
    try:
        text = json.dumps(header).encode()
    except (TypeError, ValueError) as fault:
        raise ModelError(f"a checkpoint's extra must be JSON: {fault}") from None
    members: dict[str, Any] = {
        "record": np.frombuffer(text, np.uint8),
        "graph": np.frombuffer(irfile.to_message(model).SerializeToString(), np.uint8),
        "parameters": _joined({name: p.data for name, p in model.parameters.items()}),
    }
    members |= {kind: _joined(arrays) for kind, arrays in checkpoint.buffers.items()}
    with staged(path) as stand_in:
        write_arrays(stand_in, members)


def read(path: StrPath) -> Checkpoint:
    with located(path):
        try:
            with os_faults(path), zipfile.ZipFile(path) as archive:
                packed = any(entry.compress_type for entry in archive.infolist())
            require(not packed, "it is compressed, which no checkpoint is")
            return _parse(dict(read_arrays(Path(path))))
        except (
            zipfile.BadZipFile,
            DecodeError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
        ):
            raise ModelError("it is not a checkpoint, or is damaged") from None


def _parse(members: Mapping[str, Array]) -> Checkpoint:
    record = json.loads(members["record"].tobytes())
    require(record["format"] == FORMAT, "it is not a checkpoint")
    version = record["version"]
    require(version == VERSION, f"it has version {version}; this irconv reads {VERSION}: upgrade")
    message = schema.GraphDef.FromString(members["graph"].tobytes())
    model = irfile.from_message(message, members["parameters"])
    buffers = {}
    for kind, names in record["buffers"].items():
        like = [model.parameters[name].data for name in names]
        parts = np.split(members[kind], np.cumsum([x.size for x in like], dtype=int))
        buffers[kind] = {
            k: part.reshape(x.shape) for k, x, part in zip(names, like, parts, strict=False)
        }
    return Checkpoint(model, buffers, record)


def _joined(arrays: Mapping[str, Array]) -> Array:
    return np.concatenate([np.empty(0, np.float32), *(x.ravel() for x in arrays.values())])
