"""Turn a model into the graph that a learner runs.

Whatever would make learners disagree is settled here, in the graph: random layers read their
draws from extra inputs, and where darknet's delta is not the derivative, a Detour carries it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import located, require
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.graph import Array, Graph, Node
from ir_convert.names import UniqueNames
from ir_convert.ops.elementwise import aligned
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.replay import Replay
from ir_convert.shapes import Shape, pinned
from ir_convert.training.learner import is_rolling
from ir_convert.training.losses import Head, is_logistic_layer
from ir_convert.training.refusals import darknet_section
from ir_convert.training.settings import dialect_of

Draw = Callable[[np.random.Generator], Array]


@dataclass(frozen=True)
class Stop:
    """The effect of `stopbackward`, after some number of updates."""

    cut_off: frozenset[Node] = frozenset()
    """The nodes that get no delta."""
    frozen: frozenset[Node] = frozenset()
    """Those that also use their stored statistics, and do not decay."""

    @classmethod
    def of(cls, model: Graph, iteration: int = 0) -> Stop:
        marks = [_mark(node) for node in model.nodes]
        if dialect_of(model) is not ALEXEYAB:
            return cls(_through_last(model, [mark != 0 for mark in marks]))
        stopped = _through_last(model, [mark == 1 for mark in marks])
        marked = next((node.origin for node in reversed(model.nodes) if node in stopped), None)
        waiting = _through_last(model, [mark > iteration for mark in marks])
        return cls(stopped | waiting, frozenset(n for n in stopped if n.origin is not marked))


def releases(model: Graph) -> set[int]:
    """The iterations at which a `stopbackward` may end: AlexeyAB's takes a count above 1."""
    return {mark for mark in map(_mark, model.nodes) if mark > 1}


def _mark(node: Node) -> int:
    with located(node):
        return darknet_section(node.origin).integer("stopbackward", 0)


def _through_last(model: Graph, chosen: Sequence[bool]) -> frozenset[Node]:
    end = max((index + 1 for index, is_chosen in enumerate(chosen) if is_chosen), default=0)
    return frozenset(model.nodes[:end])


@dataclass(frozen=True)
class TrainingGraph:
    graph: Graph
    tensors: Sequence[str]
    """For each head, the output that its loss reads."""
    draws: Mapping[str, Draw]
    """The extra inputs, and how to draw each."""
    cut_off: frozenset[str]
    """The parameters that `stopbackward` keeps every delta from."""


def for_training(
    model: Graph, heads: Sequence[Head], rolling_rate: float | None, iteration: int = 0
) -> TrainingGraph:
    stop = Stop.of(model, iteration)
    rewriter = _Rewriter(model, rolling_rate, stop)
    replay = rewriter.replay.run(rewriter.visit)
    outputs = []
    for head in heads:
        x = replay.tensors[head.tensor]
        if head.squash:
            x = ops.detour(replay.draft.apply(head.squash, [x], {}), x)
        outputs.append(x if x.name else replay.draft.name(x, rewriter.names.claim("loss")))
    graph = absorb_scale(replay.draft.finish(outputs))
    cut_off = frozenset(k for k in model.parameters if stop.cut_off.issuperset(model.readers[k]))
    return TrainingGraph(graph, [x.name for x in outputs], rewriter.draws, cut_off)


