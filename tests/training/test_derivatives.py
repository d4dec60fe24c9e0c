"""Each op's backward pass against finite differences of the engine's forward pass."""

from dataclasses import replace

import numpy as np
import pytest

from ir_convert import GraphBuilder, Session, Trainer, ops
from ir_convert.opdef import OPS

MAP = (2, 4, 5, 6)
WINDOW = {"kernel": (3, 2), "strides": (2, 2), "pads": (1, 0, 1, 1)}
STRIDED = {"strides": (2, 3), "pads": (1, 0, 2, 1), "dilations": (2, 1), "groups": 2}
ROIS = [[0, 0, 0, 5, 4], [1, 1, 1, 4, 3], [1, 20, 20, 22, 22]]


def positive(x):
    return x * x + 0.5


def op(name, *shapes, **attrs):
    return (lambda *inputs: inputs[0].builder.apply(name, inputs, attrs), *(shapes or [MAP]))


UNARY = """Abs Elu Exp Flatten Gelu GlobalPool HardMish Identity L2Normalize LeakyHardTanh LeakyRelu
LRN Loggy Mish NormalizeChannels Plse Ramp Relu Selu Sigmoid Softmax Softplus Stair Swish Tanh
Upsample"""
CASES = {name: op(name) for name in UNARY.split()}
CASES |= {name: op(name, MAP, (4, 1, 6)) for name in ("Add", "Sub", "Mul", "Max", "Min")}
CASES |= {
    "AvgPool": op("AvgPool", **WINDOW, rounding="ceil"),
    "AvgPool of pads": op("AvgPool", **WINDOW, count_pads=True),
    "BatchNorm frozen": (
        lambda x, m, v, g, b: ops.batch_norm(x, m, positive(v), g, b, statistics="frozen"),
        MAP,
        *[(4,)] * 4,
    ),
    "BatchNorm of the batch": op("BatchNorm", MAP, *[(4,)] * 4, statistics="batch"),
    "CenterCrop": op("CenterCrop", height=3, width=3),
    "ChannelShuffle": op("ChannelShuffle", groups=2),
    "Chunk": op("Chunk", parts=2, index=1),
    "Clip": op("Clip", low=-0.5, high=1),
    "Compress": (lambda x: ops.compress(x, x.constant([1, 0, 1])), (3, 4)),
    "Concat": (lambda a, b: ops.concat(a, b, a, axis=-1), (2, 3), (2, 4)),
    "Conv": op("Conv", (2, 4, 6, 8), (6, 2, 3, 2), (6,), **STRIDED),
    "Conv 1x1": op("Conv", MAP, (3, 4, 1, 1)),
    "Conv 1-D": op("Conv", (2, 3, 8), (2, 3, 3), strides=(2,), pads=(3, 3), dilations=(1,)),
    "ConvTranspose": op("ConvTranspose", MAP, (4, 3, 3, 2), (6,), **STRIDED),
    "Dense": op("Dense", (2, 3, 5), (4, 5), (4,)),
    "DepthToSpace": op("DepthToSpace", block=2),
    "Div": (lambda a, b: a / positive(b), MAP, (6,)),
    "Gather": (lambda x: ops.gather(x, x.constant([[1, 3], [1, 0]]), axis=2), MAP),
    "Im2col": op("Im2col", **WINDOW),
    "LocalConv": op("LocalConv", (2, 2, 3, 3), (4, 3, 8), (3, 2, 2), kernel=(2, 2)),
    "Log": (lambda x: ops.log(positive(x)), MAP),
    "MatMul": op("MatMul", (2, 1, 3, 4), (3, 4, 5)),
    "MaxPool": op("MaxPool", **WINDOW, rounding="ceil"),
    "Pad": op("Pad", pads=(0, 1, 2, 0, 0, 0, 1, 3), value=2),
    "Pow": (lambda a, b: positive(a) ** b, (3, 4), (4,)),
    "Power": op("Power", power=2, scale=0.5, shift=1),
    "PRelu": op("PRelu", MAP, (4,)),
    "Reduce max": op("Reduce", kind="max", axes=(1, -1), keep=False),
    "Reduce sum": op("Reduce", kind="sum", axes=(0, 2)),
    "Reorg": op("Reorg", (2, 4, 4, 6), block=2),
    "Reshape": op("Reshape", shape=(0, -1, 3)),
    "ResizeBilinear": op("ResizeBilinear", size=(7, 4)),
    "RoiPool": (lambda x: ops.roi_pool(x, x.constant(ROIS), size=(2, 3)), MAP),
    "Scale": op("Scale", MAP, (4, 5), (4,)),
    "Shortcut": op("Shortcut", (2, 3, 2, 3), (2, 2, 4, 6), alpha=0.5, beta=2),
    "Slice": op("Slice", axis=-1, start=1, stop=-1, step=2),
    "Sqrt": (lambda x: ops.sqrt(positive(x)), MAP),
    "Standardize": op("Standardize", axes=(2, 3), epsilon=0.1, epsilon_outside=True),
    "TakeAlong": (lambda x: ops.take_along(x, ops.top_indices(x, count=2)), MAP),
    "Transpose": op("Transpose", order=(2, 0, 3, 1)),
    "Where": (lambda a, b: ops.where(a > 0, a * a, b), MAP, (6,)),
}
NO_DERIVATIVE = {"Floor", "Greater", "Positions", "Suppress", "TopIndices"}


