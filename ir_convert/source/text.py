"""Names, literals and line breaks. A model's text reaches source only through here."""

import builtins
import itertools
import keyword
import math
import re
import unicodedata
from collections.abc import Iterable

from ir_convert.names import UniqueNames
from ir_convert.opdef import single
from ir_convert.ops.spatial import LOWEST

WIDTH = 88
_LONGEST_NAME = 48
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[][(){},]')


class Identifiers:
    """Distinct, plain Python names that resemble the given ones."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved = {*keyword.kwlist, *dir(builtins), "l", *reserved}
        self._unique = UniqueNames(self._reserved)

    def claim(self, name: str, kind: str) -> str:
        """`kind` leads a name that could not stand alone."""
        stem = plain_name(name)
        if not stem[:1].isalpha() or stem in self._reserved:
            stem = f"{kind}_{stem}".rstrip("_")
        return self._unique.claim(stem)


def plain_name(name: str) -> str:
    """What is left of a name in lower-case ASCII letters, digits and underscores."""
    text = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "_", text.lower())[-_LONGEST_NAME:].strip("_")


def literal(value: object) -> str:
    """A value as ASCII source. Floats are written as the float32 they stand for."""
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, tuple):
        return "(" + ", ".join(map(literal, value)) + ("," * (len(value) == 1)) + ")"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, float):
        # The short form of float32's extremes lies just outside its range, and PyTorch refuses it.
        return repr(min(max(single(value), LOWEST), -LOWEST))
    if value is None or isinstance(value, int):
        return repr(value)
    raise TypeError(f"{type(value)} has no literal")


def call(function: str, *arguments: str, **keywords: object) -> str:
    """A call. `arguments` are source already; `keywords` are values."""
    named = (f"{name}={literal(value)}" for name, value in keywords.items())
    return f"{function}({', '.join([*arguments, *named])})"


def short(sizes: tuple[int, ...]) -> int | tuple[int, ...]:
    """One number in place of several equal ones, as most frameworks allow."""
    return sizes[0] if len(set(sizes)) == 1 else sizes


def wrap(line: str, indent: int = 0) -> list[str]:
    """One statement as indented lines, broken inside its longest brackets if it is too wide."""
    margin = " " * indent
    cuts = _longest_brackets(line) if indent + len(line) > WIDTH else None
    if not cuts:
        return [margin + line]
    inside = line[cuts[0] + 1 : cuts[-1]]
    if indent + 4 + len(inside) <= WIDTH:
        middle = wrap(inside, indent + 4)
    else:
        items = [line[start + 1 : end].strip() for start, end in itertools.pairwise(cuts)]
        comma = "," * (len(items) > 1)
        middle = [part for item in items if item for part in wrap(item + comma, indent + 4)]
    return [margin + line[: cuts[0] + 1], *middle, margin + line[cuts[-1] :]]


def _longest_brackets(line: str) -> list[int] | None:
    """Where the longest outermost pair of brackets opens, has its own commas, and closes."""
    groups: list[list[int]] = []
    depth = 0
    for token in _TOKEN.finditer(line):
        if token[0] in ("(", "[", "{"):
            depth += 1
            if depth == 1:
                groups.append([token.start()])
        elif token[0] in (")", "]", "}", ","):
            if depth == 1:
                groups[-1].append(token.start())
            depth -= token[0] != ","
    filled = (cuts for cuts in groups if cuts[-1] - cuts[0] > 1)
    return max(filled, key=lambda cuts: cuts[-1] - cuts[0], default=None)
