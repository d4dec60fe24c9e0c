"""Read MMdnn's weights: a pickled {node: {key: array}} inside an .npy.

Python's unpickler is never called. The stream is decoded by `pickletools`, and interpreted here by
a machine that knows containers, numbers and NumPy's recipe for an array. It imports nothing, calls
nothing that the file names, and builds no more bytes of arrays than the file holds.
"""

import io
import pickletools
import re
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ir_convert.errors import ModelError, located, require
from ir_convert.files import mapped
from ir_convert.limits import MAX_NODES, MAX_RANK

Weights = dict[str, dict[str, NDArray[Any]]]


class _Global(Enum):
    RECONSTRUCT = auto()
    NDARRAY = auto()
    DTYPE = auto()
    ENCODE = auto()


_GLOBALS = {
    "numpy.core.multiarray _reconstruct": _Global.RECONSTRUCT,
    "numpy._core.multiarray _reconstruct": _Global.RECONSTRUCT,
    "numpy ndarray": _Global.NDARRAY,
    "numpy dtype": _Global.DTYPE,
    "_codecs encode": _Global.ENCODE,
}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT[12]?|LONG[14]?|FLOAT|STRING|BYTES8?|UNICODE8?)")
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MAX_STEPS = 20 * MAX_NODES


@dataclass
class _Object:
    """An array or a dtype. The pickle makes it empty, and fills it in a later step."""

    kind: _Global
    value: Any = None


def read_weights(path: Path) -> Weights:
    stream = io.BytesIO(mapped(path))
    with located(path):
        try:
            old = npy.read_magic(stream) == (1, 0)
            header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        except Exception as fault:  # NumPy lets the errors of Python's tokenizer through
            raise ModelError(f"it is not an .npy file: {fault}") from None
        require(header[0] == () and header[2] == "O", "it holds a plain array, not MMdnn's weights")
        try:
            root = _Machine(len(stream.getvalue())).run(stream)
            return {
                node: {key: _numbers(value) for key, value in arrays.items()}
                for node, arrays in _unshared(root.value).items()
            }
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as fault:
            raise ModelError(
                f"its pickle is damaged, or is not MMdnn's weights: {str(fault)[:200]}"
            ) from None


def _unshared(nodes: dict[str, Any]) -> dict[str, Any]:
    """One huge dict that every node refers to would take quadratic time to go through."""
    require(sum(map(len, nodes.values())) <= _MAX_STEPS, "its pickle holds too many arrays")
    return nodes


def _numbers(value: object) -> NDArray[Any]:
    if isinstance(value, _Object) and isinstance(value.value, np.ndarray):
        return value.value
    if isinstance(value, int | float):
        return np.array(float(value))
    raise ModelError("its pickle holds something other than arrays of numbers")


class _Machine:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self, stream: io.BytesIO) -> Any:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            require(count < _MAX_STEPS, "its pickle holds too many objects")
            self._step(opcode.name, argument)
        return self.stack.pop()

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST":
                stack.append([])
            case "TUPLE":
                stack.append(tuple(self._pop(None)))
            case "APPEND" | "APPENDS":
                items = self._pop(1 if opcode == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2 if opcode == "SETITEM" else None)
                stack[-1].update(zip(map(_text, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "INST":
                stack.append(_find(argument))
            case "STACK_GLOBAL":
                stack.append(_find(" ".join(self._pop(2))))
            case "REDUCE":
                stack.append(_call(*self._pop(2)))
            case "BUILD":
                state = stack.pop()
                self._fill(stack[-1], state)
            case _ if opcode in _TUPLES:
                stack.append(tuple(self._pop(_TUPLES[opcode])))
            case _ if opcode in _SINGLETONS or _LITERAL.fullmatch(opcode):
                stack.append(_SINGLETONS.get(opcode, argument))
            case _:
                raise ModelError(f"its pickle uses {opcode}, which arrays do not need")

    def _pop(self, count: int | None) -> list[Any]:
        """The top `count` items, or all those above the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        items, self.stack[start:] = self.stack[start:], []
        return items

    def _fill(self, target: _Object, state: tuple[Any, ...]) -> None:
        if target.kind is _Global.DTYPE:
            target.value = target.value.newbyteorder(_text(state[1]))
            return
        _, shape, dtype, fortran, data = state
        if dtype.value.kind == "O":
            fault = "its pickle holds an array of objects"
            require(target is self.stack[0] and shape == () and len(data) == 1, fault)
            target.value = data[0]
            return
        self.budget -= len(data)
        whole = len(shape) <= MAX_RANK and all(type(n) is int and 0 <= n < 2**63 for n in shape)
        require(
            whole and self.budget >= 0 and prod(shape) * dtype.value.itemsize == len(data),
            "an array in its pickle does not have the size that it declares",
        )
        raw = data.encode("latin1") if isinstance(data, str) else data
        target.value = np.frombuffer(raw, dtype.value).reshape(shape, order="F" if fortran else "C")


def _text(value: object) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError("a name is not text")
    return value.decode("latin1") if isinstance(value, bytes) else value


def _find(name: str) -> _Global:
    if name not in _GLOBALS:
        found = name.replace(" ", ".")[:200]
        raise ModelError(
            f"its pickle names {found!r}, and only arrays are admitted. Nothing was run"
        )
    return _GLOBALS[name]


def _call(function: object, arguments: tuple[Any, ...]) -> object:
    if function is _Global.RECONSTRUCT and arguments[0] is _Global.NDARRAY:
        return _Object(_Global.NDARRAY)
    if function is _Global.ENCODE and arguments[1] == "latin1":
        return _text(arguments[0])  # stays text, as in Python 2's files, until an array needs it
    require(function is _Global.DTYPE, "its pickle makes a call that arrays do not need")
    code = _text(arguments[0])
    require(
        re.fullmatch(r"[iu][1248]|f[248]|b1|O[48]?", code),
        f"its pickle holds an array of {code[:20]!r}, not of real numbers",
    )
    return _Object(_Global.DTYPE, np.dtype("O" if code[0] == "O" else code))
