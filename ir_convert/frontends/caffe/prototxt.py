"""Protobuf's text format, parsed without a schema, so that unknown fields and lines are kept."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from ir_convert.errors import ModelError
from ir_convert.files import printable, read_text
from ir_convert.frontends.caffe.fields import Field, Word
from ir_convert.limits import MAX_NESTING

_TOKEN = re.compile(
    r"""(?P<skip>(?:[\s\ufeff\x1a]|\#[^\n]*+)++)
      | (?P<word>(?:[0-9.]++[eE][-+]|[\w.])[\w.]*+)
      | (?P<text>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
      | (?P<mark>.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_LETTER_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_CLOSERS = {"{": "}", "<": ">"}


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def read_prototxt(path: Path) -> list[Field]:
    text = read_text(path).replace("\r\n", "\n")
    return _Parser(path, text if "\n" in text else text.replace("\r", "\n")).fields(None, 0)


def decode_name(data: bytes | memoryview) -> str:
    """A string of either kind of file as text, so that equal bytes give equal names."""
    return printable(str(data, "utf-8", "surrogateescape"))


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "skip":
            line += match[0].count("\n")
        else:
            yield _Token(match.lastgroup or "", match[0], line)
    yield _Token("end", "", line)


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = match.groups()
    if code_point:
        return chr(int(code_point, 16)).encode("utf-8", "surrogatepass")
    if letter:
        return bytes([_LETTER_ESCAPES.get(letter[0], letter[0])])
    return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.tokens = path, _tokens(text)
        self.next = next(self.tokens)

    def take(self) -> _Token:
        token, self.next = self.next, next(self.tokens, self.next)
        return token

    def accept(self, *marks: str) -> bool:
        return self.next.text in marks and bool(self.take())

    def fail(self, message: str, line: int = 0) -> NoReturn:
        raise ModelError(f"{self.path}:{line or self.next.line}: {message}")

    def expected(self, what: str) -> NoReturn:
        if self.next.text in ("'", '"'):
            self.fail("a quote is not closed on its line")
        found = repr(printable(self.next.text[:40])) if self.next.text else "the end of the file"
        self.fail(f"expected {what}, found {found}")

    def fields(self, opener: _Token | None, depth: int) -> list[Field]:
        if depth > MAX_NESTING:
            self.fail(f"blocks are nested past the limit of {MAX_NESTING}")
        fields: list[Field] = []
        while not self.accept(_CLOSERS[opener.text] if opener else ""):
            if opener and self.next.kind == "end":
                self.fail(f"the file ends before this {opener.text!r} is closed", opener.line)
            if self.next.kind != "word" or not self.next.text.isidentifier():
                self.expected("a field's name")
            name = self.take()
            if not self.accept(":") and self.next.text not in ("{", "<", "["):
                self.expected(f"':' or '{{' after {name.text[:40]!r}")
            fields += [Field(name.text, value, name.line) for value in self.values(depth)]
            self.accept(",", ";")
        return fields

    def values(self, depth: int) -> list[str | list[Field]]:
        if not self.accept("["):
            return [self.value(depth)]
        values: list[str | list[Field]] = []
        while not self.accept("]"):
            values.append(self.value(depth))
            if not self.accept(",") and self.next.text != "]":
                self.expected("',' or ']'")
        return values

    def value(self, depth: int) -> str | list[Field]:
        if self.next.text in _CLOSERS:
            return self.fields(self.take(), depth + 1)
        pieces = []
        while self.next.kind == "text":
            quoted = self.take().text.encode("utf-8", "surrogateescape")
            pieces.append(_ESCAPE.sub(_unescape, quoted[1:-1]))
        if pieces:
            return decode_name(b"".join(pieces))
        sign = "-" if self.accept("-") else ""
        if self.next.kind != "word":
            self.expected("a value")
        return Word(sign + self.take().text)
