"""Operations on vectors, for Numba code and traced code alike."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from llvmlite import ir

from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.tracing import (
    INT32,
    VECTOR,
    Floats,
    Value,
    Vector,
    builder,
    call_llvm,
    code_of,
    larger,
    select,
    spread,
    traced,
    unified,
    when,
)

_INDICES = ir.VectorType(INT32, LANES)


@traced
def splat(value: float) -> Vector:
    """The number in every lane."""
    return Value(unified(value, Value(VECTOR(None)))[0])


@traced
def load(at: Floats) -> Vector:
    return Value(builder().load(_as_vector(at), align=4))


@traced
def store(at: Floats, value: Vector) -> None:
    builder().store(value.code, _as_vector(at), align=4)


@traced
def store_first(at: Floats, value: Vector, count: int) -> None:
    """Store no more than `count` lanes."""
    with when(count >= LANES):
        store(at, value)
    with when(count < LANES):
        limit = spread(builder().trunc(code_of(count), INT32))
        mask = builder().icmp_signed("<", _INDICES(list(range(LANES))), limit)
        name = f"llvm.masked.store.v{LANES}f32.p0"
        call_llvm(name, ir.VoidType(), value.code, _as_vector(at), INT32(4), mask)


@traced
def prefetch(at: Floats) -> None:
    """Start fetching a line into the core's own cache. Any address will do."""
    call_llvm("llvm.prefetch.p0", ir.VoidType(), at.code, INT32(0), INT32(2), INT32(1))


def claim(at: Floats) -> None:
    """Start taking a line that is about to be written from the other cores. For traced code."""
    call_llvm("llvm.prefetch.p0", ir.VoidType(), at.code, INT32(1), INT32(3), INT32(1))


def largest(values: Sequence[Vector]) -> Vector:
    """The largest in each lane, or NaN if any is. For traced code."""
    codes = [value.code for value in values]
    pairs = zip(codes[::2], codes[1::2] + codes[-1:], strict=False)
    spoilt = reduce(or_, (Value(builder().fcmp_unordered("uno", *pair)) for pair in pairs))
    return select(spoilt, math.nan, reduce(larger, values))


@traced
def maximum(a: Vector, b: Vector) -> Vector:
    return largest([a, b])


@traced
def clamp(x: Vector, low: float, high: float) -> Vector:
    x = select(x < low, low, x)
    return select(x > high, high, x)


@traced
def sqrt(x: Vector) -> Vector:
    return call_llvm(f"llvm.sqrt.v{LANES}f32", VECTOR, x.code)


@traced
def exp(x: Vector) -> Vector:
    """e to the power x, to 3e-7 of itself, for x from -87 to 88; 0 at -88. Clamp x first."""
    rounder = 1.5 * 2**23 + 127  # adding it leaves a whole number's exponent field in the low bits
    shifted = x * math.log2(math.e) + rounder
    whole = shifted - rounder
    rest = x - whole * 0.693359375 - whole * (math.log(2) - 0.693359375)
    series = rest * 0.00829031 + 0.04189793
    for coefficient in (0.16667636, 0.4999915, 0.9999997, 1.0):
        series = series * rest + coefficient
    bits = builder().shl(builder().bitcast(shifted.code, _INDICES), _INDICES([23] * LANES))
    return series * Value(builder().bitcast(bits, VECTOR))


def shuffle(a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
    """The chosen lanes of a followed by b. For traced code."""
    return Value(builder().shuffle_vector(a.code, b.code, _INDICES(list(lanes))))


def _as_vector(at: Floats) -> Any:
    return builder().bitcast(at.code, VECTOR.as_pointer())
