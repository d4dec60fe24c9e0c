"""What every backend that writes Python source shares."""

from ir_convert.source.body import OPERATORS, Body
from ir_convert.source.library import Library
from ir_convert.source.module import import_source, open_source, render_module, write_source
from ir_convert.source.text import Identifiers, call, literal, plain_name, short, wrap

__all__ = [
    "OPERATORS",
    "Body",
    "Identifiers",
    "Library",
    "call",
    "import_source",
    "literal",
    "open_source",
    "plain_name",
    "render_module",
    "short",
    "wrap",
    "write_source",
]
