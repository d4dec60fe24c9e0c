"""The models to time, in each form that some runtime reads."""

import re
import runpy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ir_convert
from ir_convert.graph import Graph
from ir_convert.passes.fold_batch_norm import fold_batch_norm
from ir_convert.passes.resize import pin
from ir_convert.shapes import Shape

SYNTAX = """A MODEL is STRUCTURE,WEIGHTS or the folder of a conformance case. Add @NxCxHxW for an
input shape other than the declared one."""


@dataclass
class Model:
    name: str
    files: list[Path]
    folder: Path
    """An empty folder for its other forms."""
    asked_shape: Shape | None = None

    @cached_property
    def graph(self) -> Graph:
        shapes = {"": self.asked_shape} if self.asked_shape else None
        return pin(ir_convert.load(*self.files, input_shapes=shapes))

    @property
    def shape(self) -> Shape:
        return next(iter(self.graph.inputs.values()))

    @property
    def label(self) -> str:
        batch, _, height, width = self.shape
        size = str(height) if height == width else f"{height}x{width}"
        return f"{self.name} {size}" + (f", batch {batch}" if batch > 1 else "")

    @property
    def is_darknet(self) -> bool:
        return self.files[0].suffix == ".cfg"

    @cached_property
    def onnx(self) -> Path:
        ir_convert.save(self.graph, path := self.folder / "exported.onnx")
        return path

    @cached_property
    def pytorch(self) -> Path:
        """With batch norm folded, which the other runtimes do for themselves."""
        path = self.folder / "exported.py"
        ir_convert.save(fold_batch_norm(self.graph), path, to="pytorch")
        return path

    @cached_property
    def sized_files(self) -> list[Path]:
        """Its own files, but with the input shape written into a cfg."""
        if not self.is_darknet:
            return self.files
        text, (batch, _, height, width) = self.files[0].read_text("utf-8"), self.shape
        sizes = {"batch": batch, "subdivisions": 1, "height": height, "width": width}
        for key, value in sizes.items():
            text = re.sub(rf"(?m)^{key}\s*=.*", f"{key}={value}", text, count=1)
        (path := self.folder / "sized.cfg").write_text(text, "utf-8")
        return [path, *self.files[1:]]


def find_model(text: str, folder: Path) -> Model:
    """The model that a command-line argument names."""
    paths, _, sizes = text.partition("@")
    files = [Path(path).absolute() for path in paths.split(",")]
    name, shape = files[0].stem, tuple(map(int, sizes.split("x"))) if sizes else None
    if files[0].is_dir():
        case = files[0]
        cases = runpy.run_path(str(case.parent.parent / "cases.py"))
        name, files = case.name, cases["lay_out"](case, folder)
        shape = shape or next(iter(cases["inputs"](case).values())).shape
    return Model(name, files, folder, shape)