def model_of(function, arrays):
    net = GraphBuilder()
    net.input("unused", (1,))
    weights = [net.parameter(str(index), data) for index, data in enumerate(arrays)]
    return net.build({"y": function(*weights)})


def gradients(model, upstream, backend):
    trainer = Trainer(model, backend, loss=lambda y, truth: (0, truth), learning_rate=0)
    trainer.step([0], upstream)
    return trainer.gradients


def forward(model, name, data):
    moved = {**model.parameters, name: replace(model.parameters[name], data=np.float32(data))}
    return Session(replace(model, parameters=moved), backend="plain").run([0])["y"]


@pytest.mark.parametrize("case", CASES)
def test_backward_matches_finite_differences(case, backend):
    function, *shapes = CASES[case]
    random = np.random.default_rng(1)
    # Odd multiples of 1/128, all different: no step below reaches a corner or changes an order.
    values = iter((random.permutation(640) * 2 - 639) / 128)
    arrays = [np.fromiter(values, "f4", np.prod(shape)).reshape(shape) for shape in shapes]
    model = model_of(function, arrays)
    upstream = random.normal(size=forward(model, "0", arrays[0]).shape)
    found = gradients(model, upstream, backend)
    for name, parameter in model.parameters.items():
        for _ in range(3 if parameter.kind == "weight" else 0):
            step = random.choice([-1, 1], parameter.data.shape) / 512
            ahead, behind = (forward(model, name, parameter.data + x) for x in (step, -step))
            terms = (np.float64(ahead) - behind) * upstream / 2
            error = abs(terms.sum() - (found[name] * step).sum())
            assert error <= 5e-3 * np.linalg.norm(terms), name


def test_every_core_op_is_covered():
    covered = {case.split()[0] for case in CASES} | NO_DERIVATIVE
    assert {name for name, op in OPS.items() if op.is_core} <= covered


@pytest.mark.parametrize(
    ("name", "attrs", "points", "slopes"),
    [
        ("Relu", {}, [0], [0]),
        ("LeakyRelu", {}, [0], [0.1]),
        ("Ramp", {}, [0], [0.1]),
        ("Elu", {}, [0], [1]),
        ("Selu", {}, [0], [1.0507]),
        ("Softplus", {}, [0], [0.5]),
        ("HardMish", {}, [-2, 0], [0, 1]),
        ("Clip", {"low": 0, "high": 6}, [0, 6], [0, 0]),
        ("LeakyHardTanh", {}, [0, 1], [0.001, 0.001]),
        ("Plse", {}, [-4, 4], [0.125, 0.125]),
        ("Mish", {}, [-200, 200], [0, 1]),
    ],
)
def test_slopes_at_corners_are_darknets(name, attrs, points, slopes, backend):
    model = model_of(op(name, **attrs)[0], [points])
    assert gradients(model, np.ones(len(points)), backend)["0"] == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("case", [op("MaxPool", kernel=(2, 2)), op("GlobalPool", kind="max")])
def test_a_tie_goes_to_the_first_cell_in_row_order(case, backend):
    model = model_of(case[0], [[[[[0, 1], [1, 1]]]]])
    assert gradients(model, np.ones((1, 1, 1, 1)), backend)["0"].ravel().tolist() == [0, 1, 0, 0]
