"""The table of kernels."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ir_convert.backend import OpTable
from ir_convert.graph import Array, Call

Kernel = Callable[..., Array]
KERNELS = OpTable[Kernel]()
kernel = KERNELS.register

Deltas = Sequence[Callable[[], Array] | None]
"""For each input, how to compute its delta if that turns out to be needed. A delta may still have
the axes that broadcasting gave it. None, or no entry, means that the input gets nothing."""
Backward = Callable[..., Deltas]
BACKWARDS: dict[Kernel, Backward] = {}


def backward(forward: Kernel) -> Callable[[Backward], Backward]:
    """Register a kernel's backward pass: `(delta, result, *inputs, **attributes) -> Deltas`."""

    def register(function: Backward) -> Backward:
        BACKWARDS[forward] = function
        return function

    return register


@cache
def keywords(function: Callable[..., object]) -> dict[str, Any]:
    """A function's keyword-only parameters, and their defaults."""
    if isinstance(function, np.ufunc):
        return {}
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def bind(call: Call) -> Kernel:
    """The call's kernel, given those attributes that it asks for."""
    return with_attributes(KERNELS.handler(call), call)


def with_attributes[R](function: Callable[..., R], call: Call) -> Callable[..., R]:
    return partial(function, **{name: call.attrs[name] for name in keywords(function)})
