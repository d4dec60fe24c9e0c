"""One pool of threads, which run a whole table of steps without coming back to Python.

Each thread starts on its own share of a step's tasks, so that it tends to read what it wrote a step
earlier, and then helps with the others' shares. A step ends when its tasks are done, not when
every thread arrives: a thread that is asleep, or busy with another job, holds nobody up.

After a job a helper lingers, in case another follows. Once asleep it is slow to wake, and in a
virtual machine it is often woken on the very core of the thread that it should help.
"""

import ctypes
import os
import sys
import threading
from functools import cache
from itertools import count
from queue import SimpleQueue
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call_slots
from ir_convert_backends.numpy.tuned.native.processor import IS_ARM, IS_X86
from ir_convert_backends.numpy.tuned.native.tracing import (
    INT32,
    Floats,
    Integers,
    Value,
    builder,
    call_llvm,
    code_of,
    traced,
)

HEADER = 3
"""A step's row holds its length, its kernel's address and its task count, and then its slots."""
_APART = 16  # counters lie 128 bytes apart, so that no two share a cache line
_SPINS = 2000  # about 50 microseconds; a longer wait suggests that some thread has lost its core
_LINGER = 5000  # times that a helper offers its core to others before it sleeps: a few milliseconds


@traced
def _fetch_add(counter: Integers, amount: int) -> int:
    return cast(int, Value(builder().atomic_rmw("add", counter.code, code_of(amount), "acq_rel")))


@traced
def _read(counter: Integers) -> int:
    return cast(int, Value(builder().load_atomic(counter.code, "acquire", 8)))


@traced
def _pause() -> None:
    if IS_X86:
        call_llvm("llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:
        call_llvm("llvm.aarch64.hint", ir.VoidType(), INT32(1))


@Kernel
def _work(
    thread: int,
    scratch: Floats,
    row: Integers,
    steps: int,
    counters: Integers,
    threads: int,
    give_way: int,
    latest: Integers,
    job: int,
) -> None:
    if thread == 0 and threads > 1:
        latest[0] = job  # only now, so that lingering helpers come back to find the GIL free
    for _ in range(steps):
        tasks, finished, done = row[2], counters + threads * _APART, 0
        for turn in range(threads):
            owner = (thread + turn) % threads
            first, taken = -(-tasks * owner // threads), counters + owner * _APART
            share = -(-tasks * (owner + 1) // threads) - first
            while _read(taken) < share:
                task = _fetch_add(taken, 1)
                if task < share:
                    call_slots(row[1], row + HEADER, first + task, scratch)
                    done += 1
        if done:
            _fetch_add(finished, done)
        spins = 0
        while _read(finished) < tasks:
            spins += 1
            _pause()
            if spins > _SPINS:
                call_slots(give_way, row, 0, scratch)  # it ignores these arguments
        row, counters = row + row[0], finished + _APART
    for _ in range(_LINGER if thread else 0):
        if _read(latest) > job:
            break
        call_slots(give_way, row, 0, scratch)


@cache
def _native() -> tuple[Any, int]:
    """`_work` as a function that releases the GIL, and the system's call to give up the core."""
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    return prototype(_work.address), ctypes.cast(give_way, ctypes.c_void_p).value or 0


_jobs, _latest = count(1), ctypes.c_int64()
_helpers: list[SimpleQueue[Any]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.clear)


def _help(jobs: SimpleQueue[Any]) -> None:
    while True:
        work, arguments, memory = jobs.get()
        work(*arguments)
        del memory


def run_steps(table: NDArray[np.int64], steps: int, scratches: list[int], memory: object) -> None:
    """Run a table on one thread for each scratch address. `memory` owns all that it points to."""
    work, give_way = _native()
    threads = len(scratches)
    counters = (ctypes.c_int64 * (steps * (threads + 1) * _APART))()
    arguments = table.ctypes.data, steps, ctypes.addressof(counters), threads, give_way
    slots = (ctypes.c_int64 * 7)(*arguments, ctypes.addressof(_latest), next(_jobs))
    while len(_helpers) < threads - 1:
        jobs: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=_help, args=(jobs,), name="irconv", daemon=True).start()
        _helpers.append(jobs)
    for thread in range(1, threads):
        kept_alive = counters, _latest, memory
        _helpers[thread - 1].put((work, (slots, thread, scratches[thread]), kept_alive))
    work(slots, 0, scratches[0])
