"""A generated module as a whole: its text, its weights, and running it."""

import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ir_convert.arrays import write_arrays
from ir_convert.backend import Arrays, Runner
from ir_convert.graph import Array, Graph
from ir_convert.shapes import Shape, is_free
from ir_convert.source.text import WIDTH, literal, plain_name, wrap


def render_module(
    graph: Graph, framework: str, imports: Iterable[str], blocks: Sequence[str]
) -> str:
    """A docstring, the imports, INPUTS and OUTPUTS, and then the top-level `blocks`."""
    name = plain_name(str(graph.metadata.get("name", ""))) or "A model"
    docstring = (
        f'"""{name} in {framework}, written by irconv.\n\n'
        "load() reads the weights from the .npz beside this file, and returns a callable that\n"
        "takes INPUTS by position and gives OUTPUTS: one value, or a tuple of several.\n"
        '"""'
    )
    interface = []
    for title, tensors in ("INPUTS", graph.inputs), ("OUTPUTS", graph.outputs):
        shapes = ", ".join(map(_described, tensors.values()))
        interface += [f"# {line}" for line in textwrap.wrap(shapes, WIDTH - 2)]
        interface += wrap(f"{title} = {literal(tuple(tensors))}")
    if labels := graph.metadata.get("labels"):
        interface += wrap(f"LABELS = {literal(tuple(map(str, labels)))}")
    text = "\n\n".join([docstring, *_import_groups(imports), "\n".join(interface)]) + "\n"
    for previous, block in pairwise(["", *blocks]):
        if any(part.startswith(("def ", "class ")) for part in (previous, block)):
            text += "\n\n"
        elif not previous:
            text += "\n"
        text += block.rstrip() + "\n"
    return text


def _described(shape: Shape) -> str:
    return " x ".join("?" if is_free(size) else str(size) for size in shape) or "scalar"


def _import_groups(statements: Iterable[str]) -> list[str]:
    """The standard library's imports and the others', each merged and sorted as isort would."""
    plain, members = set(), defaultdict(set)
    for statement in statements:
        head, _, imported = statement.partition("import ")
        if head:
            members[head.split()[1]].add(imported)
        else:
            plain.add(statement)
    lines = sorted(plain) + [
        f"from {module} import {', '.join(sorted(members[module]))}" for module in sorted(members)
    ]
    standard, others = list[str](), list[str]()
    for line in lines:
        package = line.split()[1].partition(".")[0]
        (standard if package in sys.stdlib_module_names else others).append(line)
    return ["\n".join(group) for group in (standard, others) if group]


def write_source(path: Path, text: str, weights: Mapping[str, Array]) -> None:
    path.write_bytes(text.encode())
    write_arrays(path.with_suffix(".npz"), weights)


def import_source(text: str, path: Path) -> ModuleType:
    """Run source as a module that stands at `path`, leaving no trace in caches."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(text, path, "exec"), vars(module))
    return module


def open_source(
    path: Path,
    to_tensor: Callable[[Array], Any] = np.asarray,
    to_array: Callable[[Any], Array] = np.asarray,
) -> Runner:
    """Load a generated module, and give its model the interface of an engine."""
    module = import_source(path.read_text("utf-8"), path)
    model = module.load()

    def run(inputs: Arrays) -> dict[str, Array]:
        result = model(*(to_tensor(inputs[name]) for name in module.INPUTS))
        results = result if isinstance(result, tuple | list) else [result]
        return dict(zip(module.OUTPUTS, map(to_array, results), strict=True))

    return run
