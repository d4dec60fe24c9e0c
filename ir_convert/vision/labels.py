"""Class names."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ir_convert.errors import ModelError, require, warn
from ir_convert.files import StrPath, printable, read_text, split_lines
from ir_convert.graph import Graph
from ir_convert.vision.heads import class_count, ssd_output


def read_labels(path: StrPath) -> list[str]:
    """The names in a file with one on each line, or in an SSD label map."""
    text = printable(read_text(Path(path)))
    if re.search(r"(?m)^[ \t]*item\s*+:?\s*\{", text):
        return _label_map(text, path)
    return [line.strip() for line in split_lines(text.rstrip())]


def _label_map(text: str, path: StrPath) -> list[str]:
    names = {}
    for item in re.findall(r"\{([^{}]*)\}", text):
        fields = {
            key: double or single or number
            for key, double, single, number in re.findall(
                r"""\b(\w+)\s*:\s*(?:"([^"\n]*)"|'([^'\n]*)'|([0-9]{1,6}))""", item
            )
        }
        require(fields.get("label", "").isdecimal(), f"{path}: an item has no label number")
        names[int(fields["label"][:6])] = fields.get("display_name") or fields.get("name", "")
    return [names.get(label, "") for label in range(max(names, default=-1) + 1)]


def with_labels(model: Graph, labels: StrPath | Sequence[str]) -> Graph:
    """The model with these class names, or those of this file, in its metadata."""
    if isinstance(labels, str | os.PathLike):
        source, names = str(labels), read_labels(labels)
    else:
        source, names = "the list", list(map(str, labels))
    count = class_count(model) or len(names)
    if ssd_output(model) and len(names) == count - 1:
        names.insert(0, "background")
    found = f"{source} has {len(names)} names, and the model has {count} classes"
    require(len(names) >= count, found)
    if len(names) > count:  # darknet's own ImageNet list goes on past the 1,000 in use
        warn(f"{found}: the first {count} are used")
    return replace(model, metadata={**model.metadata, "labels": names[:count]})


def find_labels(model: Graph, file: StrPath) -> Path | None:
    """The .names file beside the model's `file` that has one name for each class.

    Of several that differ, only one with the model's own stem counts.
    """
    file, count, fitting = Path(file), class_count(model), {}
    for path in sorted(file.parent.glob("*.names")):
        with suppress(ModelError):
            if len(names := read_labels(path)) == count:
                fitting[path] = tuple(names)
    if file.with_suffix(".names") in fitting:
        return file.with_suffix(".names")
    return next(iter(fitting)) if len(set(fitting.values())) == 1 else None


def label_of(model: Graph, index: int) -> str:
    """The name of a class, or else its number."""
    labels = model.metadata.get("labels")
    known = isinstance(labels, list) and 0 <= index < len(labels) and labels[index]
    return str(known or index)
