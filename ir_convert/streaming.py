"""Assemble a protobuf file from pieces, so that weights go to disk without being copied."""

from collections.abc import Sequence
from pathlib import Path

from ir_convert.errors import require
from ir_convert.limits import MAX_PROTOBUF_BYTES

Pieces = Sequence[bytes | memoryview]


def nested(number: int, pieces: Pieces) -> list[bytes | memoryview]:
    """The pieces as one length-delimited field: a message, bytes or packed numbers."""
    return [_varint(number << 3 | 2) + _varint(total_bytes(pieces)), *pieces]


def total_bytes(pieces: Pieces) -> int:
    return sum(map(len, pieces))


def write_pieces(path: Path, pieces: Pieces) -> None:
    require(total_bytes(pieces) <= MAX_PROTOBUF_BYTES, f"{path.name} would pass protobuf's 2 GB")
    with path.open("wb") as file:
        file.writelines(pieces)


def _varint(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
