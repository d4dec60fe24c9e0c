"""Protobuf's wire format, read in place and without a schema."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

from ir_convert.errors import ModelError

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED32: 4, _FIXED64: 8}


class Damaged(ModelError):
    """Bytes that are no protobuf message."""


class CutShort(Damaged):
    """A field is longer than what holds it."""

    def __init__(self, number: int, start: memoryview, missing: int) -> None:
        super().__init__(f"a field lacks its last {missing:,} bytes")
        self.number, self.start, self.missing = number, start, missing


def scan(data: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Each field's number and value. Fixed-size values come as bytes, as if they were packed."""
    at = 0
    while at < len(data):
        start = at
        tag, at = _varint_at(data, at)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
            raise Damaged("its bytes are not protobuf fields")
        if kind == _VARINT:
            value, at = _varint_at(data, at)
            yield number, value
            continue
        size, at = _varint_at(data, at) if kind == _BYTES else (_FIXED_SIZES[kind], at)
        if at + size > len(data):
            raise CutShort(number, data[at:], at + size - len(data))
        if kind != _BYTES and at == start + 1 and (run := _run(tag, size).match(data, start)):
            at = run.end()
            rows = np.frombuffer(data[start:at], np.uint8).reshape(-1, 1 + size)
            yield number, memoryview(rows[:, 1:].tobytes())
        else:
            yield number, data[at : at + size]
            at += size


@cache
def _run(tag: int, size: int) -> re.Pattern[bytes]:
    """Two or more unpacked values of one field: old files hold millions in a row."""
    return re.compile(b"(?s)(?:%b.{%d}){2,}+" % (re.escape(bytes([tag])), size))


def _varint_at(data: memoryview, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    if at < len(data) and data[at] < 128:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise Damaged("a number is not finished")


def integers(value: int | memoryview) -> Iterator[int]:
    """The signed values of an integer field, packed or not."""
    if isinstance(value, int):
        yield value - (value >> 63 << 64)  # two's complement in 64 bits
        return
    at = 0
    while at < len(value):
        number, at = _varint_at(value, at)
        yield from integers(number)
