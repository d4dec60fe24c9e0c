"""How an op is defined: by one function, whose signature states its inputs and attributes.

Positional parameters are inputs; keyword-only ones are attributes. The function of a `core` op
returns the result's shape. That of a `composite` returns the result itself, built from other ops:
it is the decomposition, and the shape rule too.
"""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, get_args, get_origin

import numpy as np

from ir_convert.errors import ModelError, require, suggestion
from ir_convert.shapes import Shape

if TYPE_CHECKING:
    from ir_convert.draft import Tensor

Ints = tuple[int, ...]
Floats = tuple[float, ...]

OPS: dict[str, Op[...]] = {}


class Op[**P]:
    """An op's definition. Calling it on tensors adds a node to their builder."""

    def __init__(self, name: str, function: Callable[P, Any]) -> None:
        if name in OPS:
            raise ValueError(f"op {name} is defined twice")
        OPS[name] = self
        self.name = name
        self.function = function
        self.__doc__, self.__wrapped__ = function.__doc__, function  # for help and signature
        self.shape_rule: Callable[..., Shape] | None = None
        self.decomposition: Callable[..., Tensor | None] | None = None
        self.is_core = False

    def __call__(self, *inputs: P.args, **attrs: P.kwargs) -> Tensor:
        tensors: Sequence[Any] = inputs
        result: Tensor = tensors[0].builder.apply(self.name, tensors, attrs)
        return result

    def lowering(self, function: Callable[P, Tensor | None]) -> Callable[P, Tensor | None]:
        """Give the op a decomposition. It may return None for a form it cannot simplify."""
        self.decomposition = function
        return function

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return [p for p in parameters if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}

    def check_inputs(self, inputs: Sequence[object]) -> None:
        variadic = self.inputs[-1].kind is inspect.Parameter.VAR_POSITIONAL
        declared = self.inputs[:-1] if variadic else self.inputs
        require(variadic or len(inputs) <= len(declared), f"{self.name} has too many inputs")
        for index in range(max(len(declared), len(inputs))):
            parameter = self.inputs[min(index, len(self.inputs) - 1)]
            if parameter.default is not None and (index >= len(inputs) or inputs[index] is None):
                raise ModelError(f"{self.name} lacks its input {parameter.name!r}")

    def complete(self, attrs: Mapping[str, object]) -> dict[str, Any]:
        """Every attribute, in its declared type, with defaults filled in."""
        if unknown := [name for name in attrs if name not in self.attributes]:
            hint = suggestion(unknown[0], self.attributes)
            raise ModelError(f"{self.name} has no attribute {unknown[0]!r}{hint}")
        complete = {}
        for name, parameter in self.attributes.items():
            if name not in attrs:
                if parameter.default is parameter.empty:
                    raise ModelError(f"{self.name} lacks its attribute {name!r}")
                complete[name] = parameter.default
                continue
            try:
                complete[name] = self._converters[name](attrs[name])
            except TypeError, ValueError, OverflowError:
                raise ModelError(f"{self.name} cannot have {name}={attrs[name]!r}") from None
        return complete

    @cached_property
    def _converters(self) -> dict[str, Callable[[Any], object]]:
        return {name: _converter(p.annotation) for name, p in self.attributes.items()}


def core[**P](name: str) -> Callable[[Callable[P, Shape]], Op[P]]:
    """Define, by its shape rule, an op that backends compute themselves."""

    def define(shape_rule: Callable[P, Shape]) -> Op[P]:
        op = Op(name, shape_rule)
        op.shape_rule, op.is_core = shape_rule, True
        return op

    return define


def composite[**P](
    name: str, shape: Callable[..., Shape] | None = None
) -> Callable[[Callable[P, Tensor]], Op[P]]:
    """Define an op by its decomposition. A `shape` rule saves tracing it for every node."""

    def define(decomposition: Callable[P, Tensor]) -> Op[P]:
        op = Op(name, decomposition)
        op.shape_rule, op.decomposition = shape, decomposition
        return op

    return define


def same_shape(x: Tensor, *_: object, **__: object) -> Shape:
    return x.shape


def find_op(name: str) -> Op[...]:
    if name not in OPS:
        import_module("ir_convert.ops")  # the ops are built on this module, so they load late
    if name not in OPS:
        raise ModelError(f"there is no op {name!r}{suggestion(name, OPS)}")
    return OPS[name]


def single(value: float) -> float:
    """The shortest decimal that names the same float32, so that files and source round-trip."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def _converter(annotation: Any) -> Callable[[Any], object]:
    """A function that gives a value this type, or else raises."""
    if get_origin(annotation) is tuple:
        convert_item = _converter(get_args(annotation)[0])
        return lambda items: tuple(map(convert_item, items))
    if annotation is int:
        return _as_int64
    if annotation is float:
        return _as_float32
    if annotation is bool:
        return lambda value: bool(_one_of((True, False), value))
    return partial(_one_of, get_args(annotation))


def _as_int64(value: Any) -> int:
    number = int(operator.index(value))
    if not -(2**63) <= number < 2**63:
        raise OverflowError
    return number


def _as_float32(value: Any) -> float:
    if isinstance(value, str):
        raise TypeError
    return single(float(value))


def _one_of(choices: Sequence[object], value: object) -> object:
    if value not in choices:
        raise ValueError
    return value
