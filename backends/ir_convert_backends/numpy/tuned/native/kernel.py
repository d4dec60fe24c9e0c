"""Compile a function into a kernel that threads, and other kernels, call by its address.

    @Kernel
    def double(task: int, scratch: Floats, x: Floats, y: Floats) -> None:
        store(y + task * LANES, load(x + task * LANES) * 2)

Every kernel takes its task's number and its thread's scratch memory. Its other parameters are
annotated int, float, Floats, Integers or a NamedTuple of those, and reach it as a row of 64-bit
slots. A kernel is compiled when first used, and kept in Numba's cache.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ir_convert_backends.numpy.tuned.native.processor import TARGET
from ir_convert_backends.numpy.tuned.native.tracing import (
    FLOAT,
    INT,
    INT32,
    Floats,
    Integers,
    Value,
    builder,
    code_of,
    emitting,
    numba_type,
    traced,
)

_SIGNATURE = types.void(numba_type(Integers), types.int64, numba_type(Floats))
_KERNELS: dict[str, Kernel] = {}


def jit[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that only kernels call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(function, error_model="numpy", _nrt=False, **options))


class Kernel:
    """A Numba or traced function. One made by a factory names what it was made for: `variant`."""

    def __init__(self, function: Callable[..., None], *variant: int) -> None:
        self.function = function
        self.body = None if hasattr(function, "is_traced") else jit(function)
        self.name = "_".join([function.__name__, *map(str, variant)])
        parameters = list(inspect.signature(function).parameters.values())[2:]
        self.annotations = [parameter.annotation for parameter in parameters]

    @cached_property
    def address(self) -> int:
        name = f"{self.name}_{_fingerprint(self.function.__module__)}"
        _KERNELS[name] = self

        def entry(slots: Any, task: Any, scratch: Any) -> None:
            _enter(name, slots, task, scratch)

        entry.__qualname__ = name  # Numba names its cache files after this
        try:
            self._compiled = numba.cfunc(_SIGNATURE, cache=True, error_model="numpy")(entry)
        except RuntimeError, OSError:  # no folder can be written
            self._compiled = numba.cfunc(_SIGNATURE, error_model="numpy")(entry)
        return int(self._compiled.address)


def flatten(annotations: Iterable[Any], values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """The annotation and value of each slot."""
    for annotation, value in zip(annotations, values, strict=True):
        if hasattr(annotation, "_fields"):
            yield from flatten(annotation.__annotations__.values(), value)
        else:
            yield annotation, value


@traced
def call_slots(address: int, slots: Integers, task: int, scratch: Floats) -> None:
    codes = list(map(code_of, (slots, task, scratch)))
    signature = ir.FunctionType(ir.VoidType(), [code.type for code in codes])
    builder().call(builder().inttoptr(code_of(address), signature.as_pointer()), codes)


@traced
def call(address: int, task: int, scratch: Floats, *arguments: Any) -> None:
    """Call one kernel from another. It is compiled once, however many kernels call it."""
    values = list(_leaves(arguments))
    slots = Value(cgutils.alloca_once(builder(), INT, size=len(values)))
    for index, value in enumerate(values):
        code = code_of(value)
        if code.type == FLOAT:
            code = builder().zext(builder().bitcast(code, INT32), INT)
        slots[index] = Value(code if code.type == INT else builder().ptrtoint(code, INT))
    call_slots(address, slots, task, scratch)


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if isinstance(value, tuple) else [value]


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _enter(typing_context: Any, name: Any, slots: Any, task: Any, scratch: Any) -> Any:
    """Read a kernel's arguments from its slots, and run its body."""
    kernel = _KERNELS[name.literal_value]

    def emit(context: Any, into: Any, signature: Any, codes: Sequence[Any]) -> Any:
        with emitting(into):
            row, *arguments = map(Value, codes[1:])
            reader = (row[index].code for index in range(sys.maxsize))
            arguments += [_read(context, annotation, reader) for annotation in kernel.annotations]
            if kernel.body is None:
                kernel.function(*arguments)
            else:
                kinds = [task, scratch, *map(numba_type, kernel.annotations)]
                packed = [_packed(context, *pair) for pair in zip(kinds, arguments, strict=True)]
                body = numba.typeof(kernel.body)
                typed = body.get_call_type(typing_context, tuple(kinds), {})
                context.get_function(body, typed)(into, packed)
        return context.get_dummy_value()

    return types.void(name, slots, task, scratch), emit


def _read(context: Any, annotation: Any, slots: Iterator[Any]) -> Any:
    if hasattr(annotation, "_fields"):
        return annotation(*(_read(context, a, slots) for a in annotation.__annotations__.values()))
    code = next(slots)
    if annotation is float:
        code = builder().bitcast(builder().trunc(code, INT32), FLOAT)
    elif annotation is not int:
        code = builder().inttoptr(code, context.get_value_type(numba_type(annotation)))
    return Value(code)


def _packed(context: Any, kind: Any, value: Any) -> Any:
    if not isinstance(value, tuple):
        return value.code
    fields = [_packed(context, *field) for field in zip(kind, value, strict=True)]
    return context.make_tuple(builder(), kind, fields)


@cache
def _fingerprint(module: str) -> str:
    """Changes with any source that a kernel may draw on. Numba itself watches only one file."""
    native, own = Path(__file__).parent, Path(inspect.getfile(sys.modules[module])).parent
    digest = hashlib.sha256(repr((TARGET, module)).encode())
    for folder in dict.fromkeys([native, native.parent / "kernels", own]):
        for path in sorted(folder.glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
