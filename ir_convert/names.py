"""One place that hands out unique names."""

from collections import Counter
from collections.abc import Iterable


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._tries = Counter[str]()

    def claim(self, stem: str) -> str:
        """`stem` if nobody has it, or else `stem_2`, `stem_3`..."""
        name = stem
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem] + 1}"
        self._taken.add(name)
        return name
