"""A checkpoint on disk: one .npz with the model's IR, the trainer's buffers and a JSON record."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ir_convert import irfile
from ir_convert.arrays import read_arrays, write_arrays
from ir_convert.errors import ModelError, located, require
from ir_convert.files import StrPath, os_faults, staged
from ir_convert.graph import Array, Graph
from ir_convert.schema import graph as schema
from ir_convert.training.progress import Progress
from ir_convert.training.settings import Settings

FORMAT, VERSION = "irconv checkpoint", 1
_DAMAGE = (
    zipfile.BadZipFile,
    DecodeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RecursionError,
)


@dataclass(frozen=True)
class Checkpoint:
    model: Graph
    settings: Settings
    loss: Any
    """The trainer's `loss`. A function cannot be stored, and is read back as False."""
    progress: Progress
    buffers: Mapping[str, Mapping[str, Array]]
    """By kind (momentum and so on), an array for each of some parameters."""
    extra: Any

    @property
    def record(self) -> Any:
        """All but the arrays, as JSON holds it."""
        losses = self.loss.values() if isinstance(self.loss, Mapping) else [self.loss]
        record = {
            "format": FORMAT,
            "version": VERSION,
            "settings": asdict(self.settings),
            "loss": False if any(map(callable, losses)) else self.loss,
            "progress": asdict(self.progress),
            "buffers": {kind: list(arrays) for kind, arrays in self.buffers.items()},
            "extra": self.extra,
        }
        try:
            return json.loads(json.dumps(record))
        except (TypeError, ValueError) as fault:
            raise ModelError(f"a checkpoint's extra must be JSON: {fault}") from None

    def write(self, path: StrPath) -> None:
        members: dict[str, Any] = {
            "record": np.frombuffer(json.dumps(self.record).encode(), np.uint8),
            "graph": np.frombuffer(irfile.to_message(self.model).SerializeToString(), np.uint8),
            "parameters": _joined({name: p.data for name, p in self.model.parameters.items()}),
        }
        members |= {kind: _joined(arrays) for kind, arrays in self.buffers.items()}
        with staged(path) as stand_in:
            write_arrays(stand_in, members)

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The trainer's arguments, with those given laid over them where a run allows that."""
        stored = {**asdict(self.settings), "loss": self.loss}
        arguments = {**stored, **given}
        require(arguments["loss"] is not False, "its loss was a function: give it again as loss=")
        require(given.get("seen") is None, "seen cannot change during a run")
        for key in "adam", "ema_alpha":
            require(arguments[key] == stored[key], f"{key} cannot change during a run")
        if self.progress.steps or self.progress.skipped:
            alone = not given.get("group") or given["group"].size == 1
            same = arguments["subdivisions"] == stored["subdivisions"]
            require(
                alone and same, "it stopped within a batch: resume alone, with its subdivisions"
            )
        return arguments


def read(path: StrPath) -> Checkpoint:
    with located(path):
        try:
            with os_faults(path), zipfile.ZipFile(path) as archive:
                packed = any(entry.compress_type for entry in archive.infolist())
            require(not packed, "it is not a checkpoint")
            return _parse(dict(read_arrays(path)))
        except _DAMAGE:
            raise ModelError("it is not a checkpoint, or is damaged") from None


def _parse(members: Mapping[str, Array]) -> Checkpoint:
    record = json.loads(members["record"].tobytes())
    require(record["format"] == FORMAT, "it is not a checkpoint")
    version = record["version"]
    require(version == VERSION, f"it has version {version}, not {VERSION}: upgrade irconv")
    message = schema.GraphDef.FromString(members["graph"].tobytes())
    model = irfile.from_message(message, members["parameters"])
    buffers = {
        kind: _split(members[kind], {name: model.parameters[name].data for name in names})
        for kind, names in record["buffers"].items()
    }
    settings, progress = Settings(**record["settings"]), Progress(**record["progress"])
    require(progress.steps + progress.skipped < settings.subdivisions, "it is damaged")
    return Checkpoint(model, settings, record["loss"], progress, buffers, record["extra"])


def _split(flat: Array, like: Mapping[str, Array]) -> dict[str, Array]:
    edges = pairwise(accumulate((x.size for x in like.values()), initial=0))
    pairs = zip(like.items(), edges, strict=True)
    return {name: flat[start:stop].reshape(x.shape) for (name, x), (start, stop) in pairs}


def _joined(arrays: Mapping[str, Array]) -> Array:
    return np.concatenate([np.empty(0, np.float32), *(x.ravel() for x in arrays.values())])
