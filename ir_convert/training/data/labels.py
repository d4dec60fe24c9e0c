"""What each image shows: a detector's boxes from a label file, a classifier's class from a path."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ir_convert.errors import ModelError, require
from ir_convert.files import os_faults, printable
from ir_convert.training.data.layout import Entry, text_lines

_IMAGE_FOLDER = re.compile("JPEGImages|images|raw")
_ROUNDING = 0.01
"""How far a box may stick out of its image without a word, as a share of the image."""


class Label(NamedTuple):
    """A box by its centre and size, as shares of the image, in the order of darknet's truth."""

    x: float
    y: float
    w: float
    h: float
    category: int

    @property
    def sticks_out(self) -> bool:
        reach = max(abs(self.x - 0.5) + self.w / 2, abs(self.y - 0.5) + self.h / 2)
        return reach > 0.5 + _ROUNDING


def read_boxes(entry: Entry, classes: int) -> dict[str, Label]:
    """An image's boxes, each under its file and line."""
    boxes, faults = {}, []
    for place, line in text_lines(_label_file(entry)):
        try:
            boxes[place] = _parse(line, classes)
        except ModelError as fault:
            faults.append(f"{place}: {fault}")
    require(not faults, "\n".join(faults))
    return boxes


def _label_file(entry: Entry) -> Path:
    """It lies beside the image, or in a folder named labels in place of images."""
    image, name = entry.path, f"{entry.path.stem}.txt"
    places = [folder / name for folder in _label_folders(image.parent)]
    with os_faults(image):
        found = [place for place in places if place.is_file()]
        others = (x for x in found[1:] if x.read_bytes().split() != found[0].read_bytes().split())
        if other := next(others, None):
            fault = f"{image} has two label files that differ: {found[0]} and {other}"
            raise ModelError(entry.blame(fault))
    if not found:
        fault = f"{image} has no label file: looked for {' and '.join(map(str, places))}"
        raise ModelError(entry.blame(f"{fault} (an image with no objects needs an empty one)"))
    return found[0]


@lru_cache(1024)
def _label_folders(folder: Path) -> list[Path]:
    """pjreddie's fork rewrites the first "images" in a path, and most other tools the last."""
    text = str(folder) if _IMAGE_FOLDER.search(str(folder)) else str(folder.absolute())
    spans = [found.span() for found in _IMAGE_FOLDER.finditer(text)]
    rewritten = [Path(f"{text[:start]}labels{text[end:]}") for start, end in reversed(spans)]
    return [folder, *(x for x in rewritten if x.is_dir())]


def _parse(line: str, classes: int) -> Label:
    try:
        category, x, y, w, h = map(float, line.split())
    except ValueError:
        hint = ": use decimal points, and spaces between the numbers" if "," in line else ""
        found = printable(line[:80])
        raise ModelError(f"expected `class x y width height`, found {found!r}{hint}") from None
    if not (category.is_integer() and 0 <= category < classes):
        known = f"the model's classes are 0 to {classes - 1}"
        raise ModelError(f"class {category:g} is unknown: {known}")
    for name, centre in ("x", x), ("y", y):
        if not 0 <= centre <= 1:
            raise _out_of_range(name, centre, "from 0 to 1")
    for name, size in ("width", w), ("height", h):
        if not 0 < size <= 1 + _ROUNDING:
            raise _out_of_range(name, size, "above 0 and at most 1")
    return Label(x, y, w, h, int(category))


def _out_of_range(name: str, value: float, rule: str) -> ModelError:
    hint = ": divide pixels by the image's size" if value >= 2 else ""
    return ModelError(f"the box is out of range: {name} is {value:g}, not {rule}{hint}")


class ClassFinder:
    """Tells an image's class as darknet does, by the label that occurs in its path.

    Where several occur, darknet trains on all of them. Here the folder's name settles it, or else
    the file's.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._numbers = {label: number for number, label in enumerate(labels)}
        repeated = next((x for n, x in enumerate(labels) if self._numbers[x] != n), None)
        require(repeated is None, f"the class {repeated!r} is named twice")
        choices = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
        self._anywhere = re.compile(choices)
        self._as_word = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")

    def by_folder(self, text: str) -> int:
        """The class of a path that starts with its class's folder."""
        folder, slash, _ = text.partition("/")
        require(slash, "it lies outside the class folders")
        require(folder in self._numbers, f"its folder {folder!r} is not one of the classes")
        return self._numbers[folder]

    def by_path(self, text: str) -> int:
        *_, folder, file = f"/{text}".split("/")
        if folder in self._numbers:
            return self._numbers[folder]
        anywhere = set(self._anywhere.findall(text))
        require(anywhere, "its class is unknown: none of the labels occurs in its path")
        stem = file.rpartition(".")[0]
        for found in (anywhere, self._as_word.findall(stem), self._anywhere.findall(stem)):
            if len(set(found)) == 1:
                return self._numbers[next(iter(found))]
        raise ModelError(f"its class is ambiguous: its path holds the labels {sorted(anywhere)}")
