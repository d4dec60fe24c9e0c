"""The cfg format, read as darknet reads it, and refused where that is not what anyone meant."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from ir_convert.errors import ModelError, require, suggestion
from ir_convert.files import printable, split_lines
from ir_convert.graph import Origin

ALIASES = {
    "avg": "avgpool",
    "conn": "connected",
    "conv": "convolutional",
    "deconv": "deconvolutional",
    "local_avg": "local_avgpool",
    "lrn": "normalization",
    "max": "maxpool",
    "network": "net",
    "silence": "empty",
    "soft": "softmax",
}

_INTEGER = re.compile(r"[-+]?0{0,20}[0-9]{1,10}(?![0-9])")
_REAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_COMMENT = re.compile(r"[#;]|//")


@dataclass
class Section:
    """A section's settings. It notes which were asked for, so that the rest can be reported."""

    type: str
    values: dict[str, str] = field(default_factory=dict)
    line: int = 0
    lines: dict[str, int] = field(default_factory=dict)
    hidden: Collection[str] = ()
    """Keys that the dialect does not read. They behave as if absent."""
    asked: set[str] = field(default_factory=set)
    notices: dict[int, str] = field(default_factory=dict)
    """By line, what darknet passes over."""

    @classmethod
    def of(cls, origin: Origin) -> Section:
        """The section that a node came from."""
        return cls(origin.type, dict(origin.options), origin.line)

    def text(self, key: str) -> str | None:
        if key in self.hidden:
            return None
        self.asked.add(key)
        return self.values.get(key)

    def integer(self, key: str, default: int, *, least: int | None = None) -> int:
        text = self.text(key)
        value = default if text is None else int(self._number(key, text, _INTEGER))
        if least is not None and value < least:
            raise self.fault(key, f"must be at least {least}")
        return value

    def flag(self, key: str) -> bool:
        return self.integer(key, 0) != 0

    def real(self, key: str, default: float) -> float:
        text = self.text(key)
        return default if text is None else float(self._number(key, text, _REAL))

    def word(self, key: str, default: str, choices: Collection[str], fallback: str = "") -> str:
        """One of `choices`. darknet takes any other word as `fallback`, or else as `default`."""
        text, fallback = self.text(key) or default, fallback or default
        bare = _COMMENT.split(text)[0]
        if text in choices or bare == fallback:
            return bare
        if bare in choices:
            raise self.fault(
                key,
                f"is ambiguous: darknet has no trailing comments, so it ran this as {fallback}. "
                f"Write {key}={fallback} for what darknet did, or {key}={bare} with nothing after "
                "it for what the line says",
            )
        raise self.fault(
            key,
            f"is unknown{suggestion(bare, choices)}. darknet would run it as {fallback}: write "
            f"{key}={fallback} if the weights were trained that way",
        )

    def reals(self, key: str) -> list[float]:
        """A list in which spare entries do no harm, so a last comma or a comment may follow."""
        entries = _COMMENT.split(self.text(key) or "")[0].rstrip(",").split(",")
        return [float(self._number(key, x, _REAL)) for x in entries] if any(entries) else []

    def integers(self, key: str, *, comments: bool = False) -> list[int]:
        """A list in which every entry counts. Unless `comments`, commas in a comment count too."""
        text = self.text(key)
        if text is None:
            return []
        bare = _COMMENT.split(text)[0]
        meant = [int(self._number(key, x, _INTEGER)) for x in bare.rstrip(",").split(",")]
        entries = (text.partition("#")[0] if comments else text).split(",")
        read = [int(found[0]) if (found := _INTEGER.match(x)) else 0 for x in entries]
        if read != meant:
            did, says = (",".join(map(str, numbers)) for numbers in (read, meant))
            raise self.fault(
                key,
                f"is ambiguous: darknet takes one more entry than there are commas, so it read "
                f"{did}. Write {key}={did} for what darknet did, or {key}={says} with nothing "
                "after it for what the line says",
            )
        return meant

    def fault(self, key: str, what: str) -> ModelError:
        place = f" on line {self.lines[key]}" if key in self.lines else ""
        return ModelError(f"{key}={self.values.get(key, '')[:80]}{place} {what}")

    def unasked(self) -> Iterator[str]:
        return (key for key in self.values if key not in self.asked)

    def _number(self, key: str, text: str, pattern: re.Pattern[str]) -> str:
        found = pattern.match(text)
        if not found:
            raise self.fault(key, "is not a number that darknet can read")
        rest = _COMMENT.split(text[found.end() :])[0]
        if not re.fullmatch(r"\.?0*f?", rest):
            self.notices[self.lines.get(key, self.line)] = f"darknet reads {key} as {found[0]}"
        return found[0]


def parse(text: str, file: str) -> list[Section]:
    """The sections of a cfg, starting with [net]."""
    sections: list[Section] = []
    for number, raw in enumerate(split_lines(text), 1):
        line = printable(raw.replace(" ", "").replace("\t", "").rstrip("\x1a"))
        if not line.strip() or line.lstrip()[0] in "#;":
            continue
        place, code = f"{file}:{number}", _COMMENT.split(line)[0]
        odd_space = re.search(r"[\s\u200b\ufeff]", code.partition("=")[0])
        if odd_space:
            raise ModelError(
                f"{place}: the line holds the invisible character U+{ord(odd_space[0]):04X}, so "
                "darknet ignored it. Delete the character to apply the line, or else the line"
            )
        if line[0] == "[":
            require(code.endswith("]"), f"{place}: {line[:80]!r} is not a section heading")
            sections.append(Section(ALIASES.get(code[1:-1], code[1:-1]), line=number))
            continue
        require(sections, f"{place}: expected [net], found {line[:80]!r}")
        _add_setting(sections[-1], line, number)
    require(sections and sections[0].type == "net", f"{file}: the first section must be [net]")
    require(len(sections) > 1, f"{file}: no layer follows [net]")
    return sections


def _add_setting(section: Section, line: str, number: int) -> None:
    key, _, value = line.partition("=")
    if not value:
        section.notices[number] = f"darknet ignores {line[:80]!r}, which gives no value"
    elif key not in section.values:
        section.values[key], section.lines[key] = value, number
    elif value != section.values[key]:
        first = section.lines[key]
        section.notices[number] = f"darknet ignores this second {key}, and keeps line {first}'s"


def format_section(type: str, values: Mapping[str, object]) -> str:
    """A section as text. Nothing in it can start another line."""
    lines = [f"[{type}]", *(f"{key}={value}" for key, value in values.items())]
    return "".join(re.sub(r"[\r\n\x00]", "", line) + "\n" for line in lines)
