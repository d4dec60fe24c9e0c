"""Start a graph from raw pixels."""

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.passes.measure import length
from ir_convert.vision.preprocessing import MARGIN, Preprocessing
from ir_convert.vision.resizing import Taps


def preprocessed(pixels: Tensor, steps: Preprocessing, *, resize: bool) -> Tensor:
    """The network's input, from (images, height, width, channels) pixels of 0 to 255."""
    require(
        resize or steps.mean.shape[1:] == (1, 1),
        "a mean image fits one size only: give one mean for each channel (mean=, --mean)",
    )
    x = (_resized(pixels, steps) if resize else pixels).transpose(0, 3, 1, 2)
    if steps.bgr:
        x = ops.gather(x, x.constant(steps.channel_order), axis=1)
    return (x - steps.mean if steps.mean.any() else x) * steps.scale


def _resized(x: Tensor, steps: Preprocessing) -> Tensor:
    resizing, (_, height, width) = steps.resizing, steps.shape
    old = length(x, 1), length(x, 2)
    new = resizing.scaled(old, (height, width))
    rows = resizing.row_taps(np.arange(height, dtype=np.float32), old[0], new[0], height)
    columns = resizing.taps(np.arange(width, dtype=np.float32), old[1], new[1], width)
    x = _mixed(_mixed(x, rows, axis=1), columns, axis=2)
    if resizing.fit != "letterbox":
        return x
    margin: Tensor = 1 - rows.inside.reshape(height, 1, 1) * columns.inside.reshape(width, 1)
    return x + margin * MARGIN


def _mixed(x: Tensor, taps: Taps, axis: int) -> Tensor:
    shape = (-1, *[1] * (3 - axis))
    near, far = (ops.gather(x, at, axis=axis) for at in (taps.near, taps.far))
    mixed: Tensor = near * taps.near_share.reshape(*shape) + far * taps.far_share.reshape(*shape)
    return mixed
