"""Compare a written model, run in its own runtime, with the engine."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ir_convert.backend import Arrays, Backend, RuntimeMissing
from ir_convert.errors import ModelError
from ir_convert.graph import Array, Graph
from ir_convert.session import Session
from ir_convert.shapes import is_free

TOLERANCE = 2e-4


@dataclass(frozen=True)
class Comparison:
    """What was compared with what. `difference` is None if the runtime was missing."""

    difference: float | None
    report: str


def seeded_inputs(model: Graph, seed: int = 0) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    shapes = dict(model.inputs)
    if len(shapes) == 1:  # one image shows as much as the ten that a prototxt may declare
        shapes = {k: (1, *v[1:]) if is_free(*v[:1]) else v for k, v in shapes.items()}
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


def difference(expected: Array, found: Array) -> float:
    """The largest difference, as a share of the largest expected value. Equal NaNs agree."""
    if np.squeeze(expected).shape != np.squeeze(found).shape:
        return float("inf")
    want, got = (np.asarray(array, np.float64).ravel() for array in (expected, found))
    differing = (want != got) & ~(np.isnan(want) & np.isnan(got))
    with np.errstate(invalid="ignore"):
        gap = np.abs(want[differing] - got[differing]).max(initial=0)
    # Pooling marks an empty window with the lowest float, which must not set the scale.
    scale = np.abs(want[np.abs(want) < np.finfo(np.float32).max]).max(initial=1e-30)
    return float(np.nan_to_num(gap / scale, nan=np.inf, posinf=np.inf))


def worst_output(expected: Arrays, found: Arrays) -> tuple[float, str]:
    return max((difference(array, found[name]), name) for name, array in expected.items())


def compare_export(model: Graph, backend: Backend, path: Path) -> Comparison:
    """Raise `ModelError` unless the file at `path` gives the engine's outputs."""
    try:
        if backend.open is None:
            raise RuntimeMissing("this format has no runtime to check it in")
        run = backend.open(path)
    except RuntimeMissing as missing:
        return Comparison(None, f"not verified: {missing}")
    inputs = seeded_inputs(model)
    gap, name = worst_output(Session(model, backend="plain").run(inputs), run(inputs))
    compared = f"{path.name} in {backend.runtime} against irconv's engine, on one seeded input"
    found = f"largest difference {gap:.1e} of the largest value, in {name!r}"
    if gap > TOLERANCE:
        raise ModelError(f"mismatch, so nothing was written. Compared {compared}: {found}")
    return Comparison(gap, f"verified {compared}: {found}")
