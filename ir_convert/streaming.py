"""Assemble a protobuf file from pieces, so that weights go to disk without being copied."""

from collections.abc import Sequence
from pathlib import Path

from ir_convert.errors import require
from ir_convert.limits import MAX_PROTOBUF_BYTES

Pieces = Sequence[bytes | memoryview]

_LENGTH_DELIMITED = 2


def nested(number: int, pieces: Pieces) -> list[bytes | memoryview]:
    """The pieces as one length-delimited field: a message, bytes or packed numbers."""
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(total_bytes(pieces)), *pieces]


def total_bytes(pieces: Pieces) -> int:
    return sum(map(len, pieces))


def write_pieces(path: Path, pieces: Pieces) -> None:
    require(total_bytes(pieces) <= MAX_PROTOBUF_BYTES, f"{path.name} would pass protobuf's 2 GB")
    with path.open("wb") as file:
        file.writelines(pieces)


def _varint(value: int) -> bytes:
    """Seven bits to a byte, lowest first. The top bit says that more follow."""
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
