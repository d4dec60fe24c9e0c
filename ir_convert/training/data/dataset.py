"""A split of a dataset, with every image and label checked before any is used."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xxhash
from tqdm import tqdm

from ir_convert.errors import ModelError, require, warn
from ir_convert.graph import Array, Graph
from ir_convert.training.data.background import ahead, cores
from ir_convert.training.data.labels import ClassFinder, label_file, read_boxes
from ir_convert.training.data.layout import Entry, Layout, class_folders
from ir_convert.vision.heads import class_count, darknet_heads, is_detector
from ir_convert.vision.images import Pixels, read_image
from ir_convert.vision.labels import read_labels
from ir_convert.vision.preprocessing import image_input

_FAULTS_SHOWN = 20
_CHUNK = 64
_OVERHEAD = 400
"""The bytes that Python spends on each cached image."""


class Images:
    """Decodes images, and keeps the first that fit in memory.

    Each epoch reads all of them in a new order, so no later choice would be a better one.
    """

    def __init__(self, channels: int, detail: int = 1, cache_bytes: int = 0) -> None:
        self._channels, self._detail, self._room = channels, detail, cache_bytes
        self._kept: dict[Path, Pixels] = {}
        self._lock = threading.Lock()

    def __getitem__(self, path: Path) -> Pixels:
        if (pixels := self._kept.get(path)) is None:
            pixels = read_image(path, self._channels, at_least=self._detail)
            with self._lock:
                if self._room > 0:
                    self._room -= pixels.nbytes + _OVERHEAD
                    self._kept[path] = pixels
        return pixels

    def check(self, path: Path) -> None:
        """Decode the whole file, since a cut one has a sound header, and as small as may be."""
        if self._room > 0:
            self[path]
        else:
            read_image(path, self._channels, at_least=1)


@dataclass(frozen=True)
class Dataset:
    names: list[str]
    images: Images
    paths: list[Path] = field(default_factory=list)
    categories: list[int] = field(default_factory=list)
    """For a classifier, each image's class."""
    boxes: list[Array] = field(default_factory=list)
    """For a detector, each image's rows of x, y, w, h and class."""

    def __len__(self) -> int:
        return len(self.paths)

    def pixels(self, index: int) -> Pixels:
        return self.images[self.paths[index]]

    def fingerprint(self) -> str:
        """Changes with the files' names, their order and their labels, and not with a move."""
        digest = xxhash.xxh64(ascii(([x.name for x in self.paths], self.categories)).encode())
        for rows in self.boxes:
            digest.update(rows.astype("<f4").tobytes())
        return digest.hexdigest()


def open_dataset(
    layout: Layout, split: str, model: Graph, *, detail: int = 1, cache_bytes: int = 0
) -> Dataset:
    """The images of "train" or "valid", labelled for this model. All faults are raised as one.

    Args:
        detail: The shorter side down to which a large image may be decoded.
        cache_bytes: The memory for decoded images.
    """
    classes = class_count(model)
    require(classes, "the model is neither a detector nor a classifier with one output")
    images = Images(model.inputs[image_input(model)][1], detail, cache_bytes)
    entries, names = layout.entries(split), _names(layout, model, classes or 0, "names", "labels")
    dataset = Dataset(names, images, [entry.path for entry in entries])
    if is_detector(model):
        faults = _add_boxes(dataset, entries)
    else:
        labels = _names(layout, model, len(names), "labels", "names")
        faults = _add_categories(dataset, entries, labels, layout.location(split))
    faults |= _unreadable(images, entries, split)
    if faults:
        lines = [line for index in sorted(faults) for line in faults[index].splitlines()]
        more = len(lines) - _FAULTS_SHOWN
        lines[_FAULTS_SHOWN:] = [f"and {more:,} more"] * (more > 0)
        heading = f"{len(faults):,} of {len(entries):,} images in {layout.location(split)}"
        raise ModelError("\n  ".join([f"{heading} cannot be used:", *lines]))
    if dataset.boxes and not any(map(len, dataset.boxes)):
        raise ModelError(f"every label file of {layout.location(split)} is empty")
    return dataset


