"""The tuned learner gives the plain learner's results, statistics and sums, on random graphs."""

import os

import numpy as np
import pytest

from ir_convert import ops
from ir_convert.backend import plugin
from tuned.drawing import RandomGraph

SEEDS = range(int(os.environ.get("TUNED_TRAINING_SEEDS", "6")))


class Case(RandomGraph):
    def map(self, channels=None, least=2, most=14):
        """A map whose delta shows in the sums of the layer that made it."""
        x = self.input(self.pick(2, 3), 3, *self.ints(least, most, 2))
        return self.conv(x, channels or self.pick(1, 3, 16, 21, 48, 70))

    def conv(self, x, outputs, kernel=(1, 1), groups=1, **attrs):
        weight = self.weight(outputs, x.shape[1] // groups, *kernel)
        bias = self.weight(outputs) if self.pick(True, False) else None
        return ops.conv(x, weight, bias, groups=groups, **attrs)

    def normalize(self, x):
        count, outside = x.shape[1], self.pick(True, False)
        mean, variance = (
            self.builder.parameter("", values, kind="statistic")
            for values in (self.rng.standard_normal(count), self.rng.random(count) + 0.5)
        )
        return ops.batch_norm(
            x,
            mean,
            variance,
            *[self.weight(count) for _ in range(self.pick(0, 2, 2))],
            statistics=self.pick("rolling", "rolling", "frozen"),
            epsilon=0.01,
            epsilon_outside=outside,
            gradient_epsilon=0.03,
            gradient_epsilon_outside=not outside,
        )

    def activate(self, x):
        return self.pick(
            ops.identity,
            ops.relu,
            ops.leaky_relu,
            ops.sigmoid,
            ops.mish,
            ops.tanh,
            lambda x: ops.leaky_relu(x, slope=-0.5),
            lambda x: ops.swish(x, beta=1.5),
            lambda x: ops.clip(x, low=-0.5, high=1),
        )(x)

    def finish(self, x):
        """Any of the endings that are fused."""
        shape, count = x.shape, x.shape[1]
        x = self.pick(
            ops.identity,
            self.normalize,
            self.normalize,
            lambda x: ops.scale(x, self.weight(count), self.weight(count)),
        )(x)
        ending = self.pick("shortcut first", "shortcut last", "pool", "activation")
        if ending.startswith("shortcut"):
            other = ops.scale(self.input(*shape), self.weight(count))
            return self.activate(x + other) if "first" in ending else other + self.activate(x)
        if ending == "pool" and x.rank == 4 and min(shape[2:]) > 1:
            return ops.max_pool(self.activate(x), kernel=(2, 2), strides=(2, 2))
        return self.activate(x)

    def window(self):
        kernel = self.ints(1, 4, 2)
        return {"kernel": kernel, "strides": self.ints(1, 3, 2), "pads": self.ints(0, 2, 4)}


def any_convolution(case):
    window, dilations = case.window(), case.pick((1, 1), (1, 1), (2, 3))
    x, outputs = case.map(least=10), case.pick(1, 7, 16, 40, 100, 130)
    return case.finish(case.conv(x, outputs, dilations=dilations, **window))


def first_layer(case):
    x = case.input(2, case.pick(1, 3), *(2 * size for size in case.ints(2, 20, 2)))
    return case.finish(case.conv(x, case.pick(16, 20), (3, 3), pads=(1, 1, 1, 1)))


def winograd_convolution(case):
    x, size = case.map(case.pick(24, 64), least=8, most=case.pick(9, 24)), case.pick(3, 3, 5)
    return case.finish(case.conv(x, case.pick(40, 64), (size, size), pads=case.ints(0, 3, 4)))


def wide_convolution(case):
    x, size = case.map(case.pick(256, 300), least=4, most=9), case.pick(1, 3, 3)
    return ops.leaky_relu(case.conv(x, case.pick(270, 512), (size, size), pads=(1, 1, 1, 1)))


def many_tiles(case):
    x = case.conv(case.input(3, 2, *case.ints(48, 56, 2)), case.pick(176, 192))
    return case.conv(x, 192, (3, 3), pads=(1, 1, 1, 1))


def grouped_convolution(case):
    groups, window = case.pick(2, 3, 8), case.pick(case.window(), {"kernel": (3, 3)})
    x = case.map(groups * case.pick(1, 4, 5, 32), least=5)
    return case.finish(case.conv(x, groups * case.pick(2, 4, 32), groups=groups, **window))


def depthwise_convolution(case):
    x, (width, stride, gap) = case.map(least=5), case.pick((3, 1, 1), (3, 2, 1), (2, 2, 2))
    attrs = {"strides": (case.pick(1, 2), stride), "dilations": (case.pick(1, 2), gap)}
    channels, kernel = x.shape[1], (case.pick(1, 3), width)
    return case.finish(case.conv(x, channels, kernel, channels, pads=case.ints(0, 3, 4), **attrs))


def dense(case):
    x, outputs = ops.flatten(ops.relu(case.map(most=6))), case.pick(5, 64, 300)
    return case.activate(ops.dense(x, case.weight(outputs, x.shape[1]), case.weight(outputs)))


def large_dense(case):
    x = case.input(case.pick(1, 5, 17, 40), 7)
    x = ops.dense(x, case.weight(case.pick(544, 4160), 7))
    sizes = case.pick(500, 517), 512
    return [ops.leaky_relu(ops.dense(x, case.weight(n, x.shape[1]), case.weight(n))) for n in sizes]


def pooling(case):
    x, rounding = ops.relu(case.map(least=4)), case.pick("floor", "ceil")  # relu makes ties
    return [
        ops.max_pool(x, rounding=rounding, **case.window()),
        ops.avg_pool(x, kernel=(3, 3), strides=(2, 1), pads=case.ints(0, 2, 4), rounding=rounding),
        ops.global_pool(x, kind=case.pick("mean", "max")),
    ]


def local_response(case):
    x = case.map()
    y = ops.lrn(x, size=case.pick(1, 4, 5), alpha=case.pick(0.1, 2), bias=case.pick(1, 2))
    return case.pick(y, ops.concat(y, x), y + x)


def pooled_ties(case):
    x = ops.upsample(case.map(), factors=(2, 2))
    x = x + case.input(*x.shape).maximum(0)  # about half of each square stays equal
    y = ops.leaky_relu(ops.scale(x, case.weight(x.shape[1]), case.weight(x.shape[1])))
    return [ops.max_pool(each, kernel=(2, 2), strides=(2, 2)) for each in (x, y)]


def concats(case):
    x = case.map()
    a, b, c = (case.activate(case.conv(x, case.pick(5, 16, 32))) for _ in range(3))
    inner = ops.concat(a, b)
    return [case.conv(ops.concat(c, inner, x, a), 9), ops.relu(ops.concat(b, b, c)), inner]


def moving(case):
    x = ops.relu(case.map(case.pick(6, 48), least=4))
    return [
        ops.upsample(x, factors=case.ints(1, 3, 2)),
        ops.channel_shuffle(x, groups=case.pick(2, 3)),
        case.conv(x.slice(1, 2, 5), 4),
        ops.slice_(x, axis=case.pick(1, 2, 3), start=1, step=2),
        ops.pad(x, pads=(0, case.pick(0, 3, 16), 0, 0, 0, 5, 0, 0)),
    ]


def gates(case):
    x = case.map()
    gate = ops.sigmoid(case.conv(ops.global_pool(x, kind="mean"), x.shape[1]))
    return [x * gate, x * x, x * case.input(*x.shape), x + x, x + ops.relu(x)]


def residual_blocks(case):
    x = case.map(32, least=6)
    for _ in range(3):
        inner = case.activate(case.normalize(case.conv(x, 20)))
        inner = case.normalize(case.conv(inner, 32, (3, 3), pads=(1, 1, 1, 1)))
        x = case.pick(ops.relu(inner + x), ops.mish(inner) + x)
    return x


def plain_in_between(case):
    x, weight = case.map(8), case.weight(8, 8, 1, 1)
    y = ops.conv(ops.detour(ops.softmax(x), x) + ops.tanh(x), weight)
    return [ops.conv(ops.floor(x) + y, weight), ops.conv(y, weight * 2), ops.detour(y), x]


def learn(learner, graph, inputs, frozen, threads=3):
    """The results, statistics and sums after two steps, between which the weights change."""
    values = {name: p.data.copy() for name, p in graph.parameters.items() if p.kind != "constant"}
    weights = [name for name in values if graph.parameters[name].kind == "weight"]
    sums = {name: np.zeros_like(values[name]) for name in weights if name not in frozen}
    prepare = plugin("learners", learner)
    plan = prepare(threads=threads, device=None, mixed_precision=False).plan(graph, values, sums)
    rng = np.random.default_rng(0)
    for _ in range(2):
        results = {name: np.array(y) for name, y in plan.forward(inputs).items()}
        plan.backward({k: rng.standard_normal(y.shape, np.float32) for k, y in results.items()})
        for name in weights:
            values[name] *= 0.9
    return results | values | {f"sums of {name}": total for name, total in sums.items()}


def drawn(draw, seed):
    case = Case(seed)
    outputs = draw(case)
    graph = case.builder.build(outputs if isinstance(outputs, list) else [outputs])
    return graph, case.inputs, {name for name in graph.parameters if case.rng.random() < 0.1}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "draw",
    [
        any_convolution,
        first_layer,
        winograd_convolution,
        wide_convolution,
        many_tiles,
        grouped_convolution,
        depthwise_convolution,
        dense,
        large_dense,
        pooling,
        local_response,
        pooled_ties,
        concats,
        moving,
        gates,
        residual_blocks,
        plain_in_between,
    ],
)
def test_both_passes_match_the_plain_learner(draw, seed):
    case = drawn(draw, seed)
    expected, actual = learn("plain", *case), learn("tuned", *case, threads=1 + seed % 3)
    for name, wanted in expected.items():
        limit = 1e-4 * max(np.abs(wanted).max(), 10 if name.startswith("sums") else 0.1)
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize("draw", [winograd_convolution, wide_convolution, residual_blocks])
def test_threads_give_the_same_bits_every_time(draw):
    first, *others = (learn("tuned", *drawn(draw, 1)) for _ in range(3))
    for other in others:
        for name, array in first.items():
            np.testing.assert_array_equal(other[name], array, err_msg=name)
