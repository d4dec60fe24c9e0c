"""Write a model in another format."""

import inspect
from annotationlib import Format
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ir_convert.backend import Backend, backend_names, find_backend
from ir_convert.comparing import Comparison, compare_export
from ir_convert.errors import ModelError, require, warn
from ir_convert.files import StrPath, staged
from ir_convert.graph import Graph

_USUAL_TARGETS = {
    ".onnx": "onnx",
    ".pb": "ir",
    ".cfg": "darknet",
    ".prototxt": "caffe",
}


def save(
    model: Graph,
    path: StrPath,
    to: str | None = None,
    *,
    verify: bool = False,
    protect: Iterable[StrPath] = (),
    **options: Any,
) -> Comparison | None:
    """Write `model` to `path`, and its companions beside it on the same stem.

    Args:
        to: The format, where the suffix does not settle it.
        verify: Run what was written in the target's runtime, and return how it compares with the
            engine. A mismatch raises `ModelError`, and then nothing is written.
        protect: Files that must not be overwritten.
        options: Settings of the backend, such as ONNX's `opset`.
    """
    backend, path = choose_backend(Path(path), to)
    known = inspect.signature(backend.write, annotation_format=Format.STRING).parameters
    for option in options:
        require(option in known, f"{path.suffix} files have no option {option!r}")
    with staged(path, protect) as stand_in:
        backend.write(model, stand_in, **options)
        return compare_export(model, backend, stand_in, options) if verify else None


def choose_backend(path: Path, to: str | None) -> tuple[Backend, Path]:
    """The backend, and the path of its main file. `path` may name a companion, or just a stem."""
    require(path.name, f"{path} is a folder: give a file name")
    suffix = path.suffix.lower()
    backend = find_backend(to or _USUAL_TARGETS.get(suffix) or _target_for(path))
    if suffix in backend.suffixes[1:]:
        return backend, path.with_suffix(backend.suffixes[0])
    if suffix != backend.suffixes[0]:
        return backend, path.with_name(path.name + backend.suffixes[0])
    return backend, path


def _target_for(path: Path) -> str:
    names = backend_names()
    fitting = [name for name in names if path.suffix.lower() in find_backend(name).suffixes]
    if len(fitting) != 1:
        choices = ", ".join(fitting or names)
        raise ModelError(f"{path} does not say which format to write: choose (to=, --to) {choices}")
    return fitting[0]


def warn_if_untrained(model: Graph) -> None:
    if layers := model.metadata.get("untrained"):
        which = "it was given no weights" if layers is True else f"layers {layers} have no weights"
        warn(f"this model is UNTRAINED: {which}, so its results are those of random numbers")
