"""Caffe's starting values, for layers that have no stored weights."""

from math import ceil, prod, sqrt

import numpy as np

from ir_convert.errors import ModelError, require
from ir_convert.graph import Array
from ir_convert.schema import caffe
from ir_convert.shapes import Shape


def constant(value: float) -> caffe.FillerParameter:
    return caffe.FillerParameter(type="constant", value=value)


def fill(filler: caffe.FillerParameter, shape: Shape, random: np.random.Generator) -> Array:
    def uniform(low: float, high: float) -> Array:
        return random.random(shape, np.float32) * (high - low) + low

    fan_in, fan_out = (prod(shape) / size for size in (*shape, 1, 1)[:2])
    fan = (fan_in, fan_out, (fan_in + fan_out) / 2)[filler.variance_norm]
    match filler.type:
        case "constant":
            return np.full(shape, filler.value, np.float32)
        case "uniform":
            return uniform(filler.min, filler.max)
        case "xavier":
            return uniform(-sqrt(3 / fan), sqrt(3 / fan))
        case "msra":
            return random.standard_normal(shape, np.float32) * sqrt(2 / fan)
        case "gaussian":
            values = random.standard_normal(shape, np.float32) * filler.std + filler.mean
            if filler.sparse >= 0 and shape:
                values *= uniform(0, shape[0]) < filler.sparse
            return values
        case "positive_unitball":
            values = uniform(0, 1)
            values /= values.sum(tuple(range(1, len(shape))), keepdims=True)
            return values
        case "bilinear":
            require(len(shape) == 4 and shape[2] == shape[3], "a bilinear filter must be square")
            size = shape[3]
            ramp = 1 - abs(np.arange(size) - (size - 1) / 2) / ceil(size / 2)
            return np.broadcast_to(np.outer(ramp, ramp), shape).astype(np.float32)
    raise ModelError(f"there is no filler of type {filler.type!r}")
