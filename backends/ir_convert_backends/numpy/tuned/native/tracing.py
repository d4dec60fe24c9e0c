"""Write the innermost loops of kernels as Python that runs once, at compile time.

A `traced` function is called with a `Value` for each argument, and whatever it does with them is
emitted as LLVM instructions. Its own `for` loops and lists therefore unroll into registers, while
`loop` and `when` make loops and branches that run later. Numba code calls a traced function like
any other. No fast-math flag is set but the fusing of a multiply and an add, so NaN survives.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any, get_args

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from ir_convert_backends.numpy.tuned.native.processor import LANES

FLOAT, INT, INT32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Vector")


register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))

Vector = Annotated[Any, _VectorType()]
"""LANES floats. Takes + - * / with another vector or a number."""
Floats = Annotated[Any, types.CPointer(types.float32)]
"""An address. Takes [], and + in units of floats."""
Integers = Annotated[Any, types.CPointer(types.int64)]

_builders: list[Any] = []  # Numba compiles under a global lock, so one stack serves


def builder() -> Any:
    return _builders[-1]


@contextmanager
def emitting(into: Any) -> Iterator[None]:
    _builders.append(into)
    try:
        yield
    finally:
        _builders.pop()


def _arithmetic(on_integers: str, on_floats: str = "", *, swap: bool = False) -> Any:
    def emit(self: Value, other: Any) -> Value:
        a, b = unified(other, self) if swap else unified(self, other)
        if is_integer(a):
            return Value(getattr(builder(), on_integers)(a, b))
        return Value(getattr(builder(), on_floats)(a, b, flags=["contract"]))

    return emit


def _comparison(sign: str) -> Any:
    def emit(self: Value, other: Any) -> Value:
        a, b = unified(self, other)
        if is_integer(a):
            return Value(builder().icmp_signed(sign, a, b))
        compare = builder().fcmp_unordered if sign == "!=" else builder().fcmp_ordered
        return Value(compare(sign, a, b))

    return emit


class Value:
    """An integer, float, vector or address that is known only at run time."""

    def __init__(self, code: Any) -> None:
        self._code = code

    @property
    def code(self) -> Any:
        return self._code

    def __add__(self, other: Any) -> Any:
        if isinstance((code := self.code).type, ir.PointerType):
            return Value(builder().gep(code, [code_of(other)]))
        return self.__radd__(other)

    def __getitem__(self, index: Any) -> Any:
        return Value(builder().load((self + index).code))

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(code_of(value), (self + index).code)

    def __bool__(self) -> bool:
        raise TypeError("this is not known until run time: use `when` or `select`")

    __radd__ = _arithmetic("add", "fadd")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __floordiv__ = _arithmetic("udiv")  # of sizes, which are never negative
    __and__, __or__, __rshift__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")


class Variable(Value):
    """A value that a `loop` or a `when` may change."""

    def __init__(self, initial: Any) -> None:
        self._slot = cgutils.alloca_once(builder(), code_of(initial).type)
        self.set(initial)

    @property
    def code(self) -> Any:
        return builder().load(self._slot)

    def set(self, value: Any) -> None:
        builder().store(code_of(value), self._slot)


def code_of(value: Any) -> Any:
    if isinstance(value, Value):
        return value.code
    return FLOAT(value) if isinstance(value, float) else INT(value)


def is_integer(code: Any) -> bool:
    return isinstance(getattr(code.type, "element", code.type), ir.IntType)


def unified(*values: Any) -> list[Any]:
    """The values' code in one type: numbers become floats if one is, and vectors if one is."""
    codes = list(map(code_of, values))
    if not all(map(is_integer, codes)):
        codes = [builder().sitofp(c, FLOAT) if c.type == INT else c for c in codes]
    if any(isinstance(code.type, ir.VectorType) for code in codes):
        codes = list(map(spread, codes))
    return codes


