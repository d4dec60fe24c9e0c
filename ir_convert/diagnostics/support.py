"""Which ops each backend can write. It is found out by trying, so it cannot go out of date."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby, product
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np

from ir_convert.backend import Backend, backend_names, find_backend
from ir_convert.draft import Draft
from ir_convert.errors import ModelError, ModelWarning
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
    for op, cases in groupby(sorted(CASES, key=attrgetter("op")), attrgetter("op")):
        if wanted is None or op in wanted:
            examples = list(cases)
            support[op] = {name: _support(backend, examples) for name, backend in targets.items()}
    return support


def obstacles(model: Graph, backends: Iterable[str] | None = None) -> dict[str, str | None]:
    """For each backend, the reason why it refuses this model, or None if it writes it."""
    return {name: _refusal(backend, model) for name, backend in _backends(backends).items()}


def as_markdown(support: Mapping[str, Mapping[str, Support]]) -> str:
    """The result of `op_support` as a table for the manual, with its legend."""
    names = list(next(iter(support.values()), ()))
    rows = [["op", *names], ["---"] * (len(names) + 1)]
    rows += [[op, *row.values()] for op, row in support.items()]
    legend = (f"- **{word}**: {meaning}." for word, meaning in LEGEND.items())
    return "\n".join([*legend, "", *(f"| {' | '.join(row)} |" for row in rows)])


def _backends(names: Iterable[str] | None) -> dict[str, Backend]:
    return {name: find_backend(name) for name in names or backend_names()}


def _support(backend: Backend, cases: list[Case]) -> Support:
    examples = [case.build()[0] for case in cases]
    if any(_refusal(backend, graph) for graph in examples):
        forms = chain(examples, *map(_plainer_forms, cases))
        return "no" if all(_refusal(backend, graph) for graph in forms) else "some forms"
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
            yield draft.build({"y": draft.apply(case.op, operands, attrs)})


def _refusal(backend: Backend, graph: Graph) -> str | None:
    with tempfile.TemporaryDirectory(prefix="irconv-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        try:
            backend.write(graph, Path(folder, f"model{backend.suffixes[0]}"))
        except ModelError as fault:
            return str(fault)
    return None
