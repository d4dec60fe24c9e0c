"""The files that a run writes, and the rules that keep it from replacing anything unasked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ir_convert.errors import ModelError
from ir_convert.files import os_faults, refuse_overwriting, staged
from ir_convert.graph import Graph
from ir_convert.saving import save

_MODEL_SUFFIXES = (".cfg", ".weights", ".names")


@dataclass(frozen=True)
class Results:
    folder: Path
    name: str

    @property
    def checkpoint(self) -> Path:
        return self.folder / f"{self.name}.checkpoint"

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}_log.csv"

    @property
    def chart(self) -> Path:
        return self.folder / f"{self.name}_loss.svg"

    def model(self, stage: str, suffix: str = ".weights") -> Path:
        """A file of the "last" or the "final" model."""
        return self.folder / f"{self.name}_{stage}{suffix}"

    def check(self, inputs: Sequence[Path], *, may_replace: bool) -> None:
        """Refuse to write over the run's inputs, or over an earlier run's weights."""
        with os_faults(self.folder):
            for file in filter(Path.exists, [*self._trained(), self.log, self.chart]):
                if any(file.samefile(source) for source in inputs if source.exists()):
                    raise ModelError(
                        f"this run would replace {file}, which it reads: go on with the run that "
                        "wrote it (--resume), or choose another folder (--output)"
                    )
                refuse_overwriting(file, ())
            earlier = next(filter(Path.exists, self._trained()), None)
        if earlier and not may_replace:
            go_on = "go on with that run (--resume), " if self.checkpoint.exists() else ""
            raise ModelError(
                f"{earlier} is from an earlier run: {go_on}choose another folder (--output), or "
                "replace its results (--overwrite)"
            )

    def clear(self) -> None:
        """Remove an earlier run's results, so that none is taken for this run's."""
        for file in [*self._trained(), self.chart]:
            with os_faults(file):
                file.unlink(missing_ok=True)

    def write_model(self, stage: str, model: Graph, names: Sequence[str]) -> None:
        save(model, self.model(stage, ".cfg"))
        write_text(self.model(stage, ".names"), "".join(f"{name}\n" for name in names))

    def _trained(self) -> list[Path]:
        models = (self.model(stage, x) for stage in ("final", "last") for x in _MODEL_SUFFIXES)
        return [self.checkpoint, *models]


def write_text(path: Path, text: str) -> None:
    with staged(path) as stand_in:
        stand_in.write_bytes(text.encode("utf-8", "surrogateescape"))
