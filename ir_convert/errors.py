"""The one error and the one warning that a user's model or data can cause."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ModelError(Exception):
    """A fault in a model or its data. The message names the place and the cause."""


class ModelWarning(UserWarning):
    """Something a user should know about a model that nevertheless loaded."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def warn(message: str) -> None:
    warnings.warn(message, ModelWarning, stacklevel=2)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, a line, a layer) before the message of any fault raised inside."""
    try:
        yield
    except ModelError as fault:
        if not str(fault).startswith(str(place)):
            fault.args = (f"{place}: {fault}",)
        raise


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A hint to append to a message about the misspelt `word`, or nothing."""
    from difflib import get_close_matches

    close = get_close_matches(word[:100], list(choices), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
