"""The tuned plan gives the plain kernels' numbers, on random shapes."""

import numpy as np
import pytest

from ir_convert import Session, ops
from ir_convert.testing import CASES
from tuned.drawing import RandomGraph

LARGE = np.random.default_rng(0).standard_normal((1024, 5001), np.float32) / 70


class Case(RandomGraph):
    def map(self, channels=None, least=1, most=20):
        channels = channels or self.pick(1, 3, 8, 16, 21, 48, 70)
        return self.input(self.pick(1, 1, 3), channels, *self.ints(least, most, 2))

    def conv(self, x, outputs, kernel=(1, 1), groups=1, **attrs):
        weight = self.weight(outputs, x.shape[1] // groups, *kernel)
        return ops.conv(x, weight, self.pick(None, self.weight(outputs)), groups=groups, **attrs)

    def activate(self, x):
        return self.pick(
            ops.identity,
            ops.relu,
            ops.leaky_relu,
            ops.sigmoid,
            ops.mish,
            lambda x: ops.swish(x, beta=1.5),
            lambda x: ops.clip(x, low=-0.5, high=1),
            lambda x: ops.prelu(x, self.weight(x.shape[1])),
        )(x)

    def finish(self, x):
        """Any of the endings that are fused."""
        ending = self.pick("shortcut first", "shortcut last", "pool", "activation")
        if ending == "shortcut first":
            return self.activate(x + self.input(*x.shape))
        if ending == "shortcut last":
            return self.input(*x.shape) + self.activate(x)
        if ending == "pool" and x.rank == 4 and min(x.shape[2:]) > 1:
            return ops.max_pool(self.activate(x), kernel=(2, 2), strides=(2, 2))
        return self.activate(x)

    def window(self):
        kernel = self.ints(1, 4, 2)
        return {"kernel": kernel, "strides": self.ints(1, 3, 2), "pads": self.ints(0, 2, 4)}


def any_convolution(case):
    window, dilations = case.window(), case.pick((1, 1), (1, 1), (2, 3))
    x, outputs = case.map(least=10), case.pick(1, 7, 16, 40, 100, 130)
    return case.finish(case.conv(x, outputs, dilations=dilations, **window))


def deep_convolution(case):
    x = case.map(case.pick(1031, 1200), most=4)
    return case.finish(case.conv(x, 70, case.pick((1, 1), (3, 2)), pads=(1, 1, 1, 0)))


def winograd_convolution(case):
    x, size = case.map(case.pick(24, 64), least=6, most=case.pick(8, 45, 100)), case.pick(3, 3, 5)
    outputs, groups = case.pick((40, 1), (150, 1), (96, 2))
    return case.finish(case.conv(x, outputs, (size, size), groups, pads=case.ints(0, 2, 4)))


def grouped_convolution(case):
    groups = case.pick(2, 3, 8)
    x = case.map(groups * case.pick(1, 4, 5), least=4)
    return case.finish(case.conv(x, groups * case.pick(2, 4, 32), groups=groups, **case.window()))


def depthwise_convolution(case):
    kernel, strides, dilations = case.pick(
        ((3, 3), (1, 1), (1, 1)), ((3, 3), (2, 2), (1, 1)), ((2, 4), (3, 1), (2, 3))
    )
    x, attrs = case.map(least=10), {"strides": strides, "dilations": dilations}
    return case.finish(
        case.conv(x, x.shape[1], kernel, x.shape[1], pads=case.ints(0, 5, 4), **attrs)
    )


def transposed_convolution(case):
    groups = case.pick(1, 1, 3)
    x, outputs = case.map(groups * case.pick(1, 6), least=5, most=9), case.pick(1, 5, 20)
    window = case.window()
    weight = case.weight(x.shape[1], outputs, *window.pop("kernel"))
    bias = case.pick(None, case.weight(outputs * groups))
    return case.finish(ops.conv_transpose(x, weight, bias, groups=groups, **window))


def large_dense(case):
    x = ops.relu(case.input(1, case.pick(4300, 5001)))
    weight = case.builder.parameter("", LARGE[: case.pick(1000, 1024), : x.shape[1]])
    return case.finish(ops.dense(x, weight, case.weight(weight.shape[0])))


def softmax(case):
    rows = case.input(case.pick(1, 3), case.pick(1, 10, 1000))
    return [ops.softmax(rows * 30), ops.softmax(case.input(2, 700, case.pick(2, 21)), axis=-1)]


def selection(case):
    scores = ops.floor(case.input(2, 3, 300) * case.pick(3, 1000))  # with many ties, or few
    corners, sides = case.input(2, 300, 2), ops.relu(case.input(2, 300, 2) + 1)
    boxes = ops.concat(corners, corners + sides, axis=2)
    return [
        ops.top_indices(scores, count=case.pick(2, 50, 300)),
        ops.suppress(boxes, scores, overlap=case.pick(0, 0.45), threshold=case.pick(-9, 1, 1e9)),
        ops.suppress(boxes, scores, overlap=0.1, threshold=0, distance_power=case.pick(0.6, 1)),
    ]


def channels_last(case):
    x = case.conv(case.map(), case.pick(6, 16, 21))
    moved = ops.transpose(x, order=(0, 2, 3, 1))
    return [moved, ops.flatten(moved), case.conv(moved, 5)]


def small_ops(case):
    """A chain such as a detector's tail, with a plain kernel or a map here and there."""

    def indices(size, *shape):
        return case.builder.constant(case.rng.integers(size, size=shape))

    def broadcastable(x):
        return case.weight(*(case.pick(1, size) for size in x.shape[case.pick(0, 1) :]))

    def step(x):
        axis = int(case.rng.integers(x.rank))
        size, others = x.shape[axis], (*x.shape[:axis], 2, *x.shape[axis + 1 :])
        return case.pick(
            lambda: ops.transpose(x, order=case.rng.permutation(x.rank)),
            lambda: x.reshape(x.shape[0], -1, *case.pick((), (1,), (1, 1))),
            lambda: x.slice(axis, size // 3, step=case.pick(1, 2)),
            lambda: ops.concat(x, case.weight(*others), axis=axis),
            lambda: ops.pad(x, pads=case.ints(0, 1, 2 * x.rank), value=0.5),
            lambda: ops.gather(x, indices(size, *case.pick((3,), (2, 2))), axis=axis),
            lambda: ops.take_along(x, indices(size, *others), axis=axis),
            lambda: (broadcastable(x) - x) * broadcastable(x) + ops.positions(x, axis=-1),
            lambda: x / ops.exp(x.maximum(-1).minimum(1)),
            lambda: ops.where(ops.floor(case.input(*x.shape)) > 0, x, broadcastable(x)),
            lambda: ops.softmax(x, axis=-1),
            lambda: ops.tanh(x),
            lambda: case.conv(x, 3) if x.rank == 4 else x * x,
        )()

    tensors = [case.conv(case.map(most=5), case.pick(2, 9))]
    for _ in range(10):
        tensors.append(step(tensors[-1]))
    return [tensors[4], tensors[-1]]


def dense(case):
    x = ops.flatten(ops.relu(case.map(most=6)))
    outputs = case.pick(5, 64, 300)
    return case.finish(ops.dense(x, case.weight(outputs, x.shape[1]), case.weight(outputs)))


def pooling(case):
    x, rounding = case.map(least=4), case.pick("floor", "ceil", "ceil_all")
    return [
        ops.max_pool(x, rounding=rounding, **case.window()),
        ops.avg_pool(x, rounding=rounding, count_pads=case.pick(True, False), **case.window()),
        ops.max_pool(x, rounding=rounding, **case.window() | {"kernel": case.pick((2, 2), (3, 3))}),
        ops.global_pool(x, kind=case.pick("mean", "max")),
    ]


def concats(case):
    x = case.map()
    a, b, c = (case.conv(x, case.pick(5, 16, 32)) for _ in range(3))
    inner = ops.concat(a, b)
    return [case.conv(ops.concat(c, inner, x, a), 9), ops.relu(ops.concat(b, b, c)), inner]


def moving(case):
    x = ops.relu(case.map(case.pick(6, 48), least=4))
    return [
        ops.upsample(x, factors=case.ints(1, 3, 2)),
        ops.channel_shuffle(x, groups=case.pick(2, 3)),
        ops.pad(x, pads=(0, case.pick(0, 3), 0, 0, 0, 19, 0, 0), value=2),
        case.conv(x.slice(1, 1, 5), 4, (3, 3), pads=(1, 1, 1, 1)),
        *(x.slice(axis, 1, -1, 2) for axis in (1, 2, 3)),
    ]


def pointwise(case):
    x = case.map()
    images, channels = x.shape[:2]
    statistics = case.weight(channels), case.builder.constant(np.full(channels, 2.0))
    return [
        case.finish(ops.scale(ops.batch_norm(x, *statistics), *statistics)),
        case.finish(case.input(images, channels, 1, 1) * x),
        case.finish(x * case.input(*x.shape)),
        case.finish(x * 3.5),
        ops.l2_normalize(x, epsilon=0.1),
        ops.lrn(x, size=case.pick(2, 5), alpha=0.7, bias=2),
    ]


def yolo(case):
    attrs = {"scale_xy": case.pick(1, 1.2), "new_coords": case.pick(True, False)}
    return ops.yolo(case.map(2 * 9), anchors=(1, 2, 3, 4), mask=(0, 1), classes=4, **attrs)


def plain_kernels_in_between(case):
    x = case.conv(case.map(), 6)
    y = case.conv(ops.softmax(x), 6) + ops.tanh(x)
    return [ops.floor(case.conv(ops.exp(y).transpose(0, 1, 3, 2), 3) * 0) + 1, y]


KINDS = [
    any_convolution,
    deep_convolution,
    winograd_convolution,
    grouped_convolution,
    depthwise_convolution,
    transposed_convolution,
    channels_last,
    small_ops,
    dense,
    large_dense,
    softmax,
    selection,
    pooling,
    concats,
    moving,
    pointwise,
    yolo,
    plain_kernels_in_between,
]


def both_ways(graph, inputs, threads):
    plain = Session(graph, backend="plain").run(inputs)
    tuned = Session(graph, threads, backend="tuned").run(inputs)
    assert list(tuned) == list(plain)
    return zip(tuned.values(), plain.values(), strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_random_shapes(kind):
    for seed in range(24):
        case = Case(seed)
        graph = case.builder.build(kind(case))
        for tuned, plain in both_ways(graph, case.inputs, threads=1 + seed % 3):
            np.testing.assert_allclose(
                tuned, plain, rtol=1e-5, atol=5e-5, err_msg=f"seed {seed}", strict=True
            )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_does_not_vanish(kind, poison):
    for seed in range(6):
        case = Case(seed)
        graph = case.builder.build(kind(case))
        case.inputs["x0"].flat[case.rng.integers(case.inputs["x0"].size, size=3)] = poison
        for tuned, plain in both_ways(graph, case.inputs, threads=1):
            assert not np.isfinite(tuned[~np.isfinite(plain)]).any(), f"seed {seed}"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_op(case):
    for tuned, plain in both_ways(*case.build(), threads=2):
        np.testing.assert_allclose(tuned, plain, rtol=1e-5, atol=5e-5, strict=True)
