"""Ops on tensors of any rank, which work on views in place of maps."""

from collections.abc import Callable
from math import prod

import numpy as np

from ir_convert.backend import OpTable
from ir_convert.graph import Call, Node
from ir_convert.shapes import is_free
from ir_convert_backends.numpy.kernels.layout import index_fault
from ir_convert_backends.numpy.tuned.kernels import selection
from ir_convert_backends.numpy.tuned.kernels.maps import TASK_FLOATS, Map
from ir_convert_backends.numpy.tuned.kernels.strided import (
    FORMULAS,
    Lookup,
    combine_step,
    take_step,
)
from ir_convert_backends.numpy.tuned.plan import Plan
from ir_convert_backends.numpy.tuned.views import View

ARRAY_RULES = OpTable[Callable[[Plan, Node], View]]()
"""Each adds the node's steps, if it needs any, and returns its result."""
rule = ARRAY_RULES.register

_LARGEST = 1 << 18  # values, past which NumPy's vectors repay the cost of calling it
_LARGEST_EXP = 1 << 15
_SELECTING = ("Softmax", "Suppress", "TopIndices")


def suits_views(plan: Plan, node: Node) -> bool:
    """Whether a node is better off with steps than with its plain kernel.

    Only selection gains enough to interrupt the plain kernels. The rest keep a run of steps going.
    """
    shapes = [shape for shape in (node.shape, *node.input_shapes) if shape is not None]
    if any(is_free(*shape) or 0 in shape for shape in shapes) or not ARRAY_RULES.supports(node):
        return False
    largest = max(map(prod, shapes))
    if node.op in _SELECTING and (node.op == "Suppress" or largest > TASK_FLOATS // 4):
        return largest <= selection.LONGEST_RANKING
    is_small = largest <= (_LARGEST_EXP if node.op == "Exp" else _LARGEST)
    return is_small and not any(map(plan.is_waiting, node.inputs))


@rule(*FORMULAS)
def _elementwise(plan: Plan, node: Node) -> View:
    y = View.new(node.shape)
    plan.add(combine_step(node.op, y, *map(plan.view, node.inputs)))
    return y


@rule("Reshape", "ReshapeLike")
def _reshape(plan: Plan, node: Node) -> View:
    return View.dense(plan.dense(node.inputs[0]), node.shape)


@rule("Transpose")
def _transpose(plan: Plan, node: Node) -> View:
    """A map is taken as it lies, since the usual transpose puts the channels last."""
    name = node.inputs[0]
    x = View.of_map(plan.maps[name], node.input_shape) if name in plan.maps else plan.view(name)
    return x.transposed(node.attrs["order"])


@rule("Slice")
def _slice(plan: Plan, node: Node) -> View:
    part = slice(node.attrs["start"], node.attrs["stop"], node.attrs["step"])
    return plan.view(node.inputs[0]).sliced(node.axis, part)


@rule("Positions")
def _positions(plan: Plan, node: Node) -> View:
    return View.constant(np.arange(node.shape[0], dtype=np.float32))


@rule("Concat")
def _concat(plan: Plan, node: Node) -> View:
    y, first = View.new(node.shape), 0
    for part in map(plan.view, node.inputs):
        end = first + part.shape[node.axis]
        plan.add(combine_step("Identity", y.sliced(node.axis, slice(first, end)), part))
        first = end
    return y


@rule("Pad")
def _pad(plan: Plan, node: Node) -> View:
    x = plan.view(node.inputs[0])
    y = inside = View.new(node.shape)
    for axis, (before, size) in enumerate(zip(node.attrs["pads"], x.shape, strict=False)):
        inside = inside.sliced(axis, slice(before, before + size))
    filler = View.constant(node.attrs["value"])
    plan.add(combine_step("Identity", y, filler), combine_step("Identity", inside, x))
    return y


@rule("Gather", "TakeAlong")
def _take(plan: Plan, node: Node) -> View:
    (x, indices), y, axis = map(plan.view, node.inputs), View.new(node.shape), node.axis
    fault = plan.fault_signal(f"{node}: {index_fault(x.shape[axis])}")
    lookup, sizes = Lookup(x.shape[axis], x.strides[axis], *fault), indices.shape[axis : axis + 1]
    if node.op == "Gather":  # whose indices take the place of one axis, and serve all the others
        sizes, after = indices.shape, len(x.shape) - axis - 1
        indices = indices.with_axis(len(sizes), (1,) * after, (0,) * after).broadcast(y.shape)
    plan.add(take_step(y, x.with_axis(axis, sizes, (0,) * len(sizes)), indices, lookup))
    return y


def _is_along_rows(call: Call) -> bool:
    return call.axis == len(call.input_shape) - 1


@rule("Softmax", when=_is_along_rows)
def _softmax(plan: Plan, node: Node) -> View:
    (*rows, size), y = node.shape, View.new(node.shape)
    ends = plan.dense(node.inputs[0]), y.data
    plan.add(selection.softmax_step(*(Map(at, prod(rows), 1, 1, size, size) for at in ends)))
    return y


@rule("TopIndices", when=lambda call: call.attrs["count"] > 1 and _is_along_rows(call))
def _top_indices(plan: Plan, node: Node) -> View:
    (*rows, size), x, y = node.input_shape, plan.dense(node.inputs[0]), View.new(node.shape)
    plan.add(selection.rank_step(x, prod(rows), size, y.data, node.attrs["count"]))
    return y


@rule("Suppress", when=lambda call: call.attrs["overlap"] >= 0 and call.attrs["eta"] >= 1)
def _suppress(plan: Plan, node: Node) -> View:
    (boxes, scores), kept = map(plan.dense, node.inputs), View.new(node.shape)
    settings = (node.attrs[key] for key in ("overlap", "threshold", "distance_power"))
    plan.add(selection.suppress_step(boxes, scores, kept.data, node.shape, *settings))
    return kept
