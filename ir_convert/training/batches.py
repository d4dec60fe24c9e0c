"""Cut arrays of examples into mini-batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.errors import require
from ir_convert.training.settings import Settings


def shuffled(
    x: Any, truth: Any, settings: Settings, share: range, iteration: int
) -> Iterator[tuple[Any, Any]]:
    """One epoch of a rank's mini-batches. Examples that do not fill a last batch are left out."""
    counts = sorted({len(part) for data in (x, truth) for part in _parts(data)})
    require(len(counts) == 1, f"the inputs and truths differ in length: {counts}")
    size, batch = settings.mini_batch, settings.mini_batch * settings.subdivisions
    require(counts[0] >= batch, f"{counts[0]} examples do not fill a batch of {batch}: set batch=")
    order = np.random.default_rng([settings.seed, 0, iteration, 1]).permutation(counts[0])
    for chosen in order[: len(order) // batch * batch].reshape(-1, settings.subdivisions, size):
        for place in share:
            yield _take(x, chosen[place]), _take(truth, chosen[place])


def _parts(data: Any) -> list[Any]:
    return list(data.values()) if isinstance(data, Mapping) else [data]


def _take(data: Any, rows: NDArray[np.intp]) -> Any:
    if isinstance(data, Mapping):
        return {name: _take(part, rows) for name, part in data.items()}
    return [data[row] for row in rows] if isinstance(data, list | tuple) else data[rows]
