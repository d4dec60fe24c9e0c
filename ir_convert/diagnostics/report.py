"""The result of `verify`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ir_convert.shapes import Shape, describe
from ir_convert.text import shown, table

Status = Literal["ok", "rounding", "hidden", "not finite", "differs", "missing"]

_MEANINGS: dict[Status, str] = {
    "rounding": "past the tolerance only where near-ties, overflow or rounding explain it",
    "hidden": "the other runtime does not show this result; it counts through the next that shows",
}


@dataclass(frozen=True)
class Row:
    """One result of one layer."""

    layer: str
    type: str
    source: str
    tensor: str
    shape: Shape
    status: Status
    difference: float | None
    """As a share of the tensor's largest value. Infinite for another shape, or a stray NaN."""
    counterpart: str | None
    """Where it lies in the other runtime."""


@dataclass(frozen=True)
class Verification:
    """How each layer compares. `str` gives a table and the conclusion."""

    against: str
    tolerance: float
    rows: Sequence[Row]
    first_divergence: Row | None
    doubt: str | None
    """Why finding no divergence proves nothing, if that is so."""
    notes: Sequence[str]

    @property
    def agrees(self) -> bool:
        return not (self.first_divergence or self.doubt)

    @property
    def conclusion(self) -> str:
        subject = f"irconv's engine and {self.against}"
        if row := self.first_divergence:
            about = ", ".join(filter(None, [row.type, row.source]))
            return f"MISMATCH: {subject} first diverge at layer {row.layer} ({about})"
        if self.doubt:
            return f"INCONCLUSIVE for {subject}: {self.doubt}"
        gaps = [row.difference for row in self.rows if row.difference is not None]
        return (
            f"OK: {subject} agree on {len(gaps)} of {len(self.rows)} tensors, all that show; "
            f"largest difference {max(gaps, default=0):.1e}, tolerance {self.tolerance:.1e}"
        )

    def as_json(self) -> dict[str, Any]:
        def strict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:  # JSON has no infinity
            return {key: None if value == math.inf else value for key, value in pairs}

        return {"agrees": self.agrees, **asdict(self, dict_factory=strict)}

    def __str__(self) -> str:
        heading = "layer", "type", "shape", "compared with", "difference", "status"
        rows = [
            (
                row.layer,
                row.type,
                describe(row.shape),
                row.counterpart or "",
                "" if row.difference is None else f"{row.difference:.1e}",
                row.status + ("  <-- first" if row is self.first_divergence else ""),
            )
            for row in self.rows
        ]
        used = {row.status for row in self.rows}
        legend = [f"{status}: {meaning}" for status, meaning in _MEANINGS.items() if status in used]
        ending = [*legend, self.conclusion, *(f"Note: {note}" for note in self.notes)]
        return "\n".join([table(heading, rows, right=(4,)), "", *map(shown, ending)])