def _names(layout: Layout, model: Graph, classes: int, *keys: str) -> list[str]:
    """The classes in order: from the dataset's file, or else the model's own, or the folders."""
    declared = layout.number("classes")
    if declared not in (None, classes):
        raise _misfit(f"{layout.settings['classes'][1]}: the dataset", declared or 0, model)
    if file := layout.names_file(*keys):
        names, source = read_labels(file), file
        # The names that go with darknet's ImageNet labels run on past the classes in use.
        names = names[: declared if "labels" in layout.settings else None]
        if "" in names:
            raise ModelError(f"{file}:{names.index('') + 1}: a class has no name")
    elif is_detector(model):
        return list(model.metadata.get("labels") or map(str, range(classes)))
    else:
        source = layout.location("train" if layout.has("train") else "valid")
        names, known = class_folders(source), model.metadata.get("labels", [])
        # Folders may go by other names than the model's, as ImageNet's do.
        if known and (not names or set(names) & set(known)):
            return list(known)
        require(names, f"{layout.source} names no classes: it needs labels=, or class folders")
    if len(names) != classes:
        raise _misfit(str(source), len(names), model)
    return names


def _misfit(what: str, count: int, model: Graph) -> ModelError:
    message = f"{what} has {count} classes, and the model has {class_count(model)}"
    if heads := darknet_heads(model):
        head = heads[-1]
        filters = head.shape[1] // (head.attrs["classes"] + 5) * (count + 5)
        advice = f"classes={count} in each detection layer, and filters={filters} before it"
    else:
        advice = f"the last filters= or output= to {count}"
    return ModelError(f"{message}: to train on it, set {advice}")


def _add_categories(
    dataset: Dataset, entries: Sequence[Entry], labels: Sequence[str], where: Path
) -> dict[int, str]:
    finder, faults = ClassFinder(labels), {}
    find = finder.by_folder if class_folders(where) else finder.by_path
    for index, entry in enumerate(entries):
        try:
            dataset.categories.append(find(entry.text))
        except ModelError as fault:
            faults[index] = _at(entry, f"{entry.path}: {fault}")
    return faults


def _add_boxes(dataset: Dataset, entries: Sequence[Entry]) -> dict[int, str]:
    faults, sticking_out = {}, []
    for index, entry in enumerate(entries):
        try:
            file = label_file(entry.path)
        except ModelError as fault:
            faults[index] = _at(entry, str(fault))
            continue
        try:
            boxes = read_boxes(file, len(dataset.names))
        except ModelError as fault:
            faults[index] = str(fault)
            continue
        sticking_out += [place for place, box in boxes.items() if box.sticks_out]
        dataset.boxes.append(np.array(list(boxes.values()), np.float32).reshape(-1, 5))
    if sticking_out:
        warn(
            f"{sticking_out[0]}: the box sticks out of its image ({len(sticking_out):,} in all). "
            "Training clips such boxes. Are x and y the centre, as they must be?"
        )
    return faults


def _unreadable(images: Images, entries: Sequence[Entry], split: str) -> dict[int, str]:
    def check(start: int) -> dict[int, str]:
        faults = {}
        for index, entry in enumerate(entries[start : start + _CHUNK], start):
            try:
                images.check(entry.path)
            except ModelError as fault:
                faults[index] = _at(entry, str(fault))
        return faults

    faults: dict[int, str] = {}
    title = f"checking {split}"
    with tqdm(desc=title, total=len(entries), unit="image", leave=False, disable=None) as bar:
        for found in ahead(check, range(0, len(entries), _CHUNK), min(cores(), 8)):
            faults |= found
            bar.update(min(_CHUNK, len(entries) - bar.n))
    return faults


def _at(entry: Entry, message: str) -> str:
    return f"{entry.place}: {message}" if entry.place else message
