"""Tell a wrong result from one that rounding explains.

Two correct runtimes round differently. That shows where a tensor is ill-conditioned, and it flips
near-ties in thresholds, rankings and NMS. So where they disagree, the engine runs again with noise
far above rounding's in every weight and sum. What that noise moves cannot be held against anyone.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ir_convert.backend import Arrays
from ir_convert.comparing.dependence import dependence, in_core_ops
from ir_convert.comparing.measure import TOLERANCE, difference, gaps
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError
from ir_convert.graph import Array, Graph, Node
from ir_convert.passes.cut import cut
from ir_convert.passes.replay import Replay
from ir_convert.passes.resize import with_inputs
from ir_convert.session import Session

_ROUNDING = {"Add", "AvgPool", "Conv", "ConvTranspose", "Div", "Exp", "Log", "MatMul", "Mul", "Pow"}
_APPROXIMATED = {"Sigmoid", "Tanh"}  # runtimes bound the absolute error of these, not the relative
_NOISE_PER_TOLERANCE = 0.05
_EXAGGERATION = 10  # the noise is about 100 times rounding's, so a tenth of its effect is ample
_JUMP = 0.05  # a smooth tensor's value that moves by this share has left the linear range
_LONGEST_RECORD = 16
_SMOOTH_ROUNDS, _ROUNDS = 2, 4


@dataclass(frozen=True)
class Verdict:
    """How one tensor compares."""

    status: Literal["ok", "rounding", "differs"]
    """Its "rounding" is past the tolerance, but only as far as rounding explains."""
    difference: float
    """The largest difference among the values compared."""
    evidence: Array
    """The expected values that were held to about the tolerance, flat."""


def judge(
    model: Graph, inputs: Arrays, expected: Arrays, found: Arrays, tolerance: float = TOLERANCE
) -> dict[str, Verdict]:
    """A verdict on each tensor in `found`. `expected` is what the engine gave for `inputs`."""
    verdicts = {name: _plain(expected[name], array, tolerance) for name, array in found.items()}
    if all(verdict.status != "differs" for verdict in verdicts.values()):
        return verdicts
    sized = with_inputs(model, {name: array.shape for name, array in inputs.items()})
    graph = cut(sized, [name for name in found if verdicts[name].status == "differs"])
    varying, chosen = dependence(graph)
    spreads = {name: _Spread(expected[name], name in chosen) for name in graph.outputs}
    for count, results in enumerate(_noisy_runs(graph, varying - chosen, inputs, tolerance), 1):
        for name, spread in spreads.items():
            spread.widen(results[name])
            verdicts[name] = spread.verdict(found[name], tolerance)
        failing = [name for name in spreads if verdicts[name].status == "differs"]
        if not failing or (count >= 2 * _SMOOTH_ROUNDS and not chosen.issuperset(failing)):
            break
    return verdicts


def _plain(expected: Array, found: Array, tolerance: float) -> Verdict:
    gap = difference(expected, found)
    return Verdict("ok" if gap <= tolerance else "differs", gap, expected.ravel())


class _Spread:
    """How far noise has moved each value of one tensor."""

    def __init__(self, expected: Array, is_chosen: bool) -> None:
        self.expected, self.is_chosen = expected, is_chosen
        self.values, self.changes_length = expected.ravel(), False
        # What follows an overflow is undefined: one runtime's max(NaN, 0) is NaN, another's 0.
        self.moves = np.where(np.isfinite(self.values), np.float32(0), np.float32(np.inf))

    def widen(self, result: Array) -> None:
        self.changes_length |= result.size != self.values.size
        np.maximum(self.moves, self._gaps(result), out=self.moves)

    def verdict(self, found: Array, tolerance: float) -> Verdict:
        same_shape = np.squeeze(found).shape == np.squeeze(self.expected).shape
        other_rows = self.changes_length and found.shape[-1:] == self.expected.shape[-1:]
        if not same_shape and not other_rows:
            return Verdict("differs", np.inf, self.values)
        settled = self._settled(tolerance)
        gap = float(self._gaps(found).max(initial=0, where=settled))
        allowed = tolerance + float(self.moves.max(initial=0, where=settled)) / _EXAGGERATION
        is_firm = allowed <= 10 * tolerance and 2 * settled.sum() >= settled.size
        evidence = self.values[settled & is_firm]
        return Verdict("rounding" if gap <= allowed else "differs", gap, evidence)

    def _settled(self, tolerance: float) -> NDArray[np.bool_]:
        settled = self.moves <= (tolerance if self.is_chosen else max(_JUMP, tolerance))
        width = self.expected.shape[-1] if self.expected.ndim > 1 else 0
        if self.is_chosen and 0 < width <= _LONGEST_RECORD:  # a detection's fields move together
            return settled.reshape(-1, width).all(axis=1).repeat(width)
        return settled

    def _gaps(self, other: Array) -> Array:
        """Flat `gaps`, where rows that `other` lacks are infinitely far off."""
        aligned = np.full_like(self.values, np.inf)
        aligned[: other.size] = other.ravel()[: aligned.size]
        return gaps(self.values, aligned)


def _noisy_runs(
    graph: Graph, smooth: set[str], inputs: Arrays, tolerance: float
) -> Iterator[Arrays]:
    """Results under noise. Each draw runs with both signs, so that one tips any near-tie."""
    graph = in_core_ops(graph)
    largest = max(prod(shape) for shape in graph.shapes.values())
    for seed in range(_ROUNDS):
        noise = np.random.default_rng(seed).standard_normal(2 * largest, np.float32)
        for sign in (1, -1):
            size = np.float32(sign * tolerance * _NOISE_PER_TOLERANCE)
            noisy = _with_noise(graph, smooth, noise * size)
            with suppress(ModelError):  # noise may push an index out of range
                yield Session(noisy, backend="plain").run({k: inputs[k] for k in graph.inputs})


def _with_noise(graph: Graph, smooth: set[str], noise: Array) -> Graph:
    """Disturb the weights and the `smooth` tensors. The others may be indices."""
    starts, factors = np.random.default_rng(0), noise + np.float32(1)

    def part(source: Array, shape: tuple[int, ...]) -> Array:
        start = starts.integers(source.size // 2)
        return source[start : start + prod(shape)].reshape(shape)

    parameters = {
        name: replace(p, data=np.asarray(p.data * part(factors, p.data.shape)))
        for name, p in graph.parameters.items()
        if p.kind != "constant"
    }
    replay = Replay(replace(graph, parameters={**graph.parameters, **parameters}))

    def disturb(node: Node) -> Tensor | None:
        if node.output not in smooth or node.op not in {*_ROUNDING, *_APPROXIMATED, "Reduce"}:
            return None
        result = replay.draft.apply(node.op, replay.inputs(node), node.attrs)
        if node.op in _APPROXIMATED:
            return result + part(noise, node.shape)
        return result * part(factors, node.shape)

    return replay.run(disturb).finish()
