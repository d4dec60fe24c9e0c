"""Find a dataset's parts: from a darknet .data file and its lists, or from folders."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ir_convert.errors import ModelError, require, suggestion, warn
from ir_convert.files import os_faults, printable, read_text, split_lines
from ir_convert.vision.images import is_image

_SPLIT_FOLDERS = {"train": ("train", "training"), "valid": ("valid", "val", "validation", "test")}


@dataclass(frozen=True, slots=True)
class Entry:
    """One image of a split."""

    path: Path
    text: str
    """Its path as the list spells it, or from the split's folder down."""
    place: str = ""
    """The list and line that name it."""

    def blame(self, fault: str) -> str:
        """The message of a fault, after the list and line if there are any."""
        return f"{self.place}: {fault}" if self.place else fault


@dataclass(frozen=True)
class Layout:
    """Where a dataset's parts are. Nothing is read until it is asked for."""

    source: Path
    settings: dict[str, tuple[str, str]] = field(default_factory=dict)
    """A .data file's values, each with its file and line."""

    @classmethod
    def read(cls, source: Path) -> Layout:
        if source.is_dir():
            return cls(source)
        settings: dict[str, tuple[str, str]] = {}
        for place, line in text_lines(source):
            if line[0] not in "#;":
                key, equals, value = line.partition("=")
                expected = "a .data file has lines such as train=LIST"
                require(equals, f"{place}: found {printable(line[:80])!r}, and {expected}")
                if value.strip():
                    settings.setdefault(key.strip(), (value.strip(), place))
        return cls(source, settings)

    def number(self, key: str) -> int | None:
        if key not in self.settings:
            return None
        value, place = self.settings[key]
        found = re.fullmatch(r"([0-9]{1,9})\s*([#;].*)?", value)
        if not found:
            raise ModelError(f"{place}: {key}={printable(value[:80])} is not a whole number")
        return int(found[1])

    def file(self, key: str) -> Path | None:
        """The file or folder that a key names, if the key is there."""
        if key not in self.settings:
            return None
        value, place = self.settings[key]
        found = [path for root in self._roots() if (path := root / _portable(value)).exists()]
        require(found, f"{place}: {key}={printable(value[:200])} does not exist")
        is_root = found[0].resolve() == Path(found[0].resolve().anchor)
        require(not is_root, f"{place}: {key}={printable(value[:200])} names the whole disk")
        if other := next((path for path in found if not path.samefile(found[0])), None):
            warn(f"{place}: using {found[0]}, as darknet would from this folder, not {other}")
        return found[0]

    def has(self, split: str) -> bool:
        return split in (self._split_folders if self.source.is_dir() else self.settings)

    def entries(self, split: str) -> list[Entry]:
        """The images of "train" or "valid"."""
        where = self.location(split)
        entries = _walk(where) if where.is_dir() else self._listed(where)
        require(entries, f"{where} {'holds' if where.is_dir() else 'lists'} no images")
        return entries

    def location(self, split: str) -> Path:
        """A split's list or folder. A folder that is not divided into splits stands for any."""
        if self.source.is_dir():
            folders = self._split_folders
            require(split in folders or not folders, f"{self.source} has no {split} folder")
            return folders.get(split, self.source)
        if path := self.file(split):
            return path
        raise ModelError(f"{self.source} has no {split}= line{suggestion(split, self.settings)}")

    def names_file(self, *keys: str) -> Path | None:
        """The class names that the first of `keys` gives, or the one such file in the folder."""
        if not self.source.is_dir():
            return next(filter(None, map(self.file, keys)), None)
        found = sorted(self.source.glob("*.names")) or list(self.source.glob("classes.txt"))
        require(len(found) < 2, f"{self.source} holds several .names files: keep one")
        return found[0] if found else None

    def backup_folder(self) -> Path:
        """Where results go. A .data file can make us create folders only below its own root."""
        if "backup" not in self.settings:
            return Path("backup")
        value, place = self.settings["backup"]
        root, folder = self._root(), Path(_portable(value))
        if PureWindowsPath(value).anchor or ".." in folder.parts:
            require(
                (root / folder).exists(),
                f"{place}: the folder {printable(value[:200])} does not exist: create it, or "
                "choose another with --output",
            )
        return root / folder

    def _roots(self) -> list[Path]:
        """Darknet's paths start where it was run: usually here, by the .data file, or above it."""
        return [Path(), *_and_above(self.source.parent)]

    def _root(self) -> Path:
        """The one of those from which the dataset's first list is found."""
        listed, _ = self.settings.get("train") or self.settings.get("valid") or ("", "")
        return next((root for root in self._roots() if (root / _portable(listed)).exists()), Path())

    @cached_property
    def _split_folders(self) -> dict[str, Path]:
        """A lone "train" among other folders of images is a class, like "bus", and no split."""
        found = {}
        for split, names in _SPLIT_FOLDERS.items():
            folders = (self.source / up / name for name in names for up in ("", "images"))
            if folder := next(filter(Path.is_dir, folders), None):
                found[split] = folder
        if len(found) != 1:
            return found
        inside = (self.source / name for name in class_folders(self.source))
        with_images = {x for x in inside if any(map(is_image, x.glob("*")))}
        (lone,) = found.values()
        return {} if lone in with_images and len(with_images) > 1 else found

    def _listed(self, listing: Path) -> list[Entry]:
        roots = list(dict.fromkeys([self._root(), *self._roots(), *_and_above(listing.parent)]))
        lines = ((place, _portable(line)) for place, line in text_lines(listing))
        return [Entry(_first_found(roots, text), text, place) for place, text in lines]


def text_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its file and number. The file may be empty."""
    with os_faults(path):
        text = read_text(path) if path.stat().st_size else ""
    for number, raw in enumerate(split_lines(text), 1):
        # Lists joined with `cat` or `copy` carry their marks into the middle.
        if line := raw.strip("\ufeff\x1a").strip():
            yield f"{path}:{number}", line


def class_folders(folder: Path) -> list[str]:
    """The folders in a split's location, which has none if it is a list."""
    with os_faults(folder):
        inside = folder.iterdir() if folder.is_dir() else ()
        return sorted(x.name for x in inside if x.is_dir() and _is_visible(x.name))


def _walk(top: Path) -> list[Entry]:
    entries, visited = [], set()
    for folder, subfolders, files in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:  # a link leads back here
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(filter(_is_visible, subfolders))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(top).parts)
        paths = (Path(folder, name) for name in sorted(files))
        entries += [Entry(path, prefix + path.name) for path in filter(is_image, paths)]
    return entries


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _portable(text: str) -> str:
    return text.strip('"').replace("\\", "/")


def _and_above(folder: Path) -> list[Path]:
    return [folder, folder.parent if folder.name not in ("", "..") else folder / ".."]


def _first_found(roots: Sequence[Path], text: str) -> Path:
    return next((path for root in roots if (path := root / text).exists()), Path(text))
