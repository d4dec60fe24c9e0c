"""Layers that generated Keras source embeds, for ops that Keras lacks."""

from typing import Any

import numpy as np
from keras import layers, ops


class Suppress(layers.Layer):
    """Greedy non-maximum suppression for each image and class: 1 for a box kept."""

    def __init__(self, overlap: float, threshold: float, power: float = 0.0) -> None:
        super().__init__()
        self.overlap, self.threshold, self.power = overlap, threshold, power

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[1]

    def call(self, inputs: Any) -> Any:
        boxes, scores = inputs
        low, high = boxes[:, None, :, :2], boxes[:, None, :, 2:]
        areas = ops.prod(high - low, -1)

        def keep_best(waiting: Any, kept: Any) -> tuple[Any, Any]:
            index = ops.argmax(ops.where(waiting, scores, float("-inf")), -1)
            best = ops.equal(ops.arange(ops.shape(scores)[2]), index[..., None])
            box = ops.take_along_axis(boxes, index[..., None], 1)[:, :, None]
            start, end = box[..., :2], box[..., 2:]
            sides = ops.minimum(high, end) - ops.maximum(low, start)
            shared = ops.prod(ops.relu(sides), -1)
            union = areas + ops.prod(end - start, -1) - shared
            overlaps = ops.divide_no_nan(shared, union)
            if self.power:
                apart = ops.sum((low + high - start - end) ** 2, -1) / 4
                hull = ops.maximum(high, end) - ops.minimum(low, start)
                overlaps -= ops.divide_no_nan(apart, ops.sum(hull**2, -1)) ** self.power
            gone = best | (overlaps > self.overlap)
            return waiting & ~gone, kept | (best & waiting)

        passing = scores > self.threshold
        state = passing, ops.zeros_like(passing)
        _, kept = ops.while_loop(lambda waiting, _: ops.any(waiting), keep_best, state)
        return ops.cast(kept, "float32")


class Compress(layers.Layer):
    """The rows whose mask is not 0. JAX cannot compile a size that depends on data."""

    def compute_output_shape(self, shapes: Any) -> Any:
        return (None, *shapes[0][1:])

    def call(self, inputs: Any) -> Any:
        x, mask = inputs
        return ops.take(x, ops.nonzero(mask)[0], axis=0)


class Constant(layers.Layer):
    """A fixed value. It is called on an input only because every output must hang on one."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = np.asarray(value, np.float32)

    def compute_output_shape(self, shape: Any) -> Any:
        return self.value.shape

    def call(self, inputs: Any) -> Any:
        return ops.convert_to_tensor(self.value)
