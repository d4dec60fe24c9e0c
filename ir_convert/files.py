"""Read files without copying them, and write them whole or not at all."""

import filecmp
import mmap
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ir_convert.errors import ModelError, require
from ir_convert.graph import Array
from ir_convert.limits import MAX_TEXT_BYTES

StrPath = str | os.PathLike[str]

_IMPOSTORS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself: run `git lfs pull`",
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|\?xml|!--)": (
        "is an HTML page, not a model: download the raw file"
    ),
    rb"PK\x03\x04|\x1f\x8b\x08": "is a compressed archive: unpack it first",
}
_protected = ContextVar[set[StrPath] | None]("protected", default=None)


@contextmanager
def os_faults(path: StrPath) -> Iterator[None]:
    """Report a failure of the operating system as a fault of this file."""
    try:
        yield
    except OSError as fault:
        raise ModelError(f"{path}: {fault.strerror or fault}") from None


def mapped(path: Path) -> memoryview:
    """A model file's bytes, mapped read-only. What only looks like a model is refused by name."""
    with os_faults(path):
        status = path.stat()
        require(stat.S_ISREG(status.st_mode), f"{path} is not a regular file")
        require(status.st_size, f"{path} is empty")
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    for pattern, what in _IMPOSTORS.items():
        require(not re.match(pattern, data[:1024]), f"{path} {what}")
    if (protected := _protected.get()) is not None:
        protected.add(path)
    return data


def is_binary(data: memoryview) -> bool:
    """Whether the start of a file holds control bytes, which no text has in any 8-bit encoding."""
    return bool(re.search(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]", data[:4096]))


def read_text(path: Path) -> str:
    """A text file. Bytes that are not UTF-8, as in old comments, pass through as surrogates."""
    data = mapped(path)
    require(len(data) <= MAX_TEXT_BYTES, f"{path} is past the limit of {MAX_TEXT_BYTES >> 20} MB")
    require(
        bytes(data[:2]) not in (b"\xff\xfe", b"\xfe\xff"), f"{path} is UTF-16: save it as UTF-8"
    )
    require(not is_binary(data), f"{path} is a binary file, where text was expected")
    return str(data, "utf-8-sig", "surrogateescape")


def split_lines(text: str) -> list[str]:
    """Lines, however they end. Converting CRLF twice leaves several CRs, which end one line."""
    return re.split(r"(?<!\r)\r*+\n|\r", text)


def printable(text: str) -> str:
    """Text from `read_text` that is valid Unicode: each stray byte becomes its escape."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def raw_floats(array: Array) -> memoryview:
    """An array's little-endian bytes, with no copy if it already lies that way."""
    return np.asarray(array, "<f4", order="C").reshape(-1).view(np.uint8).data


def write_floats(file: BinaryIO, arrays: Iterable[Array]) -> None:
    for array in arrays:
        file.write(raw_floats(array))


@contextmanager
def staged(path: StrPath, protect: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yield a stand-in for `path` in an empty folder. On success, move all of it beside `path`.

    Renaming leaves a mapped old file intact. Links are followed and permissions kept, as a plain
    write would. Nothing moves if it would replace one of the files in `protect`.
    """
    path, protect = Path(path), list(protect)
    with os_faults(path):
        require(path.name, f"{path} is a folder: give a file name")
        refuse_overwriting(path, protect)
        # It is named before it is made, so that Ctrl-C at any moment finds it to remove.
        folder = _followed(path).with_name(f".irconv-{os.urandom(6).hex()}")
        try:
            folder.mkdir(parents=True)
            yield folder / path.name
            _publish(folder, path, protect)
            shutil.rmtree(folder, ignore_errors=True)
        except BaseException:  # Ctrl-C may come during that removal too
            shutil.rmtree(folder, ignore_errors=True)
            raise


@contextmanager
def protecting_inputs(named: Iterable[StrPath] = ()) -> Iterator[None]:
    """Inside, `staged` replaces neither the `named` files nor any that `mapped` has read.

    That covers the files which a model itself names, such as a class tree or external weights.
    """
    token = _protected.set(set(named))
    try:
        yield
    finally:
        _protected.reset(token)


def refuse_overwriting(target: Path, inputs: Iterable[StrPath]) -> None:
    """Refuse to replace an input, a write-protected file, or anything that is not a file."""
    if not target.exists():
        return
    require(not target.is_dir(), f"{target} is a folder: give a file name")
    require(target.is_file(), f"{target} is not a regular file: choose another output name")
    inputs = [*inputs, *(_protected.get() or ())]
    if any(Path(file).exists() and target.samefile(file) for file in inputs):
        raise ModelError(f"{target} is an input of this command: choose another output name")
    require(os.access(target, os.W_OK), f"{target} is write-protected")


def _publish(folder: Path, path: Path, protect: Iterable[StrPath]) -> None:
    """Move a folder's files beside `path`. That goes last, so whoever finds it finds the rest."""
    files = [file for file in folder.iterdir() if file.is_file()]
    targets = {}
    for file in sorted(files, key=lambda file: file.name == path.name):
        refuse_overwriting(path.with_name(file.name), protect)
        targets[file] = _followed(path.with_name(file.name))
        _prepare(file, targets[file])
    if _changes_one_file(targets):
        for file, target in targets.items():
            file.replace(target)
    else:
        _replace_together(targets, folder)


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links


def _prepare(file: Path, target: Path) -> None:
    """Flush a file to disk, and give it the permissions of the one that it is to replace."""
    with file.open("rb+") as written:
        os.fsync(written.fileno())
    with suppress(OSError):  # there is no old file, or the disk has no permissions
        shutil.copymode(target, file)


def _changes_one_file(targets: Mapping[Path, Path]) -> bool:
    """Whether all files but the largest are as they were, as when only the weights are new."""
    smaller = sorted(targets, key=lambda file: file.stat().st_size)[:-1]
    return all(
        targets[file].exists() and filecmp.cmp(file, targets[file], shallow=False)
        for file in smaller
    )


def _replace_together(targets: Mapping[Path, Path], folder: Path) -> None:
    """Move every old file out before any new one moves in, and undo it all on a failure.

    No file system renames two files at once. A kill between these renames leaves files missing,
    and the old ones safe, but never new weights beside an old structure.
    """
    previous = folder.with_name(folder.name.replace(".irconv", "irconv-previous"))
    moves = [(old, previous / new.name) for new, old in targets.items() if old.exists()][::-1]
    moves += targets.items()
    try:
        previous.mkdir()
        for source, destination in moves:
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(moves):
            if destination.exists() and not source.exists():
                destination.replace(source)
        with suppress(FileNotFoundError):
            previous.rmdir()
        raise
    with suppress(OSError):
        previous.rename(folder / previous.name)  # to be deleted with it, which may take a while
