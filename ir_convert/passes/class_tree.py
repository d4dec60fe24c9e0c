"""Read a hierarchy of classes, as in YOLO9000. Classes lie along the last axis."""

from itertools import accumulate

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints

_CONFIDENT = 0.5


def path_products(x: Tensor, parents: Ints) -> Tensor:
    """Each class's value times those of all its ancestors, in log(depth) steps."""
    count, axis = x.shape[-1], x.rank - 1
    valid = len(parents) == count and all(-1 <= up < at for at, up in enumerate(parents))
    require(valid, f"the class tree does not describe {count} classes, parents first")
    # A last entry of 1 stands above every root, and above itself.
    x = ops.pad(x, pads=(0,) * (2 * x.rank - 1) + (1,), value=1)
    above = np.array([*parents, -1]) % (count + 1)
    while (above != count).any():
        x = x * ops.gather(x, x.constant(above), axis=axis)
        above = above[above]
    return x.slice(axis, 0, count)


def greedy_class(conditional: Tensor, runs: Ints, parents: Ints) -> Tensor:
    """1 for the class that pjreddie's darknet reports, and 0 for the rest.

    It starts with the best of the first run of siblings, and descends while the product of the
    absolute probabilities on its way exceeds a half. Of several runs with one parent it knows
    only the last.
    """
    absolute = path_products(conditional, parents)
    reachable = np.zeros(len(parents))
    ends = zip(runs, accumulate(runs), strict=True)
    by_parent = {parents[end - 1]: slice(end - size, end) for size, end in ends}
    for run in {**by_parent, -1: slice(runs[0])}.values():
        reachable[run] = 1
    deepest = _last(path_products(absolute * reachable, parents) > _CONFIDENT)
    best_root = ops.top_indices(absolute.slice(-1, 0, runs[0]), count=1)
    return _only(ops.where(deepest > -1, deepest, best_root), len(parents))


def confident_class(conditional: Tensor, parents: Ints) -> Tensor:
    """As in AlexeyAB's darknet: the absolute probability of the last class above a half, alone."""
    absolute = path_products(conditional, parents)
    return absolute * _only(_last(absolute > _CONFIDENT), len(parents))


def _last(chosen: Tensor) -> Tensor:
    """The index of the last 1, or -1."""
    numbered = chosen * np.arange(1, chosen.shape[-1] + 1)
    return ops.reduce(numbered, kind="max", axes=(chosen.rank - 1,)) - 1


def _only(index: Tensor, count: int) -> Tensor:
    return ops.absolute(index - np.arange(count)) < 0.5
