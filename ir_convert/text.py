"""Tables and figures for a terminal. A model's own text cannot steer the terminal through these."""

import unicodedata
from collections.abc import Container, Iterable, Sequence

_WIDEST_ALIGNED = 48  # one longer name sticks out, rather than widen every row


def shown(text: str) -> str:
    """`text` with each control or invisible character as its escape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], right: Container[int] = ()) -> str:
    """Aligned columns. Those whose numbers are in `right` hold figures."""
    lines = [[shown(cell) for cell in row] for row in (heading, *rows)]
    widths = [
        max(width for width in map(_width, column) if width <= _WIDEST_ALIGNED)
        for column in zip(*lines, strict=True)
    ]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - _width(cell))
        return space + cell if index in right else cell + space

    return "\n".join("  ".join(padded(*x) for x in enumerate(line)).rstrip() for line in lines)


def rounded(count: float) -> str:
    """Such as 61.9 M."""
    for unit in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f} T"


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)
