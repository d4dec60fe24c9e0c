"""Copy our own functions into generated source, with everything that they need.

Modules are read, not imported, so PyTorch helpers can be copied where PyTorch is absent.
"""

import ast
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@dataclass(frozen=True)
class _Definition:
    text: str = ""
    """A function, class or assignment, without its decorators."""
    module: str = ""
    """Or else where the name is imported from."""
    statement: str = ""


class Library:
    """Gathers definitions in an order in which they can run, and the imports they call for."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._texts: dict[str, str] = {}
        self._homes: dict[str, str] = {}

    @property
    def definitions(self) -> list[str]:
        return list(self._texts.values())

    @property
    def names(self) -> set[str]:
        return set(self._homes)

    def include(self, module: str, name: str) -> str:
        """Add the top-level `name` of one of our modules, and return that name."""
        definition = _definitions(module)[name]
        if definition.module.startswith("ir_convert"):
            return self.include(definition.module, name)
        home = definition.statement or module
        if name in self._homes:
            assert self._homes[name] == home, f"{name} is in {home} and in {self._homes[name]}"
            return name
        self._homes[name] = home
        if definition.statement:
            self.imports.add(definition.statement)
            return name
        for needed in _globals_read(symtable.symtable(definition.text, module, "exec")):
            if needed in _definitions(module):
                self.include(module, needed)
        self._texts[name] = definition.text
        return name


def top_level_names(module: str) -> list[str]:
    return list(_definitions(module))


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_read(child)


@cache
def _definitions(module: str) -> dict[str, _Definition]:
    spec = find_spec(module)
    assert spec and spec.origin, f"{module} has no source"
    source = Path(spec.origin).read_text("utf-8")
    lines, found = source.splitlines(), {}
    for node in ast.parse(source).body:
        text = _Definition("\n".join(lines[node.lineno - 1 : node.end_lineno]))
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = text
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            found[node.targets[0].id] = text
        elif isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", "")
            lead = f"from {origin} import" if origin else "import"
            for alias in node.names:
                statement = f"{lead} {ast.unparse(alias)}"
                found[alias.asname or alias.name] = _Definition(module=origin, statement=statement)
    return found
