import numpy as np
import pytest

from ir_convert import GraphBuilder, ops


@pytest.fixture
def model():
    """data -> conv -> norm -> y, and a side branch `dead` that no output needs."""
    random, builder = np.random.default_rng(0), GraphBuilder()
    x = builder.input("data", (None, 3, 6, 8))
    with builder.layer("first"):
        kernel = builder.parameter("kernel", random.normal(size=(4, 3, 3, 3)), decay=1)
        x = builder.name(ops.conv(x, kernel, pads=(1, 1, 1, 1)), "conv")
    builder.name(ops.relu(x), "dead")
    mean = builder.parameter("mean", random.normal(size=4), "statistic")
    variance = builder.parameter("variance", random.uniform(1, 2, 4), "statistic")
    x = builder.name(ops.batch_norm(x, mean, variance, epsilon=1e-3), "norm")
    return builder.build({"y": ops.mish(x) * 0.1}, {"name": "small", "labels": ["é", "b"]})


@pytest.fixture
def x():
    return np.random.default_rng(1).random((2, 3, 6, 8), np.float32)
