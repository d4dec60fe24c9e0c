"""What a command does when it is told to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def exit_status(number: int) -> int:
    """That with which a shell reports a process that this signal ended."""
    return 128 + number


@contextmanager
def exiting_cleanly() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C, so that no half-written file is left.

    A signal that is ignored, as under `nohup`, stays so.
    """

    def leave(number: int) -> None:
        raise SystemExit(exit_status(number))

    heeded = [number for number in _TERMINATING if signal.getsignal(number) == signal.SIG_DFL]
    with _handling(heeded, leave):
        try:
            yield
        except Exception as fault:
            if isinstance(fault.__context__, KeyboardInterrupt | SystemExit):
                raise fault.__context__ from None  # a library, such as zipfile, failed to unwind
            raise


class Stop:
    """A request to stop, which training honours once the weights are in a state to be saved."""

    def __init__(self) -> None:
        self.signal, self._asked_at = 0, 0.0

    def has_waited(self, seconds: float) -> bool:
        return bool(self.signal) and time.monotonic() > self._asked_at + seconds

    def note(self, number: int) -> None:
        if not self.signal:
            self.signal, self._asked_at = number, time.monotonic()
        elif number == signal.SIGINT and self.has_waited(1):  # torchrun repeats one at once
            raise KeyboardInterrupt


@contextmanager
def deferred_signals() -> Iterator[Stop]:
    """Note the first Ctrl-C or SIGTERM. Another Ctrl-C, a second or more later, interrupts."""
    stop = Stop()
    with _handling([signal.SIGINT, signal.SIGTERM], stop.note):
        yield stop


@contextmanager
def _handling(numbers: Iterable[int], handle: Callable[[int], None]) -> Iterator[None]:
    before = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        before = {x: signal.signal(x, lambda number, _: handle(number)) for x in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
