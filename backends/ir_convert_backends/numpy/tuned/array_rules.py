"""Ops whose steps work on arrays in their own layout, among those of the plain kernels."""

from collections.abc import Callable
from math import prod

from ir_convert.backend import OpTable
from ir_convert.graph import Call, Node
from ir_convert.shapes import is_free
from ir_convert_backends.numpy.tuned.kernels import selection
from ir_convert_backends.numpy.tuned.kernels.maps import TASK_FLOATS, Map
from ir_convert_backends.numpy.tuned.native.memory import Place
from ir_convert_backends.numpy.tuned.native.program import Step

ARRAY_RULES = OpTable[Callable[..., Step]]()
"""Each takes the node, its result's place, and those of its inputs."""
rule = ARRAY_RULES.register


def has_array_rule(call: Call) -> bool:
    is_fixed = not any(is_free(*shape or ()) for shape in call.input_shapes)
    return is_fixed and not any(call.stored) and ARRAY_RULES.supports(call)


def _has_many_rows(call: Call) -> bool:
    """Whether it works along the last axis, on enough values to repay the switch from NumPy."""
    shape = call.input_shape
    is_last = call.axis == len(shape) - 1
    return is_last and prod(shape) > TASK_FLOATS // 4 and shape[-1] <= selection.LONGEST_RANKING


@rule("Softmax", when=_has_many_rows)
def _softmax(node: Node, y: Place, x: Place) -> Step:
    *rows, size = node.shape
    return selection.softmax_step(*(Map(at, prod(rows), 1, 1, size, size) for at in (x, y)))


@rule("TopIndices", when=lambda call: call.attrs["count"] > 1 and _has_many_rows(call))
def _top_indices(node: Node, y: Place, x: Place) -> Step:
    *rows, size = node.input_shape
    return selection.rank_step(x, prod(rows), size, y, node.attrs["count"])


def _has_fixed_limit(call: Call) -> bool:
    attrs = call.attrs
    is_fixed = attrs["overlap"] >= 0 and attrs["eta"] >= 1
    return is_fixed and call.shape[-1] <= selection.LONGEST_RANKING


@rule("Suppress", when=_has_fixed_limit)
def _suppress(node: Node, kept: Place, boxes: Place, scores: Place) -> Step:
    settings = (node.attrs[key] for key in ("overlap", "threshold", "distance_power"))
    return selection.suppress_step(boxes, scores, kept, *settings)
