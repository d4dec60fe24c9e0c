"""How far apart two arrays are, and whether their agreeing would mean anything."""

from collections.abc import Iterator, Mapping

import numpy as np

from ir_convert.backend import Arrays
from ir_convert.graph import Array
from ir_convert.shapes import Shape

TOLERANCE = 2e-4
"""The largest difference allowed, as a share of a tensor's largest value."""

_LEVELS_THAT_TELL = 3
_GLIMPSE = 509  # values enough to tell two tensors apart
_LARGEST = np.finfo(np.float32).max


def scale(values: Array) -> float:
    """The largest magnitude, but for infinities and the lowest float, which marks empty windows."""
    sizes = np.abs(values)
    return float(sizes.max(initial=1e-30, where=sizes < _LARGEST))


def gaps(expected: Array, found: Array) -> Array:
    """Each difference, as a share of `scale(expected)`. Equal NaNs agree."""
    with np.errstate(all="ignore"):
        shares: Array = np.divide(np.abs(expected - found), np.float32(scale(expected)))
    if not np.isfinite(shares).all():
        same = (expected == found) | (np.isnan(expected) & np.isnan(found))
        shares = np.where(same, np.float32(0), np.where(np.isnan(shares), np.inf, shares))
    return shares


def difference(expected: Array, found: Array) -> float:
    """The largest of the `gaps`. It is infinite unless the shapes agree but for sizes of 1."""
    expected, found = np.squeeze(expected), np.squeeze(found)
    return float(gaps(expected, found).max(initial=0)) if expected.shape == found.shape else np.inf


def is_telling(values: Array, tolerance: float = TOLERANCE) -> bool:
    """Whether these values are varied enough that a wrong model would not give them by chance.

    A saturated softmax, a table of no detections and a map of NaNs are not.
    """
    values = values[np.abs(values) < _LARGEST]
    levels = np.round(values / np.float32(scale(values) * min(tolerance * 5, 0.1)))
    for _ in range(_LEVELS_THAT_TELL - 1):  # unlike np.unique, this sorts nothing
        levels = levels[levels != levels[:1]] if levels.size else levels
    return bool(levels.size)


def layouts(array: Array, shape: Shape) -> Iterator[Array]:
    """The ways in which another runtime's `array` may be a tensor of this shape."""
    if array.shape == (*shape[:1], *shape[2:], *shape[1:2]) and array.ndim > 2:
        yield np.moveaxis(array, -1, 1)
    if array.size == np.prod(shape):
        yield array.reshape(shape)


def closest(expected: Array, candidates: Mapping[str, Array]) -> tuple[str, Array] | None:
    """The candidate most like `expected`, in its layout, for runtimes that drop our names."""
    count = _GLIMPSE if expected.size else 0
    places = np.random.default_rng(0).integers(expected.size or 1, size=count)
    glimpse = expected.flat[places]
    views = (
        (name, view)
        for name, array in candidates.items()
        if array.size == expected.size
        for view in layouts(array, expected.shape)
    )
    return min(views, key=lambda pair: difference(glimpse, pair[1].flat[places]), default=None)


def by_our_names(expected: Arrays, found: Arrays) -> dict[str, Array]:
    """A runtime's outputs under the model's names, where its format forced others on them."""
    if expected.keys() <= found.keys():
        return {name: found[name] for name in expected}
    spare, paired = dict(found), {}
    for name, array in expected.items():
        if pair := closest(array, spare):
            theirs, paired[name] = pair
            del spare[theirs]
        elif len(spare) == 1:  # the only one left, though its size differs
            _, paired[name] = spare.popitem()
    return paired
