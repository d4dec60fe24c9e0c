"""Work ahead of a consumer, in threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_FEW_CORES = 4


def cores() -> int:
    return os.process_cpu_count() or 1


def loader_threads(*, in_memory: bool = False, on_cpu: bool = True) -> int:
    """Enough to feed a GPU. A thread that is ahead sleeps, and takes nothing from the step.

    With no file to wait for, and a step that fills the few cores there are, it is none: passing
    the GIL and a core to and fro costs more than augmenting does.
    """
    if in_memory and on_cpu and cores() <= _FEW_CORES:
        return 0
    return max(1, min(cores() // 2, 8))


def ahead[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R]:
    """`map`, in order. Unlike an executor's, it never holds more than a few results.

    With no workers, each result is made when it is asked for.
    """
    if not workers:
        yield from map(function, items)
        return
    pool, pending = ThreadPoolExecutor(workers, "irconv-data"), deque[Future[R]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
