"""A ready test of every op, for authors of backends: call `check_backend` on each of `CASES`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ir_convert.backend import find_backend
from ir_convert.comparing import TOLERANCE, difference
from ir_convert.draft import Draft
from ir_convert.graph import Array, Graph
from ir_convert.ops.spatial import LOWEST
from ir_convert.saving import save
from ir_convert.session import Session
from ir_convert.shapes import Shape, describe

N = None  # the free batch axis
_BATCH = 3  # not the declared 1, so that a size built in by mistake shows


@dataclass(frozen=True)
class Operand:
    shape: tuple[int | None, ...]
    low: float = -3.0
    high: float = 3.0
    whole: bool = False
    stored: bool = False

    def draw(self, random: np.random.Generator) -> Array:
        values = random.uniform(self.low, self.high, [size or _BATCH for size in self.shape])
        return np.asarray(np.floor(values) if self.whole else values, np.float32)


@dataclass(frozen=True)
class Case:
    """One op on seeded operands. The result is named `y`."""

    op: str
    operands: tuple[Operand, ...]
    attrs: Mapping[str, Any]

    def build(self) -> tuple[Graph, dict[str, Array]]:
        """The graph and its inputs."""
        draft, random, tensors, inputs = Draft(), np.random.default_rng(0), [], {}
        for index, operand in enumerate(self.operands):
            name, data = f"x{index}", operand.draw(random)
            if self.op in ("Suppress", "RoiPool") and data.shape[-1] in (4, 5):
                data.sort(axis=-1)  # puts each box's corners in order
                data[..., :-4] = 0
            if operand.stored:
                tensors.append(draft.parameter(name, data))
            else:
                tensors.append(draft.input(name, operand.shape))
                inputs[name] = data
        return draft.finish({"y": draft.apply(self.op, tensors, self.attrs)}), inputs

    def __str__(self) -> str:
        settings = (f"{key}={value}".replace(" ", "") for key, value in self.attrs.items())
        shape: Shape = tuple(size or _BATCH for size in self.operands[0].shape)
        return "-".join([self.op, describe(shape), *settings])


def check_backend(name: str, case: Case, folder: Path) -> None:
    """Write a case with a registered backend, run it there, and compare it with the engine."""
    backend, (graph, inputs) = find_backend(name), case.build()
    path = folder / f"case{backend.suffixes[0]}"
    save(graph, path, name)
    if backend.open is None:
        raise ValueError(f"backend {name} has no `open`, so its files cannot be run")
    expected = Session(graph, backend="plain").run(inputs)["y"]
    gap = difference(expected, backend.open(path)(inputs)["y"])
    if not gap <= TOLERANCE:
        raise AssertionError(f"{case} differs from the engine by {gap:.1e} of its largest value")


def _case(op: str, *operands: Operand, **attrs: Any) -> Case:
    return Case(op, operands, attrs)


def _fed(*shape: int | None, low: float = -3, high: float = 3, whole: bool = False) -> Operand:
    return Operand(shape, low, high, whole)


def _stored(*shape: int, low: float = -1, high: float = 1, whole: bool = False) -> Operand:
    return Operand(shape, low, high, whole, stored=True)


_MAP, _EVEN = _fed(N, 4, 7, 9), _fed(N, 8, 4, 6)
_POSITIVE, _TIED = _fed(N, 4, 7, 9, low=0.1), _fed(N, 4, 7, 9, whole=True)
_NORM = _stored(4), _stored(4, low=0.1), _stored(4), _stored(4)
_ANCHORS = {"anchors": (1, 2, 3, 4), "classes": 3}
_TREE = {"tree": (1, 2), "parents": (-1, 0, 0)}
_SEQUENCE = _fed(3, N, low=0, high=2, whole=True)
_POOLINGS: list[dict[str, Any]] = [
    {"kernel": (2, 3), "strides": (2, 1)},
    {"kernel": (3, 3), "pads": (1, 1, 1, 1)},
    {"kernel": (2, 2), "pads": (0, 0, 1, 1)},
    {"kernel": (2, 2), "strides": (2, 2), "pads": (0, 0, 1, 1)},
    {"kernel": (2, 4), "strides": (2, 2), "rounding": "ceil"},
    {"kernel": (4, 4), "strides": (2, 3), "pads": (1, 3, 1, 3), "rounding": "ceil"},
]
_POINTWISE = (
    "Abs Cost Detour Dropout Elu Exp Flatten Floor Gelu GlobalPool HardMish Identity L2Normalize "
    "LRN LeakyHardTanh LeakyRelu Loggy Mish NormalizeChannels Plse Ramp Relu Selu Sigmoid Softmax "
    "Softplus Stair Swish Tanh Upsample"
)

# fmt: off
CASES: list[Case] = [
    *(_case(op, _MAP) for op in _POINTWISE.split()),
    *(_case(op, _POSITIVE) for op in ("Log", "Sqrt")),
    *(_case(op, _MAP, _stored(4, 1, 1, low=0.5)) for op in ("Add", "Div", "Greater", "Min")),
    *(_case(op, _MAP, _fed(N, 1, 7, 9)) for op in ("Max", "Mul", "Sub")),
    *(_case(op, _MAP, **attrs) for op in ("AvgPool", "MaxPool") for attrs in _POOLINGS),
    *(_case("AvgPool", _MAP, **attrs, count_pads=True) for attrs in _POOLINGS[1:]),
    *(_case("Reduce", _MAP, kind=kind, axes=(1, 3)) for kind in ("max", "mean", "sum")),
    _case("ArgMax", _TIED, count=2, axis=1),
    _case("AvgPool", _fed(N, 2, 2, 4, 4), kernel=(3, 3, 3), strides=(1, 1, 1), pads=(1,) * 6),
    _case("BatchNorm", _MAP, *_NORM),
    _case("BatchNorm", _fed(N, 4), *_NORM[:2], epsilon=0.01, epsilon_outside=True),
    _case("BatchNorm", _MAP, *_NORM, statistics="batch"),
    _case("CenterCrop", _MAP, height=4, width=4),
    _case("ChannelShuffle", _EVEN, groups=2),
    _case("Chunk", _MAP, parts=2, index=1),
    _case("Classifier", _fed(N, 6), groups=2, temperature=2),
    _case("Classifier", _fed(N, 3), **_TREE),
    _case("Clip", _MAP, low=-1, high=2),
    _case("Clip", _MAP, low=LOWEST, high=2),
    _case("Compress", _fed(9, 2), _fed(9, low=0, high=2, whole=True)),
    _case("Concat", _MAP, _fed(N, 4, 2, 9), axis=2),
    _case("Conv", _MAP, _stored(6, 4, 3, 3), _stored(6), pads=(1, 1, 1, 1)),
    _case("Conv", _MAP, _stored(6, 2, 2, 3), strides=(2, 1), pads=(1, 0, 0, 2), groups=2),
    _case("Conv", _MAP, _stored(8, 1, 3, 3), strides=(2, 2), dilations=(2, 1), groups=4),
    _case("Conv", _fed(N, 4, 9), _stored(2, 4, 3), strides=(2,), pads=(1, 1), dilations=(1,)),
    _case("ConvTranspose", _MAP, _stored(4, 2, 4, 4), _stored(2), strides=(2, 2), pads=(1,) * 4),
    _case("ConvTranspose", _MAP, _stored(4, 3, 2, 3), strides=(3, 1), dilations=(1, 2), groups=2),
    _case("CropLike", _MAP, _fed(N, 1, 3, 5), offsets=(1, 2)),
    _case("Dense", _fed(N, 5), _stored(2, 5), _stored(2)),
    _case("Dense", _MAP, _stored(2, 9)),
    _case("DepthToSpace", _EVEN, block=2),
    _case("DetectionOutput", _fed(N, 48, low=-1, high=1), _fed(N, 36, low=0, high=1),
          _stored(1, 2, 48, low=0), classes=3, coding="corner", threshold=0.2, keep_top_k=9),
    _case("Gather", _MAP, _stored(2, 3, low=0, high=7, whole=True), axis=2),
    _case("Gather", _stored(5, 2), _fed(N, 3, low=0, high=5, whole=True)),
    _case("GaussianYolo", _fed(N, 12, 2, 3), **_ANCHORS, mask=(1,), scale_xy=1.2),
    _case("GridDetection", _fed(N, 32), side=2, boxes=1, classes=3, class_softmax=True),
    _case("Im2col", _MAP, kernel=(2, 3), strides=(2, 2)),
    _case("LRN", _MAP, size=3, within_channel=True),
    _case("LRN", _MAP, size=4, alpha=0.01, less_channel=2),
    _case("LocalConv", _EVEN, _stored(6, 2, 32), _stored(2, 2, 3), kernel=(2, 2), strides=(2, 2)),
    _case("Lstm", _fed(3, N, 8), _SEQUENCE, _stored(8, 2), with_cell=True),
    _case("MatMul", _MAP, _fed(N, 1, 9, 2)),
    _case("MaxPool", _EVEN, kernel=(1, 1), strides=(1, 3), rounding="ceil_all"),
    _case("MaxPoolIndices", _TIED, **_POOLINGS[4]),
    _case("PRelu", _MAP, _stored(4)),
    _case("Pad", _MAP, pads=(0, 1, 0, 2, 0, 0, 3, 1), value=1.5),
    _case("Positions", _MAP, axis=0),
    _case("Pow", _POSITIVE, _stored(9)),
    _case("Power", _POSITIVE, power=1.5, scale=2, shift=1),
    _case("PriorBox", _MAP, _fed(N, 1, 28, 36), min_sizes=(6,), max_sizes=(9,), ratios=(2,)),
    _case("Proposal", _fed(1, 18, 3, 4), _fed(1, 36, 3, 4, low=-1, high=1),
          _fed(1, 3, low=200, high=300), min_size=0, top_k=50, keep_top_k=9),
    _case("PyramidPool", _fed(N, 2, 8, 11), levels=2),
    _case("Reduce", _MAP, kind="sum", axes=(-1,), keep=False),
    _case("Region", _fed(N, 16, 2, 3), **_ANCHORS, **_TREE),
    _case("Reorg", _EVEN, block=2),
    _case("RepeatBatch", _stored(2, 3), _MAP),
    _case("Reshape", _MAP, shape=(0, 2, -1)),
    _case("ReshapeAxes", _MAP, start=1, count=1, shape=(2, -1)),
    _case("ReshapeLike", _MAP, _fed(N, 28, 9)),
    _case("ResizeBilinear", _MAP, size=(12, 5)),
    _case("ResizeBilinear", _MAP, size=(12, 5), align_corners=False),
    _case("ResizeLike", _MAP, _EVEN),
    _case("Rnn", _fed(3, N, 2), _SEQUENCE, _stored(2, 2)),
    _case("RoiPool", _MAP, _fed(6, 5, low=0, high=20), size=(2, 3), scale=0.5),
    _case("Scale", _MAP, _stored(4, 7), _stored(4, 7)),
    _case("Shortcut", _MAP, _fed(N, 2, 3, 4), alpha=0.5, beta=2),
    _case("Shortcut", _fed(N, 2, 3, 4), _MAP),
    _case("Slice", _MAP, axis=3, start=1, stop=-1, step=2),
    _case("SpaceToDepth", _EVEN, block=2),
    _case("SplitBatch", _fed(6, 5), _fed(2, 3, 1), axes=2),
    _case("Standardize", _MAP, axes=(2, 3), epsilon=0.01),
    _case("Suppress", _fed(N, 20, 4), _fed(N, 2, 20), overlap=0.3, threshold=-1),
    _case("TakeAlong", _MAP, _fed(N, 2, 7, 9, low=0, high=4, whole=True), axis=1),
    _case("Tile", _MAP, axis=2, count=2),
    _case("TopIndices", _TIED, count=3, axis=2),
    _case("Transpose", _MAP, order=(0, 3, 1, 2)),
    _case("Upsample", _MAP, factors=(3, 7)),
    _case("Where", _TIED, _MAP, _stored(9)),
    _case("Yolo", _fed(N, 16, 2, 3), **_ANCHORS, mask=(0, 1), scale_xy=1.1),
    _case("Zoom", _MAP, factor=2),
]
# fmt: on
