"""A split of a dataset, with every image and label checked before any is used."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain
from pathlib import Path

import numpy as np
import xxhash
from tqdm import tqdm

from ir_convert.errors import ModelError, require, warn
from ir_convert.graph import Array, Graph
from ir_convert.training.data.background import ahead, cores
from ir_convert.training.data.cache import Images
from ir_convert.training.data.labels import ClassFinder, read_boxes
from ir_convert.training.data.layout import Entry, Layout, class_folders
from ir_convert.vision.heads import class_count, darknet_heads, is_detector
from ir_convert.vision.images import Pixels
from ir_convert.vision.labels import read_labels
from ir_convert.vision.preprocessing import image_input

_FAULTS_SHOWN = 20
_CHUNK = 64
_TINY_FILE = 2048  # bytes, which decode in less time than threads take to pass the GIL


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
    classes = class_count(model) or 0
    require(classes, "the model is neither a detector nor a classifier with one output")
    images = Images(model.inputs[image_input(model)][1], detail, cache_bytes)
    entries, names = layout.entries(split), _names(layout, model, classes, "names", "labels")
    paths, where = [entry.path for entry in entries], layout.location(split)
    if is_detector(model):
        return Dataset(names, images, paths, boxes=_boxes(entries, len(names), images, where))
    finder = ClassFinder(_names(layout, model, len(names), "labels", "names"))
    find = finder.by_folder if class_folders(where) else finder.by_path

    def category(entry: Entry) -> int:
        try:
            return find(entry.text)
        except ModelError as fault:
            raise ModelError(entry.blame(f"{entry.path}: {fault}")) from None

    return Dataset(names, images, paths, categories=[*_checked(entries, category, images, where)])


def _names(layout: Layout, model: Graph, classes: int, *keys: str) -> list[str]:
    """The classes in order: from the dataset's file, or else the model's own, or the folders."""
    declared = layout.number("classes")
    if declared not in (None, classes):
        raise _misfit(f"{layout.settings['classes'][1]}: the dataset", declared or 0, model)
    if file := layout.names_file(*keys):
        names, source = read_labels(file), file
        # The names that go with darknet's ImageNet labels run on past the classes in use.
        if "labels" in layout.settings:
            names = names[:declared]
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


def _boxes(entries: Sequence[Entry], classes: int, images: Images, where: Path) -> list[Array]:
    rows, sticking_out = [], []
    for boxes in _checked(entries, lambda entry: read_boxes(entry, classes), images, where):
        sticking_out += [place for place, box in boxes.items() if box.sticks_out]
        rows.append(np.array(list(boxes.values()), np.float32).reshape(-1, 5))
    require(any(map(len, rows)), f"every label file of {where} is empty")
    if sticking_out:
        warn(
            f"{sticking_out[0]}: the box sticks out of its image ({len(sticking_out):,} in all). "
            "Training clips such boxes. Are x and y the centre, as they must be?"
        )
    return rows


def _checked[T](
    entries: Sequence[Entry], read_truth: Callable[[Entry], T], images: Images, where: Path
) -> Iterator[T]:
    """Each entry's truth. The faults of all images and labels are raised together, at the end."""
    # Labels wait for the decoding: beside it, each of their small reads would queue for the GIL.
    bar = partial(tqdm, desc=f"checking {where.name}", total=len(entries), leave=False)
    decoded = list(bar(_decoded(entries, images), unit="image", disable=None))
    faults = []
    for entry, image_fault in bar(decoded, unit="label", disable=None):
        if image_fault:
            faults.append(image_fault)
            continue
        try:
            yield read_truth(entry)
        except ModelError as fault:
            faults.append(str(fault))
    if faults:
        lines = [line for fault in faults for line in fault.splitlines()]
        if len(lines) > _FAULTS_SHOWN:
            lines[_FAULTS_SHOWN:] = [f"and {len(lines) - _FAULTS_SHOWN:,} more"]
        heading = f"{len(faults):,} of {len(entries):,} images in {where} cannot be used:"
        raise ModelError("\n  ".join([heading, *lines]))


def _decoded(entries: Sequence[Entry], images: Images) -> Iterator[tuple[Entry, str | None]]:
    """Each entry, with the reason why its image cannot be read, if it cannot."""

    def check(entry: Entry) -> tuple[Entry, str | None]:
        try:
            images.check(entry.path)
        except ModelError as fault:
            return entry, entry.blame(str(fault))
        return entry, None

    sizes = (entry.path.stat().st_size for entry in entries[:_CHUNK] if entry.path.is_file())
    workers = min(cores(), 8) if any(size > _TINY_FILE for size in sizes) else 0
    chunks = batched(entries, _CHUNK, strict=False)
    return chain.from_iterable(ahead(lambda x: list(map(check, x)), chunks, workers))
