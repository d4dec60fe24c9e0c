"""How a parameter's values are spread."""

from typing import Any

import numpy as np

from ir_convert.graph import Array

_BINS = 48
_BLOCK = 1 << 15  # values at a time, so that the passes over them stay in the cache


def histogram(data: Array) -> dict[str, Any]:
    """Counts of the finite values between the least and the greatest, and their moments."""
    flat = data.reshape(-1)
    finite = np.isfinite(flat)
    values = flat if finite.all() else flat[finite]
    facts: dict[str, Any] = {"notFinite": flat.size - values.size}
    if not values.size:
        return facts
    low, high = float(values.min()), float(values.max())
    counts, total, squares = np.zeros(_BINS, np.int64), 0.0, 0.0
    for start in range(0, values.size, _BLOCK):
        above = values[start : start + _BLOCK].astype(np.float64) - low
        bins = above * (_BINS / (high - low)) if high > low else above + _BINS // 2
        counts += np.bincount(np.minimum(bins.astype(np.intp), _BINS - 1), minlength=_BINS)
        total, squares = total + float(above.sum()), squares + float(above @ above)
    mean = total / values.size
    deviation = max(squares / values.size - mean**2, 0) ** 0.5
    return facts | {
        "counts": counts.tolist(),
        "min": low,
        "max": high,
        "mean": low + mean,
        "deviation": deviation,
    }
