"""The three transforms of Winograd's convolution, along one axis.

A patch of `size` inputs and a filter of `taps` give size - taps + 1 outputs. Both are evaluated as
polynomials at 0 (if `size` is even), at pairs of points +p and -p, and at infinity, in that order.
Each pair shares its even and odd halves. The functions take traced vectors or plain numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

# Points near 1 and near each other's reciprocals lose the least to rounding.
POINTS = {4: (1.0,), 5: (0.3125, 1.25), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}

Line = Sequence[Any]


def transform_inputs(patch: Line) -> list[Any]:
    points, zero = POINTS[len(patch)], 1 - len(patch) % 2
    result = [_dot(_vanishing(points), patch[0::2])] if zero else []
    for point in points:
        others = _vanishing([other for other in points if other != point])
        upper, lower = _dot(others, patch[zero + 1 : -1 : 2]), _dot(others, patch[zero:-1:2])
        result += [_dot([1, sign * point], [upper, lower]) for sign in (1, -1)]
    return [*result, _dot(_vanishing(points), patch[zero::2])]


def transform_filter(taps: Line, size: int) -> list[Any]:
    points, zero = POINTS[size], 1 - size % 2
    result = [_dot([1 / _vanishing(points)[0]], taps[:1])] if zero else []
    for point in points:
        apart = prod(point**2 - other**2 for other in points if other != point)
        for at in (point, -point):
            slope = 2 * at ** (1 + zero) * apart
            result.append(_dot([at**power / slope for power in range(len(taps))], taps))
    return [*result, taps[-1]]


def transform_products(products: Line, outputs: int) -> list[Any]:
    points, zero = POINTS[len(products)], 1 - len(products) % 2
    pairs = list(zip(products[zero:-1:2], products[zero + 1 : -1 : 2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result = []
    for power in range(outputs):
        ends = [products[0]] * (zero and power == 0) + [products[-1]] * (power == outputs - 1)
        factors = [1.0] * len(ends) + [point**power for point in points]
        result.append(_dot(factors, ends + halves[power % 2]))
    return result


def on_both_axes(transform: Callable[[Line], Line], rows: Iterable[Line]) -> Iterable[Line]:
    """The transform of a square, one column at a time so that each can be stored and let go."""
    return map(transform, zip(*map(transform, rows), strict=True))


def _vanishing(points: Sequence[float]) -> list[float]:
    """The polynomial that is zero at each +p and -p, by its coefficients in x squared."""
    return list(np.polynomial.polynomial.polyfromroots(np.square(points)))


def _dot(factors: Iterable[float], values: Line) -> Any:
    """Terms with a factor of 1 come first, so that every other is one fused multiply-add."""
    terms = sorted(zip(map(float, factors), values, strict=True), key=lambda term: term[0] != 1)
    return reduce(add, (value if factor == 1 else value * factor for factor, value in terms))
