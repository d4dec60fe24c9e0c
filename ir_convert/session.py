"""Run a model."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.backend import Runner, find_engine
from ir_convert.errors import ModelError, located, require, suggestion
from ir_convert.graph import Array, Graph
from ir_convert.passes.cut import prune
from ir_convert.passes.resize import with_inputs
from ir_convert.shapes import Shape, describe

_PLANS_KEPT = 8


class Session:
    """Runs a model on inputs of any size that it allows. Threads may share one."""

    def __init__(
        self,
        model: Graph,
        threads: int | None = None,
        *,
        backend: str = "numpy",
        device: str | None = None,
    ) -> None:
        require(threads is None or threads > 0, f"cannot run on {threads} threads")
        self.model = prune(model)
        # This cache takes no lock, so a fork cannot find one held.
        prepare = partial(find_engine(backend), threads=threads, device=device)
        self._plan = lru_cache(_PLANS_KEPT)(partial(_plan, self.model, prepare))

    def run(self, inputs: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, Array]:
        """The outputs by name, for inputs by name (or a sole input bare). Yours to keep."""
        arrays = checked_inputs(self.model, inputs)
        return self._plan(*[array.shape for array in arrays.values()])(arrays)


def _plan(model: Graph, prepare: Callable[[Graph], Runner], *shapes: Shape) -> Runner:
    with located(f"with input {' and '.join(map(describe, shapes)) or 'none'}"):
        graph = with_inputs(model, dict(zip(model.inputs, shapes, strict=True)))
    return prepare(graph)


def checked_inputs(model: Graph, inputs: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, Array]:
    """One float32 array for each of the model's inputs, in the model's order."""
    names = list(model.inputs)
    if not isinstance(inputs, Mapping):
        require(len(names) == 1, f"the model has inputs {names}: give each by name")
        inputs = {names[0]: inputs}
    for name in inputs.keys() - model.inputs.keys():
        hint = suggestion(str(name), names)
        raise ModelError(f"the model has no input {name!r}; its inputs are {names}{hint}")
    arrays = {}
    for name in names:
        if name not in inputs:
            raise ModelError(f"input {name!r} ({describe(model.inputs[name])}) is missing")
        array = np.asarray(inputs[name])
        if array.dtype.kind not in "biuf":
            raise ModelError(f"input {name!r} holds {array.dtype}, not real numbers")
        arrays[name] = np.asarray(array, np.float32, order="C")
    return arrays
