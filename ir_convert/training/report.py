"""The record of a run: a CSV row for each update, and a chart of the loss."""

import csv
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ir_convert.errors import ModelError
from ir_convert.files import os_faults, staged

_WIDTH, _HEIGHT = 800, 440
_LEFT, _TOP, _RIGHT, _BOTTOM = 70, 40, 770, 390
_COLUMNS = (_RIGHT - _LEFT) // 2


class Row(NamedTuple):
    batch: int
    images: int
    loss: float
    average_loss: float
    rate: float
    seconds: float


class Log:
    """The rows so far. The file is about a second behind at most, for whoever follows it."""

    def __init__(self, path: Path, keep_until: int | None = None) -> None:
        """Start afresh, or from an earlier log, less the rows after the batch `keep_until`."""
        self.path = path
        self.rows = _read(path, keep_until) if keep_until is not None and path.exists() else []
        with staged(path) as stand_in, stand_in.open("w", newline="", encoding="ascii") as file:
            csv.writer(file).writerows([Row._fields, *self.rows])
        self._written = len(self.rows)

    def add(self, batch: int, images: int, loss: float, rate: float, duration: float) -> Row:
        last = self.rows[-1] if self.rows else Row(0, 0, loss, loss, 0, 0)
        average = 0.9 * last.average_loss + 0.1 * loss  # darknet's "avg"
        # Rounded here, so that a resumed run, which reads them back, goes on with the same.
        loss, average, rate = (float(f"{x:.6g}") for x in (loss, average, rate))
        self.rows.append(Row(batch, images, loss, average, rate, round(last.seconds + duration, 4)))
        if not self._written or self.rows[-1].seconds > self.rows[self._written - 1].seconds + 1:
            self.flush()
        return self.rows[-1]

    def flush(self) -> None:
        with os_faults(self.path), self.path.open("a", newline="", encoding="ascii") as file:
            csv.writer(file).writerows(self.rows[self._written :])
        self._written = len(self.rows)


def _read(path: Path, until: int) -> list[Row]:
    with os_faults(path):
        # The last piece is empty, or else a row that a kill cut short.
        lines = path.read_text("ascii", "replace").split("\n")[1:-1]
    rows = []
    for number, line in enumerate(lines, 2):
        try:
            batch, images, *rest = line.split(",")
            rows.append(Row(int(batch), int(images), *map(float, rest)))
        except TypeError, ValueError:
            raise ModelError(f"{path}:{number}: this is no row of a log: move the file") from None
    return [row for row in rows if row.batch <= until]


def chart(rows: Sequence[Row], batches: int, title: str) -> str:
    """The loss as SVG, on a log scale: its mean and range in each column of pixels."""
    points = np.array([(x.batch, x.loss) for x in rows if 0 < x.loss < math.inf]).reshape(-1, 2)
    decades = np.log10(points[:, 1]) if len(points) else np.zeros(1)
    low, high = math.floor(float(decades.min())), math.floor(float(decades.max())) + 1

    def x_of(batch: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * batch / max(batches, 1)

    def y_of(loss: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(loss) - low) / (high - low)

    parts = [_text(_LEFT, 24, f"{title}: loss", "start"), _text(_RIGHT, 430, "batches", "end")]
    for decade in range(low, high + 1):
        for multiple in (1, 2, 5) if decade < high and high - low < 5 else (1,):
            loss = multiple * 10.0**decade
            parts.append(f'<path d="M{_LEFT} {y_of(loss):.1f}H{_RIGHT}" stroke="#ddd"/>')
            parts.append(_text(_LEFT - 8, y_of(loss) + 4, f"{loss:g}", "end"))
    for batch in range(0, batches + 1, _tick(batches)):
        parts.append(f'<path d="M{x_of(batch):.1f} {_TOP}V{_BOTTOM}" stroke="#eee"/>')
        parts.append(_text(x_of(batch), _BOTTOM + 18, f"{batch:,}", "middle"))

    # Each column of the chart sums up a run of batches, which starts at one of these rows.
    starts = np.linspace(0, len(points), min(len(points), _COLUMNS), endpoint=False, dtype=int)
    centres, mean = np.add.reduceat(points, starts).T / np.diff(starts, append=len(points))
    most, least = (extreme.reduceat(points[:, 1], starts) for extreme in (np.maximum, np.minimum))
    means, tops, bottoms = (
        [f"{x_of(batch):.1f},{y_of(loss):.1f}" for batch, loss in zip(centres, losses, strict=True)]
        for losses in (mean, most, least)
    )
    parts.append(f'<polygon points="{" ".join(tops + bottoms[::-1])}" fill="#c6dbef"/>')
    parts.append(f'<polyline points="{" ".join(means)}" fill="none" stroke="#08519c"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _tick(batches: int) -> int:
    """A round step that cuts the axis into ten parts at most."""
    steps = (multiple * int(10**power) for power in range(20) for multiple in (1, 2, 5))
    return next(step for step in steps if batches <= 10 * step)


def _text(x: float, y: float, words: str, anchor: str) -> str:
    shown = escape("".join(filter(str.isprintable, words)))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{shown}</text>'
