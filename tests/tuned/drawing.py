import numpy as np

from ir_convert import GraphBuilder


class RandomGraph:
    """A graph being drawn at random."""

    def __init__(self, seed):
        self.rng, self.builder, self.inputs = np.random.default_rng(seed), GraphBuilder(), {}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count):
        return tuple(map(int, self.rng.integers(low, high + 1, count)))

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.rng.standard_normal(shape, np.float32)
        return self.builder.input(name, shape)

    def weight(self, *shape):
        scale = np.prod(shape[1:]) ** -0.5
        return self.builder.parameter("", self.rng.standard_normal(shape) * scale)
