"""Turn blobs, which layers rewrite in place, into tensors that are each written once."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from ir_convert.errors import ModelError, suggestion
from ir_convert.frontends.caffe.net import Layer
from ir_convert.names import UniqueNames


@dataclass(eq=False)
class Value:
    """What a blob holds between two writes."""

    blob: str
    writer: Step
    name: str = ""
    readers: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Step:
    layer: Layer
    bottoms: list[Value]
    tops: list[Value] = field(default_factory=list)
    is_echo: bool = False
    """Not the layer itself, but its effect on a blob that shares memory with the one it rewrote.
    The bottoms are the new values, and the old ones, whose shape they take."""


@dataclass(eq=False)
class _Memory:
    """The storage behind a blob and its views."""

    latest: Value | None = None
    """The last value written in place, if any has been."""


def shares_memory(layer: Layer) -> bool:
    """Whether Caffe makes the layer's tops views of its bottom."""
    spec = layer.spec
    if spec.type == "Permute":
        return list(spec.permute_param.order) == list(range(len(spec.permute_param.order)))
    is_whole = spec.type in ("Concat", "Slice") and len(spec.bottom) == len(spec.top) == 1
    return is_whole or spec.type in ("Flatten", "Reshape", "Split")


class Wiring:
    """The steps of a net. `wanted` are blobs that someone will read once it has run."""

    def __init__(self, layers: Sequence[Layer], wanted: Collection[str]) -> None:
        self.steps: list[Step] = []
        self.blobs: dict[str, Value] = {}
        self._memory: dict[str, _Memory] = {}
        self._seen: dict[str, Value | None] = {}
        """For each blob, the last write to its memory that its value takes into account."""
        for layer in layers:
            self._add(layer)
        for blob, value in list(self.blobs.items()):
            if blob in wanted or not value.readers:
                self._read(blob)

    def _step(self, layer: Layer, bottoms: list[Value], tops: Iterable[str]) -> Step:
        step = Step(layer, bottoms)
        step.tops = [Value(blob, step) for blob in tops]
        for value in bottoms:
            value.readers.append(step)
        self.blobs.update((value.blob, value) for value in step.tops)
        self.steps.append(step)
        return step

    def _read(self, blob: str) -> Value:
        """The blob's value, brought up to date with what was written through other views."""
        latest = self._memory[blob].latest
        if latest and latest is not self._seen[blob]:
            self._step(latest.writer.layer, [latest, self.blobs[blob]], [blob]).is_echo = True
            self._seen[blob] = latest
        return self.blobs[blob]

    def _add(self, layer: Layer) -> None:
        bottoms, tops = list(layer.spec.bottom), list(layer.spec.top)
        in_place = layer.in_place_blobs
        for blob in bottoms:
            if blob not in self.blobs:
                hint = suggestion(blob, self.blobs)
                raise ModelError(f"{layer.origin}: no earlier layer writes {blob!r}{hint}")
        written: set[str] = set()
        for blob in tops:
            if blob in written or (blob in self.blobs and blob not in in_place):
                first = self.blobs[blob].writer.layer if blob in self.blobs else layer
                fault = f"it writes {blob!r}, which layer {first.origin.layer!r} has written"
                raise ModelError(f"{layer.origin}: {fault}")
            written.add(blob)
        is_view = bool(bottoms) and shares_memory(layer)
        for value in self._step(layer, [self._read(blob) for blob in bottoms], tops).tops:
            if value.blob not in in_place:
                self._memory[value.blob] = self._memory[bottoms[0]] if is_view else _Memory()
            elif not is_view:
                self._memory[value.blob].latest = value
            self._seen[value.blob] = self._memory[value.blob].latest

    def name_values(self, inputs: Iterable[Value]) -> UniqueNames:
        """An input has its blob's name, as has any other blob's last value; the rest, a layer's."""
        owners = self.blobs | {value.blob: value for value in inputs}
        names = UniqueNames([*self.blobs, ""])
        for step in self.steps:
            origin = step.layer.origin
            stem = origin.layer
            if stem in self.blobs or not stem:
                stem += f"/{origin.type.lower()}"
            for value in step.tops:
                is_owner = owners[value.blob] is value and value.blob
                value.name = value.blob if is_owner else names.claim(stem)
        return names

    def downstream(self, steps: Iterable[Step]) -> set[Step]:
        """These steps, and all that depend on them."""
        found = set(steps)
        for step in self.steps:
            if any(value.writer in found for value in step.bottoms):
                found.add(step)
        return found

    def needed_by(self, values: Iterable[Value]) -> list[Step]:
        needed = {value.writer for value in values}
        for step in reversed(self.steps):
            if step in needed:
                needed.update(value.writer for value in step.bottoms)
        return [step for step in self.steps if step in needed]
