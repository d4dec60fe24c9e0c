"""Ops that rescale values by statistics of their neighbours."""

from math import prod
from typing import Literal

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import Ints, composite
from ir_convert.ops import elementwise
from ir_convert.ops.elementwise import aligned, sqrt
from ir_convert.ops.layout import reshape_like
from ir_convert.ops.reduction import check_per_channel, reduce
from ir_convert.ops.spatial import avg_pool
from ir_convert.shapes import Shape, axis_index


def _batch_norm_shape(x: Tensor, *vectors: Tensor | None, **_: object) -> Shape:
    for vector in vectors:
        check_per_channel(vector, x.shape[axis_index(1, x.shape)])
    return x.shape


@composite("BatchNorm", _batch_norm_shape)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    epsilon_outside: bool = False,
    statistics: Literal["rolling", "frozen", "batch"] = "rolling",
    rolling_rate: float = 0.1,
    gradient_epsilon: float = 1e-5,
    gradient_epsilon_outside: bool = False,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * gain + bias, for each channel.

    With `epsilon_outside` the divisor is sqrt(variance) + epsilon. "rolling" statistics are the
    stored ones at inference; training uses the batch's, and mixes them in at `rolling_rate`.
    "frozen" always uses the stored ones, and "batch" never does. darknet's backward pass has a
    divisor of its own, which the `gradient_` attributes describe.
    """
    if statistics == "batch":
        axes = (0, *range(2, x.rank))
        x = standardize(x, axes=axes, epsilon=epsilon, epsilon_outside=epsilon_outside)
        return elementwise.scale(x, gain, bias)
    if epsilon_outside:
        # (sqrt(v) + e)^2 = (v + 2 e sqrt(v)) + e^2, which is the usual form and never negative.
        return batch_norm(
            x,
            mean,
            variance + sqrt(variance) * (2 * epsilon),
            gain,
            bias,
            epsilon=epsilon**2,
            statistics=statistics,
            rolling_rate=rolling_rate,
        )
    factor = (gain or 1.0) / sqrt(variance + epsilon)
    return elementwise.scale(x - aligned(mean, x, 1), factor, bias)


@composite("Standardize")
def standardize(x: Tensor, *, axes: Ints, epsilon: float, epsilon_outside: bool = False) -> Tensor:
    """x less its mean over `axes`, divided by its deviation; epsilon goes as in BatchNorm."""
    centred = x - reduce(x, kind="mean", axes=axes)
    variance = reduce(centred * centred, kind="mean", axes=axes)
    return centred / (sqrt(variance) + epsilon if epsilon_outside else sqrt(variance + epsilon))


@composite("L2Normalize")
def l2_normalize(x: Tensor, *, axes: Ints = (1,), epsilon: float = 0.0) -> Tensor:
    """x / sqrt(sum of squares over `axes` + epsilon)."""
    return x / sqrt(reduce(x * x, kind="sum", axes=axes) + epsilon)


@composite("LRN")
def lrn(
    x: Tensor,
    *,
    size: int = 5,
    alpha: float = 1.0,
    beta: float = 0.75,
    bias: float = 1.0,
    within_channel: bool = False,
    less_channel: int = -1,
) -> Tensor:
    """x (bias + alpha * mean square over a window)^-beta, the window padded with zeros.

    The window spans `size` channels, or a size x size square if `within_channel`. darknet takes
    one channel's square off every window's sum; `less_channel` names it.
    """
    require(x.rank >= 2, "LRN needs a channel axis")
    squares, before, after = x * x, (size - 1) // 2, size // 2
    if within_channel:
        pads = (before, before, after, after)
        mean = avg_pool(squares, kernel=(size, size), pads=pads, count_pads=True)
    else:
        column = squares.reshape(x.shape[0], 1, x.shape[1], prod(x.shape[2:]))
        pooled = avg_pool(column, kernel=(size, 1), pads=(before, 0, after, 0), count_pads=True)
        mean = reshape_like(pooled, x)
    if less_channel >= 0:
        mean = mean - squares.slice(1, less_channel, less_channel + 1) / size
    return x * (mean * alpha + bias) ** -beta
