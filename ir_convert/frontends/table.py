"""A reader's table of functions: one for each kind of layer that its format has."""

from collections.abc import Callable
from typing import Any, cast


class Table[Entry](dict[str, Entry]):
    def register[Function: Callable[..., Any]](self, *names: str) -> Callable[[Function], Function]:
        """A decorator that enters a function under these names."""

        def enter(function: Function) -> Function:
            self.update(dict.fromkeys(names, cast(Entry, function)))
            return function

        return enter
