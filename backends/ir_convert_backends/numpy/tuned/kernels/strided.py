"""Arithmetic, copying and indexing on views, one value at a time.

These serve the dozens of small ops at the end of a detector, each of which would cost NumPy more to
call than to compute. All the views of a step have one shape, and are walked as lines of one length.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ir_convert_backends.numpy.tuned.kernels.maps import split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    FLOAT,
    INT,
    Floats,
    Integers,
    Value,
    builder,
    call_llvm,
    loop,
    select,
    smaller,
    traced,
    when,
)
from ir_convert_backends.numpy.tuned.views import View

FORMULAS: Mapping[str, Callable[..., Any]] = {
    "Identity": lambda a, *_: a,
    "Add": lambda a, b, _: a + b,
    "Sub": lambda a, b, _: a - b,
    "Mul": lambda a, b, _: a * b,
    "Div": lambda a, b, _: a / b,
    "Max": lambda a, b, _: select((a > b) | (a != a), a, b),
    "Min": lambda a, b, _: select((a < b) | (a != a), a, b),
    "Greater": lambda a, b, _: select(a > b, 1.0, 0.0),
    "Where": lambda condition, a, b: select(condition != 0.0, a, b),
    "Exp": lambda a, *_: call_llvm("llvm.exp.f32", FLOAT, a.code),
}
"""By op, a traced function of three values."""


class Operand(NamedTuple):
    """Value j of line i lies at data + starts[i] + j * stride."""

    data: Floats
    starts: Integers
    stride: int


class Lines(NamedTuple):
    size: int
    each: int
    """How many a task takes."""
    length: int


def _own_lines(task: Any, lines: Lines, *operands: Operand) -> Iterator[list[Floats]]:
    """For each of a task's lines, where it starts in each operand. For traced code."""
    for line in loop(task * lines.each, smaller((task + 1) * lines.each, lines.size)):
        yield [operand.data + operand.starts[line] for operand in operands]


@Kernel
@traced
def _combine(
    task: int,
    scratch: Floats,
    formula: int,
    lines: Lines,
    y: Operand,
    a: Operand,
    b: Operand,
    c: Operand,
) -> None:
    for target, *sources in _own_lines(task, lines, y, a, b, c):
        for number, function in enumerate(FORMULAS.values()):
            with when(formula == number):
                for at in loop(0, lines.length):
                    pairs = zip(sources, (a, b, c), strict=True)
                    target[at * y.stride] = function(*(line[at * x.stride] for line, x in pairs))


def combine_step(op: str, y: View, *inputs: View) -> Step:
    """Compute one of the `FORMULAS`. The inputs are broadcast."""
    tasks, lines, operands = _as_lines([y, *(x.broadcast(y.shape) for x in inputs)])
    unused = [operands[-1]] * (3 - len(inputs))
    return Step(_combine, tasks, (list(FORMULAS).index(op), lines, *operands, *unused))


class Lookup(NamedTuple):
    """The axis that indices point into, and how to report one that lies outside it."""

    size: int
    stride: int
    fault: Floats
    fault_code: float


@Kernel
@traced
def _take(
    task: int,
    scratch: Floats,
    lookup: Lookup,
    lines: Lines,
    y: Operand,
    x: Operand,
    indices: Operand,
) -> None:
    for target, source, places in _own_lines(task, lines, y, x, indices):
        for at in loop(0, lines.length):
            place = places[at * indices.stride]
            is_inside = (place >= 0.0) & (place < lookup.size)
            with when(select(is_inside, 0, 1)):
                lookup.fault[0] = lookup.fault_code
            index = Value(builder().fptosi(select(is_inside, place, 0.0).code, INT))
            target[at * y.stride] = source[at * x.stride + index * lookup.stride]


def take_step(y: View, x: View, indices: View, lookup: Lookup) -> Step:
    """Each value of y is that of x, moved along the looked-up axis by that of `indices`."""
    tasks, lines, operands = _as_lines([y, x, indices])
    return Step(_take, tasks, (lookup, lines, *operands))


def _as_lines(views: Sequence[View]) -> tuple[int, Lines, list[Operand]]:
    """Lines along the last axis, or along the longest if that is too short to be worth a loop."""
    axes = _merged_axes(views)
    along = axes[-1] if axes[-1][0] >= LANES else max(axes, key=lambda axis: axis[0])
    starts = np.array([[view.offset] for view in views], np.int64)
    for size, strides in (axis for axis in axes if axis is not along):
        starts = (starts[..., None] + np.outer(strides, range(size))[:, None]).reshape(
            len(views), -1
        )
    length, strides = along
    tasks, each = split(starts.shape[1], length)
    operands = list(map(Operand, (view.data for view in views), starts, strides, strict=True))
    return tasks, Lines(starts.shape[1], each, length), operands


def _merged_axes(views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """Each axis's size and its stride in every view, with neighbours joined where all allow it."""
    axes = [(1, [0] * len(views))]
    for axis, size in enumerate(views[0].shape):
        strides, (outer_size, outer_strides) = [view.strides[axis] for view in views], axes[-1]
        if outer_size == 1 or outer_strides == [stride * size for stride in strides]:
            axes[-1] = outer_size * size, strides
        elif size > 1:
            axes.append((size, strides))
    return axes