def spread(code: Any) -> Any:
    """A scalar in every lane."""
    if isinstance(code.type, ir.VectorType):
        return code
    first = builder().insert_element(ir.VectorType(code.type, LANES)(None), code, INT32(0))
    return builder().shuffle_vector(first, first, ir.VectorType(INT32, LANES)(None))


def select(condition: Any, yes: Any, no: Any) -> Any:
    return Value(builder().select(condition.code, *unified(yes, no)))


def smaller(a: Any, b: Any) -> Any:
    return select(a < b, a, b)


def larger(a: Any, b: Any) -> Any:
    return select(a > b, a, b)


def when(condition: Any) -> AbstractContextManager[None]:
    """A block that runs if the condition holds, or the integer or address is not zero."""
    code = condition.code
    block: AbstractContextManager[None] = builder().if_then(cgutils.is_not_null(builder(), code))
    return block


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
    """`range` at run time, with a positive step. It is never unrolled."""
    index = Variable(start)
    body, done = builder().append_basic_block("loop"), builder().append_basic_block("done")
    builder().cbranch((index < stop).code, body, done)
    builder().position_at_end(body)
    yield Value(index.code)
    index.set(index + step)
    back = builder().cbranch((index < stop).code, body, done)
    module = builder().module
    hints = module.add_metadata([module.get_unique_name("loop")])
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))
    module._metadatacache.clear()  # it would hash the node, which now holds itself
    back.set_metadata("llvm.loop", hints)
    builder().position_at_end(done)


def call_llvm(name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsic functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return Value(builder().call(function, arguments))


def numba_type(annotation: Any) -> Any:
    if hasattr(annotation, "_fields"):
        fields = list(map(numba_type, annotation.__annotations__.values()))
        return types.BaseTuple.from_types(fields, annotation)
    scalars = {None: types.none, int: types.int64, float: types.float32}
    return scalars[annotation] if annotation in scalars else get_args(annotation)[1]


def _wrapped(context: Any, kind: Any, code: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder(), code), strict=True)
        values = [_wrapped(context, *item) for item in items]
        return kind.instance_class(*values) if hasattr(kind, "instance_class") else values
    if isinstance(kind, types.Number | types.Boolean):
        usual = types.float32 if isinstance(kind, types.Float) else types.int64
        code = context.cast(builder(), code, kind, usual)
    return Value(code)


def _declare(function: Callable[..., Any], result: Callable[..., Any]) -> None:
    """Tell Numba the type of a call's result, or None if these arguments do not fit."""

    def generic(self: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        kind = result(*arguments)
        return None if kind is None else signature(kind, *arguments)

    template = type(function.__name__, (AbstractTemplate,), {"key": function, "generic": generic})
    infer_global(function, types.Function(template))


def _lower(function: Callable[..., Any], *kinds: Any) -> None:
    def emit(context: Any, into: Any, signature: Any, codes: Sequence[Any]) -> Any:
        with emitting(into):
            arguments = zip(signature.args, codes, strict=True)
            result = function(*(_wrapped(context, *argument) for argument in arguments))
            return context.get_dummy_value() if result is None else result.code

    lower_builtin(function, *kinds)(emit)


def traced[F: Callable[..., Any]](function: F) -> F:
    """Let Numba code call this. It takes its arguments by position, and annotates its result."""
    result = numba_type(inspect.signature(function).return_annotation)
    _declare(function, lambda *arguments: result)
    _lower(function, types.VarArg(types.Any))
    function.is_traced = True  # type: ignore[attr-defined]
    return function


def _define_operator(name: str, *forms: tuple[type, type]) -> None:
    def result(a: Any, b: Any) -> Any:
        if any(isinstance(a, left) and isinstance(b, right) for left, right in forms):
            return b if isinstance(a, types.Number) else a
        return None

    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        _declare(function, result)
        for form in forms:
            _lower(function, *form)


for _name in ("add", "sub", "mul", "truediv"):
    _define_operator(
        _name, (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)
    )
_define_operator("add", (types.CPointer, types.Integer))
