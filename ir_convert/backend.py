"""The public interface for backends, and the registry that finds them through entry points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Protocol

from ir_convert.errors import ModelError, suggestion
from ir_convert.graph import Array, Call, Graph
from ir_convert.opdef import find_op

Arrays = Mapping[str, Array]
Runner = Callable[[Arrays], dict[str, Array]]
Condition = Callable[[Call], object]
"""Says whether a handler can express this form of its op."""


def always(call: Call) -> bool:
    return True


class OpTable[H]:
    """A backend's handlers, by op. What it lacks reaches it decomposed: see `legalize`."""

    def __init__(self) -> None:
        self._entries: dict[str, list[tuple[Condition, H]]] = {}

    def add(self, op: str, handler: H, when: Condition = always) -> None:
        """Handle the calls of `op` that `when` accepts. The first handler that fits is used."""
        self._entries.setdefault(find_op(op).name, []).append((when, handler))

    def register[F](self, *ops: str, when: Condition = always) -> Callable[[F], F]:
        """`add`, as a decorator."""

        def decorate(handler: Any) -> Any:
            for op in ops:
                self.add(op, handler, when)
            return handler

        return decorate

    def supports(self, call: Call) -> bool:
        return any(when(call) for when, _ in self._entries.get(call.op, ()))

    def handler(self, call: Call) -> H:
        return next(handler for when, handler in self._entries[call.op] if when(call))

    def __contains__(self, op: str) -> bool:
        return op in self._entries


class RuntimeMissing(ModelError):
    """The library that would run a model is not installed."""


@dataclass(frozen=True)
class Backend:
    """A format that `save` writes. Register one under the entry point `ir_convert.backends`."""

    suffixes: tuple[str, ...]
    """The suffix of the main file comes first; those of its companions follow."""
    write: Callable[..., None]
    """`write(graph, path, **options)`. `path` lies in a staging folder, so nothing can be left
    half written; companions go beside it."""
    table: OpTable[Any] | None = None
    """What it has natively, if it is not everything."""
    open: Callable[[Path], Runner] | None = None
    """Load a written file in the target's own runtime, or raise `RuntimeMissing`."""
    runtime: str = ""
    """What `open` runs it in, for reports."""
    reread: Callable[[Path], Runner] | None = None
    """Load a written file with irconv's own reader: the check left when the runtime is missing."""


class Engine(Protocol):
    """Prepares a graph whose inputs are all of fixed size. Entry point: `ir_convert.engines`."""

    def __call__(self, graph: Graph, *, threads: int | None, device: str | None) -> Runner: ...


def backend_names() -> list[str]:
    return sorted(_registered("backends"))


def find_backend(name: str) -> Backend:
    backend: Backend = plugin("backends", name)
    return backend


def find_engine(name: str) -> Engine:
    engine: Engine = plugin("engines", name)
    return engine


def plugin(group: str, name: str) -> Any:
    """What is registered as `name` under the entry point `ir_convert.<group>`."""
    found = _registered(group)
    if name not in found:
        hint = suggestion(name, found)
        raise ModelError(f"{name!r} is not among the {group}: {', '.join(sorted(found))}{hint}")
    return found[name].load()


@cache
def _registered(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"ir_convert.{group}")}
