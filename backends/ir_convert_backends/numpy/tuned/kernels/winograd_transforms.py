"""The three transforms of Winograd's convolution, along one axis.

A patch of `size` inputs and a filter of `taps` give size - taps + 1 outputs. Both are evaluated as
polynomials at 0, at pairs of points +p and -p, and at infinity, in that order. Each pair shares
its even and odd halves. The functions work on traced vectors and on plain numbers alike.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

# Points near 1 and near each other's reciprocals lose the least to rounding.
POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}

Line = Sequence[Any]


def transform_inputs(patch: Line) -> list[Any]:
    points = POINTS[len(patch)]
    result = [_dot(_vanishing(points), patch[0::2])]
    for point in points:
        others = _vanishing([other for other in points if other != point])
        even, odd = _dot(others, patch[2:-1:2]), _dot(others, patch[1:-1:2])
        result += [_dot([1, sign * point], [even, odd]) for sign in (1, -1)]
    return [*result, _dot(_vanishing(points), patch[1::2])]


def transform_filter(taps: Line, size: int) -> list[Any]:
    points = POINTS[size]
    result = [_dot([1 / _vanishing(points)[0]], taps[:1])]
    for point in points:
        slope = 2 * point**2 * prod(point**2 - other**2 for other in points if other != point)
        powers = [point**power / slope for power in range(len(taps))]
        even = _dot(powers[0::2], taps[0::2])
        odd = [sign * np.array(powers[1::2]) for sign in (1, -1)]
        result += [_dot([1, *factors], [even, *taps[1::2]]) for factors in odd]
    return [*result, taps[-1]]


def transform_products(products: Line, outputs: int) -> list[Any]:
    points = POINTS[len(products)]
    pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result = []
    for power in range(outputs):
        ends = [products[0]] * (power == 0) + [products[-1]] * (power == outputs - 1)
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
