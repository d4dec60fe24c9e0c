"""Watch generated source run, in any framework, and keep the tensors that go by."""

import sys
from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress
from math import prod
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ir_convert.graph import Array


def recorded[T](
    run: Callable[[], T], file: str, sizes: Container[int]
) -> tuple[T, dict[str, Array]]:
    """The result of `run`, and a copy of each tensor of these sizes that it was seen to make.

    A tensor is seen when a layer or a function in `file` returns it, or its `forward` names it.
    """
    recorder, outer = _Recorder(file, sizes), sys.gettrace()
    sys.settrace(recorder.enter)
    try:
        return run(), recorder.tensors
    finally:
        sys.settrace(outer)


class _Recorder:
    def __init__(self, file: str, sizes: Container[int]) -> None:
        self.file, self.sizes = file, sizes
        self.tensors: dict[str, Array] = {}
        self._seen = WeakValueDictionary[tuple[int, int], Any]()
        self._place, self._counts = "value", Counter[str]()

    def enter(self, frame: FrameType, _event: str, _value: Any) -> Any:
        code = frame.f_code
        if code.co_filename != self.file and code.co_name not in ("__call__", "forward"):
            return None
        frame.f_trace_lines = self._is_forward(frame)
        return self._step

    def _step(self, frame: FrameType, event: str, value: Any) -> Any:
        if self._is_forward(frame):
            for variable in frame.f_locals.values():
                self._keep(variable)
        if event == "return":
            self._keep(value)
        elif event == "line":
            self._place = f"line {frame.f_lineno}, value"
        return self._step

    def _is_forward(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename == self.file and frame.f_code.co_name == "forward"

    def _keep(self, value: Any) -> None:
        if not hasattr(type(value), "__array__"):
            return
        with suppress(Exception):  # placeholders and tracers refuse to be read, each in its own way
            # PyTorch counts a tensor's changes in place.
            identity = id(value), getattr(value, "_version", 0)
            if prod(value.shape) not in self.sizes or identity in self._seen:
                return
            self._seen[identity] = value
            readable = value.detach().cpu().numpy() if hasattr(value, "detach") else value
            array = np.asarray(readable).astype(np.float32, order="C")
            self._counts[self._place] += 1
            self.tensors[f"{self._place} {self._counts[self._place]}"] = array
