"""Settings as a file spells them, and their binding to the messages of the schema."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from ir_convert.errors import suggestion


class Word(str):
    """A value written without quotes: a number, a truth value or an enum's name."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Field:
    """One setting. A binary file's have no line, and its unknown ones are named by number."""

    name: str
    value: str | int | float | list[Field]
    line: int = 0

    @property
    def children(self) -> list[Field]:
        return self.value if isinstance(self.value, list) else []


@dataclass(frozen=True)
class Misfit:
    """A field that the schema cannot hold. It is a fault only if something depends on it."""

    path: tuple[str, ...]
    line: int
    reason: str


_TRUTHS = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}


def is_repeated(descriptor: Any) -> bool:
    if hasattr(descriptor, "is_repeated"):  # protobuf 6 added this, and 7 dropped `label`
        return bool(descriptor.is_repeated)
    return bool(descriptor.label == descriptor.LABEL_REPEATED)


def bind(fields: list[Field], message: Message, path: tuple[str, ...] = ()) -> Iterator[Misfit]:
    """Set `fields` in `message`, and yield those that do not fit."""
    known = message.DESCRIPTOR.fields_by_name
    seen: dict[str, Field] = {}
    for field in fields:
        name, here = field.name, (*path, field.name)
        if name not in known:
            yield Misfit(here, field.line, f"is unknown{suggestion(name, known)}")
            continue
        descriptor = known[name]
        repeated = is_repeated(descriptor)
        if not repeated and seen.setdefault(name, field) is not field:
            if _as_plain(field) != _as_plain(seen[name]):
                yield Misfit(here, field.line, "is given twice, with different values")
        elif descriptor.message_type and isinstance(field.value, list):
            part = getattr(message, name).add() if repeated else getattr(message, name)
            part.SetInParent()
            yield from bind(field.value, part, here)
        else:
            try:
                value = _scalar(field.value, descriptor)
                if repeated:
                    getattr(message, name).append(value)
                else:
                    setattr(message, name, value)
            except KeyError, OverflowError, TypeError, ValueError:
                found = "a block" if isinstance(field.value, list) else repr(field.value)[:60]
                yield Misfit(here, field.line, f"must be {_expected(descriptor)}, not {found}")


def _number(word: str) -> int | float:
    digits = word.lstrip("-").lower()
    if digits.startswith("0x"):
        return int(word, 16)
    if digits.isdigit():
        return int(word, 8 if digits[0] == "0" else 10)
    return float(word if digits == "inf" else word.lower().removesuffix("f"))


def _scalar(value: object, descriptor: Any) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Word)
    if descriptor.message_type or is_text != (descriptor.cpp_type == descriptor.CPPTYPE_STRING):
        raise TypeError
    enum, is_bool = descriptor.enum_type, descriptor.type == descriptor.TYPE_BOOL
    if isinstance(value, Word):
        if enum and value in enum.values_by_name:
            return enum.values_by_name[value].number
        value = _TRUTHS[value] if is_bool and value in _TRUTHS else _number(value)
    if isinstance(value, float) and not _is_real(descriptor):
        raise TypeError
    if enum:
        return enum.values_by_number[value].number
    return {0: False, 1: True}[value] if is_bool and isinstance(value, int) else value


def _is_real(descriptor: Any) -> bool:
    return descriptor.type in (descriptor.TYPE_FLOAT, descriptor.TYPE_DOUBLE)


def _expected(descriptor: Any) -> str:
    if descriptor.enum_type:
        return " or ".join(value.name for value in descriptor.enum_type.values)
    return {
        descriptor.CPPTYPE_MESSAGE: "a block in braces",
        descriptor.CPPTYPE_STRING: "text in quotes",
        descriptor.CPPTYPE_BOOL: "true or false",
        descriptor.CPPTYPE_UINT32: "a whole number from 0 up",
    }.get(descriptor.cpp_type, "a number" if _is_real(descriptor) else "a whole number")


def as_mapping(fields: list[Field]) -> dict[str, Any]:
    """Fields as plain Python values. One that is given more than once becomes a list."""
    values: dict[str, list[object]] = {}
    for field in fields:
        values.setdefault(field.name, []).append(_as_plain(field))
    return {name: found if len(found) > 1 else found[0] for name, found in values.items()}


def _as_plain(field: Field) -> object:
    if isinstance(field.value, list):
        return as_mapping(field.value)
    if not isinstance(field.value, Word):
        return field.value
    try:
        return _TRUTHS[field.value] if field.value in _TRUTHS else _number(field.value)
    except ValueError:
        return str(field.value)