class _Rewriter:
    def __init__(self, model: Graph, rolling_rate: float | None, stop: Stop) -> None:
        self.model, self.rolling_rate, self.stop = model, rolling_rate, stop
        self.replay, self.names = Replay(model), UniqueNames(model.shapes)
        self.draws: dict[str, Draw] = {}

    def visit(self, node: Node) -> Tensor | None:
        y = self._rewritten(node)
        readers = self.model.readers[node.output]
        if node in self.stop.cut_off and not (readers and self.stop.cut_off.issuperset(readers)):
            return ops.detour(y or self._copy(node))
        return y

    def _copy(self, node: Node, **attrs: object) -> Tensor:
        return self.replay.draft.apply(node.op, self.replay.inputs(node), {**node.attrs, **attrs})

    def _rewritten(self, node: Node) -> Tensor | None:
        x, *others = (self.replay.tensors[name] for name in node.inputs if name)
        section = darknet_section(node.origin)
        is_darknet = node.origin and node.origin.format == "darknet"
        if is_rolling(node):
            if node in self.stop.frozen or not all(node.stored[1:3]):
                return self._copy(node, statistics="frozen")
            attrs = {} if self.rolling_rate is None else {"rolling_rate": self.rolling_rate}
            if not (node.attrs["epsilon_outside"] or node.attrs["gradient_epsilon_outside"]):
                attrs["gradient_epsilon"] = node.attrs["epsilon"]  # only darknet's two differ
            return None if attrs.items() <= node.attrs.items() else self._copy(node, **attrs)
        if node.op == "Dropout" and (ratio := node.attrs["ratio"]):
            require(0 < ratio < 1, f"cannot drop a share of {ratio} of the values")
            return x * self._drawn(x.shape, partial(_dropout_mask, pinned(x.shape), ratio))
        if node.op == "CenterCrop" and section.type == "crop":
            for axis, flip in (2, False), (3, section.flag("flip")):
                draw = partial(_window, x.shape[axis], node.shape[axis], flip)
                x = ops.gather(x, self._drawn((node.shape[axis],), draw), axis=axis)
            return x
        if node.op == "PRelu":
            return ops.where(x > 0, x, x * aligned(others[0], x, 1))
        if node.op in ("Classifier", "GridDetection", "Region", "Yolo") or is_logistic_layer(node):
            y = self._copy(node)
            return ops.detour(y, ops.reshape_like(x, y) if x.shape != y.shape else x)
        if slope := _SLOPES.get(node.op) or (is_darknet and _DARKNET_SLOPES.get(node.op)):
            y = self._copy(node)
            return ops.detour(y, x * ops.detour(slope(x, y, **node.attrs)))
        if path := self._darknet_path(node, section.type, x):
            return ops.detour(self._copy(node), path)
        return None

    def _darknet_path(self, node: Node, section: str, x: Tensor) -> Tensor | None:
        """What darknet differentiates in place of this node, if not the node itself."""
        match section, node.op:
            case "l2norm", "L2Normalize":
                return x
            case "local_avgpool", "AvgPool":
                return self._copy(node, count_pads=True)
            case "shortcut", "Div":  # the normalisation of its weights
                return self.replay.tensors.get(f"{node.layer}.weight")
        return None

    def _drawn(self, shape: Shape, draw: Draw) -> Tensor:
        name = self.names.claim("draw")
        self.draws[name] = draw
        return self.replay.draft.input(name, shape)


def _dropout_mask(shape: Shape, ratio: float, random: np.random.Generator) -> Array:
    kept = random.random(prod(shape), np.float32).reshape(shape) >= ratio
    return np.asarray(kept * np.float32(1 / (1 - ratio)))


def _window(size: int, kept: int, flip: bool, random: np.random.Generator) -> Array:
    cells = np.arange(kept) + random.integers(size - kept + 1)
    return (size - 1 - cells if flip and random.integers(2) else cells).astype(np.float32)


def _elu_slope(x: Tensor, y: Tensor, *, alpha: float, gain: float = 1.0) -> Tensor:
    return ops.where(x < 0, y + alpha * gain, x.constant(gain))


def _gelu_slope_at_output(x: Tensor, y: Tensor) -> Tensor:
    cube = y * y * y
    tanh = ops.tanh(cube * 0.0356774 + y * 0.797885)
    return tanh * 0.5 + (cube * 0.0535161 + y * 0.398942) * (1 - tanh * tanh) + 0.5


def _lrn_factor(x: Tensor, y: Tensor, **attrs: float) -> Tensor:
    # Too small to change a window's sum, yet it keeps y / x defined where x is 0.
    x = ops.where(x, x, x.constant(1e-20))
    return x.builder.apply("LRN", [x], attrs) / x


_SLOPES: Mapping[str, Callable[..., Tensor]] = {
    "Elu": _elu_slope,
    "Plse": lambda x, y: ops.where(ops.absolute(x) > 4, x.constant(0.01), x.constant(0.125)),
    "Selu": _elu_slope,
    "Softplus": lambda x, y: ops.sigmoid(x),
}
"""Slopes that the op's decomposition would get wrong where its pieces meet."""

_DARKNET_SLOPES: Mapping[str, Callable[..., Tensor]] = {
    "Gelu": _gelu_slope_at_output,
    "LRN": _lrn_factor,
}
"""Slopes that darknet uses in place of the derivative."""
