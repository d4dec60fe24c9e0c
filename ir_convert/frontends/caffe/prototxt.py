"""Protobuf's text format, parsed without a schema, so that unknown fields and lines are kept."""

import re
from pathlib import Path
from typing import NoReturn

from ir_convert.errors import ModelError
from ir_convert.files import printable, read_text
from ir_convert.frontends.caffe.fields import Field, Word
from ir_convert.limits import MAX_NESTING

_TOKEN = re.compile(
    r"""(?P<space>(?:[\s\ufeff\x1a]++|\#[^\n]*+)*+)
        (?: (?P<word>(?:[0-9.]++[eE][-+]|[\w.])[\w.]*+)
          | (?P<quoted>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')
          | (?P<mark>.)
          | (?P<end>\Z) )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_LETTER_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_CLOSERS = {"{": "}", "<": ">"}


def read_prototxt(path: Path) -> list[Field]:
    text = read_text(path).replace("\r\n", "\n")
    if "\n" not in text:
        text = text.replace("\r", "\n")
    return _Parser(path, text).fields(closer="", depth=0)


def decode_name(data: bytes | memoryview) -> str:
    """A string of either kind of file as text, so that equal bytes give equal names."""
    return printable(str(data, "utf-8", "surrogateescape"))


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = match.groups()
    if code_point:
        return chr(int(code_point, 16)).encode("utf-8", "surrogatepass")
    if letter:
        return bytes([_LETTER_ESCAPES.get(letter[0], letter[0])])
    return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])


class _Parser:
    """`token`, `kind` and `line` describe the next token. At the end of the file it is empty."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.matches = path, _TOKEN.finditer(text)
        self.token, self.kind, self.line = "", "", 1
        self.take()

    def take(self) -> str:
        taken = self.token
        if match := next(self.matches, None):
            self.kind = match.lastgroup or ""
            self.token = match[self.kind]
            self.line += match["space"].count("\n")
        return taken

    def accept(self, *marks: str) -> bool:
        if self.token not in marks:
            return False
        self.take()
        return True

    def fail(self, message: str, line: int = 0) -> NoReturn:
        raise ModelError(f"{self.path}:{line or self.line}: {message}")

    def expected(self, what: str) -> NoReturn:
        if self.token in ("'", '"'):
            self.fail("a quote is not closed on its line")
        found = repr(printable(self.token[:40])) if self.token else "the end of the file"
        self.fail(f"expected {what}, found {found}")

    def fields(self, closer: str, depth: int) -> list[Field]:
        """The fields up to `closer` or the end of the file, whichever comes first."""
        if depth > MAX_NESTING:
            self.fail(f"blocks are nested past the limit of {MAX_NESTING}")
        fields: list[Field] = []
        while self.token not in (closer, ""):
            if self.kind != "word" or not self.token.isidentifier():
                self.expected("a field's name")
            line, name = self.line, self.take()
            if not self.accept(":") and self.token not in ("{", "<", "["):
                self.expected(f"':' or '{{' after {name[:40]!r}")
            values = self.list_items(depth) if self.accept("[") else [self.value(depth)]
            fields += [Field(name, value, line) for value in values]
            self.accept(",", ";")
        return fields

    def block(self, depth: int) -> list[Field]:
        line, opener = self.line, self.take()
        fields = self.fields(_CLOSERS[opener], depth + 1)
        if not self.take():
            self.fail(f"the file ends before this {opener!r} is closed", line)
        return fields

    def list_items(self, depth: int) -> list[str | list[Field]]:
        values: list[str | list[Field]] = []
        while not self.accept("]"):
            values.append(self.value(depth))
            if not self.accept(",") and self.token != "]":
                self.expected("',' or ']'")
        return values

    def value(self, depth: int) -> str | list[Field]:
        if self.token in _CLOSERS:
            return self.block(depth)
        pieces = []
        while self.kind == "quoted":
            quoted = self.take().encode("utf-8", "surrogateescape")
            pieces.append(_ESCAPE.sub(_unescape, quoted[1:-1]))
        if pieces:
            return decode_name(b"".join(pieces))
        sign = "-" if self.accept("-") else ""
        if self.kind != "word":
            self.expected("a value")
        return Word(sign + self.take())
