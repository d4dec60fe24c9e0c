"""Run a model."""

import threading
from collections.abc import Mapping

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
        self._engine, self._threads, self._device = find_engine(backend), threads, device
        self._plans: dict[tuple[Shape, ...], Runner] = {}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, Array]:
        """The outputs by name, for inputs by name (or a sole input bare). Yours to keep."""
        arrays = checked_inputs(self.model, inputs)
        return self._plan(tuple(array.shape for array in arrays.values()))(arrays)

    def _plan(self, shapes: tuple[Shape, ...]) -> Runner:
        with self._lock:
            plan = self._plans.pop(shapes, None)
            if plan is None:
                with located(f"with input {' and '.join(map(describe, shapes)) or 'none'}"):
                    graph = with_inputs(
                        self.model, dict(zip(self.model.inputs, shapes, strict=True))
                    )
                plan = self._engine(graph, threads=self._threads, device=self._device)
            self._plans[shapes] = plan
            if len(self._plans) > _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            return plan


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
