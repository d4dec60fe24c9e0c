"""From a verdict on each tensor that showed, to the layer that is to blame."""

from collections.abc import Mapping, Sequence

import numpy as np

from ir_convert.backend import Arrays
from ir_convert.comparing.measure import is_telling
from ir_convert.comparing.rounding import Verdict
from ir_convert.diagnostics.layers import Layer
from ir_convert.diagnostics.report import Row, Status, Verification
from ir_convert.diagnostics.traces import Trace
from ir_convert.graph import Array, Graph

_LEAP = 30  # a layer that multiplies the difference by more than this has caused it
_NOISE = 0.05  # the share of the tolerance that rounding alone reaches


class Findings:
    def __init__(
        self,
        model: Graph,
        layers: Sequence[Layer],
        expected: Arrays,
        verdicts: Mapping[str, Verdict],
        tolerance: float,
    ) -> None:
        self.model, self.layers, self.expected = model, layers, expected
        self.verdicts, self.tolerance = verdicts, tolerance
        self.makers = {name: layer for layer in layers for name in layer.outputs}
        # A tensor that does not show is vouched for, or not, by the next ones that do.
        self.hidden: set[str] = set()
        for layer in reversed(layers):
            if any(name in verdicts or name in self.hidden for name in layer.outputs):
                self.hidden.update(x for x in layer.inputs if x not in verdicts)

    def report(
        self, subject: str, trace: Trace, places: Mapping[str, str], *, by_value: bool
    ) -> Verification:
        """`by_value` says that only tensors which agree could be found."""
        rows = tuple(
            Row(
                layer=layer.name,
                type=layer.type,
                source=layer.place,
                tensor=name,
                shape=self.expected[name].shape,
                status=self._status(name),
                difference=self.verdicts[name].difference if name in self.verdicts else None,
                counterpart=places.get(name),
            )
            for layer in self.layers
            for name in layer.outputs
        )
        notes, by_tensor = list(trace.notes), {row.tensor: row for row in rows}
        failed = next((row for row in rows if row.status in ("differs", "missing")), None)
        if failed is None:
            doubt = self._doubt(rows)
            return Verification(subject, self.tolerance, rows, None, doubt, notes + self._blind())
        onset = self._onset(failed.tensor) if failed.status == "differs" else failed.tensor
        group = self._computed_together(onset)
        suspects = (x for x in group if not self._is_intact(x, trace.stored))
        culprit = group[0] if by_value else next(suspects, group[-1])
        if onset != failed.tensor:
            notes.append(f"the difference starts there, and passes the tolerance at {failed.layer}")
        if by_value:
            notes.append("the export is not laid out as irconv would, so layers were told by value")
        elif len(group) > 1:
            notes.append(f"{', '.join(layer.name for layer in group)} show only as one result")
        if failed.status == "missing":
            notes.append(
                "nothing in the export is like that layer's result. If it was written with "
                "options such as --output-tensor or --boxes, give the same ones here"
            )
        first = by_tensor[onset if onset in culprit.outputs else culprit.outputs[0]]
        return Verification(subject, self.tolerance, rows, first, None, notes)

    def _status(self, name: str) -> Status:
        if name not in self.verdicts:
            return "hidden" if name in self.hidden and name not in self.model.outputs else "missing"
        status, expected = self.verdicts[name].status, self.expected[name]
        is_void = expected.size and not np.isfinite(expected).any()
        return "not finite" if is_void and status != "differs" else status

    def _computed_together(self, name: str) -> list[Layer]:
        """The layer that makes a tensor, after the hidden ones that lead to it."""
        names, group = {name}, []
        for layer in reversed(self.layers):
            if not names.isdisjoint(layer.outputs):
                group.append(layer)
                names.update(x for x in layer.inputs if x not in self.verdicts)
        return group[::-1]

    def _onset(self, name: str) -> str:
        """Follow a difference back to where it leapt up, if it was below the tolerance there."""
        while True:
            read = (x for layer in self._computed_together(name) for x in layer.inputs)
            sources = [(self.verdicts[x].difference, x) for x in read if x in self.verdicts]
            gap, source = max(sources, default=(0.0, ""))
            if gap <= _NOISE * self.tolerance or gap * _LEAP < self.verdicts[name].difference:
                return name
            name = source

    def _is_intact(self, layer: Layer, stored: Sequence[Array]) -> bool:
        """Whether the export holds each of the layer's weights, unchanged."""
        parameters = (self.model.parameters[name] for name in layer.parameters)
        return all(
            any(x.size == p.data.size and _same_values(x, p.data) for x in stored)
            for p in parameters
            if p.kind != "constant"
        )

    def _doubt(self, rows: Sequence[Row]) -> str | None:
        """Why finding no difference proves nothing, if that is so."""
        for row in rows:
            if row.status == "not finite":
                return f"the engine's values are not finite at {row.layer}, so it cannot be judged"
        if not any(is_telling(x.evidence, self.tolerance) for x in self.verdicts.values()):
            return "on this input every tensor is too flat to tell a wrong model from a right one"
        return None

    def _blind(self) -> list[str]:
        return [
            f"{name} is too flat, empty or unstable on this input to show much; try an image"
            for name in self.model.outputs
            if name in self.verdicts
            and not is_telling(self.verdicts[name].evidence, self.tolerance)
        ]


def _same_values(first: Array, second: Array) -> bool:
    """Whether they are equal, in whichever order a format lays them out."""
    return np.array_equal(np.sort(first, axis=None), np.sort(second, axis=None))
