"""The table of kernels."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ir_convert.backend import OpTable
from ir_convert.graph import Array, Call

Kernel = Callable[..., Array]
KERNELS = OpTable[Kernel]()
kernel = KERNELS.register


@cache
def keywords(function: Callable[..., object]) -> dict[str, Any]:
    """A function's keyword-only parameters, and their defaults."""
    if isinstance(function, np.ufunc):
        return {}
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def bind(call: Call) -> Kernel:
    """The call's kernel, given those attributes that it asks for."""
    function = KERNELS.handler(call)
    return partial(function, **{name: call.attrs[name] for name in keywords(function)})
