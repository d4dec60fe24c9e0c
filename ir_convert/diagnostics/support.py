"""Which ops each backend can write. It is found out by trying, so it cannot go out of date."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count, groupby, product
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np

from ir_convert.backend import Backend, backend_names, find_backend
from ir_convert.diagnostics.scratch import scratch_folder
from ir_convert.draft import Draft
from ir_convert.errors import ModelError
from ir_convert.graph import Graph
from ir_convert.testing import CASES, Case

Support = Literal["native", "decomposed", "yes", "some forms", "no"]

LEGEND: Mapping[Support, str] = {
    "native": "the format has the op; a form of it that the format lacks is decomposed",
    "decomposed": "it is built from other ops",
    "yes": "it is written, by a backend that does not say how",
    "some forms": "it depends on the attributes and shapes",
    "no": "every form that was tried is refused",
}


def op_support(
    backends: Iterable[str] | None = None, ops: Iterable[str] | None = None
) -> dict[str, dict[str, Support]]:
    """For each op and each backend, how the op's test cases get written. `LEGEND` explains."""
    targets, wanted = _backends(backends), None if ops is None else set(ops)
    support = {}
    # One folder serves for all the trials: making and removing one costs more than a trial does.
    with scratch_folder() as folder:
        stems = (folder / f"case{number}" for number in count())
        for op, group in groupby(sorted(CASES, key=attrgetter("op")), attrgetter("op")):
            if wanted is None or op in wanted:
                cases = list(group)
                examples = [case.build()[0] for case in cases]
                plainer = [graph for case in cases for graph in _plainer_forms(case)]
                support[op] = {
                    name: _support(backend, examples, plainer, stems)
                    for name, backend in targets.items()
                }
    return support


def obstacles(model: Graph, backends: Iterable[str] | None = None) -> dict[str, str | None]:
    """For each backend, the reason why it refuses this model, or None if it writes it."""
    refusals = {}
    for name, backend in _backends(backends).items():
        with scratch_folder() as folder:
            refusals[name] = _refusal(backend, model, folder / "model")
    return refusals


def as_markdown(support: Mapping[str, Mapping[str, Support]]) -> str:
    """The result of `op_support` as a table for the manual, with its legend."""
    names = list(next(iter(support.values()), ()))
    rows = [["op", *names], ["---"] * (len(names) + 1)]
    rows += [[op, *row.values()] for op, row in support.items()]
    legend = (f"- **{word}**: {meaning}." for word, meaning in LEGEND.items())
    return "\n".join([*legend, "", *(f"| {' | '.join(row)} |" for row in rows)])


def _backends(names: Iterable[str] | None) -> dict[str, Backend]:
    return {name: find_backend(name) for name in names or backend_names()}


def _support(
    backend: Backend, examples: list[Graph], plainer: list[Graph], stems: Iterator[Path]
) -> Support:
    def is_written(graph: Graph) -> bool:
        return _refusal(backend, graph, next(stems)) is None

    written = list(map(is_written, examples))
    if not all(written):
        return "some forms" if any(written) or any(map(is_written, plainer)) else "no"
    if backend.table is None:
        return "yes"
    is_native = any(backend.table.supports(graph.nodes[-1]) for graph in examples)
    return "native" if is_native else "decomposed"


def _plainer_forms(case: Case) -> Iterator[Graph]:
    """The op on a single input of the usual kinds, for formats that take no other."""
    for shape, attrs in product([(None, 4, 6, 6), (None, 4, 1, 1), (None, 4)], [case.attrs, {}]):
        draft, random = Draft(), np.random.default_rng(0)
        x = draft.input("data", shape)
        operands = [
            draft.parameter("", operand.draw(random)) if operand.stored else x
            for operand in case.operands
        ]
        with suppress(ModelError):
            yield draft.finish({"y": draft.apply(case.op, operands, attrs)})


def _refusal(backend: Backend, graph: Graph, stem: Path) -> str | None:
    try:
        backend.write(graph, stem.with_suffix(backend.suffixes[0]))
    except ModelError as fault:
        return str(fault)
    return None
