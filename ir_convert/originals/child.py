"""Keep a framework in a child process, which serves any number of nets."""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.backend import RuntimeMissing
from ir_convert.errors import ModelError
from ir_convert.files import StrPath
from ir_convert.graph import Array
from ir_convert.text import shown

_LOG_LINES = 3


class OriginalFailed(ModelError):
    """The original framework refused a model, or crashed on it."""


class Child:
    """A running `worker.py`."""

    def __init__(self, python: str, framework: str, *arguments: str) -> None:
        self._framework = framework
        self._command = [python, str(Path(__file__).with_name("worker.py")), framework, *arguments]
        self._lock = threading.Lock()
        self.version = self._start()
        atexit.register(self._stop)

    def run(
        self, inputs: Mapping[str, ArrayLike], directory: StrPath = ".", **arguments: Any
    ) -> dict[str, Array]:
        """What the framework's `run` in the worker gives, when called in `directory`."""
        with self._lock, tempfile.TemporaryDirectory(prefix="irconv-") as folder:
            if self._process.poll() is not None:
                self._stop()
                self._start()
            arrays = [np.asarray(array, np.float32, order="C") for array in inputs.values()]
            np.savez(Path(folder, "inputs.npz"), *arrays)
            self._log.truncate(self._log.seek(0))
            request = {"folder": folder, "directory": absolute(directory), "inputs": list(inputs)}
            status = self._ask(request | {"arguments": arguments}).get("status")
            names = Path(folder, "names.json")
            if not names.exists():  # the status cannot tell: darknet exits with 0 on a bad file
                how = _ending(self._process.wait() if status is None else status)
                raise OriginalFailed(f"{self._framework} {how}: {self._last_words()}")
            with np.load(Path(folder, "results.npz")) as file:
                return dict(zip(json.loads(names.read_text()), file.values(), strict=True))

    def _start(self) -> str:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`_stop` closes it)
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "GLOG_minloglevel": "2"},
            )
        except OSError as fault:
            self._log.close()
            raise RuntimeMissing(f"{self._command[0]}: {fault.strerror}") from None
        greeting = self._ask(None)
        if "version" not in greeting:
            reason = greeting.get("missing") or self._last_words()
            self._stop()
            raise RuntimeMissing(reason)
        return str(greeting["version"])

    def _ask(self, request: object) -> dict[str, Any]:
        """The next reply, which is empty if the worker has died."""
        assert self._process.stdin and self._process.stdout
        try:
            if request:
                self._process.stdin.write(json.dumps(request).encode() + b"\n")
                self._process.stdin.flush()
            return dict(json.loads(self._process.stdout.readline()))
        except BaseException as fault:
            self._process.kill()  # a late reply must not be taken for the next request's
            self._process.wait()
            if isinstance(fault, OSError | ValueError | TypeError):
                return {}
            raise

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = [line.strip() for line in self._log.read().decode(errors="replace").splitlines()]
        said = [line for line in lines if line and not line.startswith(("@ ", "***"))]
        return shown(" | ".join(said[-_LOG_LINES:])[-600:]) or "it printed nothing"

    def _stop(self) -> None:
        with suppress(OSError), self._log, self._process:
            self._process.kill()


def child(python: str | None, framework: str, *arguments: str, advice: str) -> Child:
    """The one worker for this framework in `python`, or else in this interpreter."""
    try:
        return _child(os.getpid(), python or sys.executable, framework, *arguments)
    except RuntimeMissing as missing:
        raise RuntimeMissing(f"cannot start {framework} ({missing}): {advice}") from None


@cache
def _child(_owner: int, python: str, framework: str, *arguments: str) -> Child:
    return Child(python, framework, *arguments)


def absolute(path: StrPath | None) -> str:
    """A path as the worker needs it. None becomes the empty string."""
    return str(Path(path).absolute()) if path else ""


def _ending(status: int) -> str:
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed"
