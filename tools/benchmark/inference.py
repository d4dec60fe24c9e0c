"""Time one model in several runtimes, taking turns so that drift in the machine hits all alike."""

import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ir_convert import ModelError

from .models import Model

TITLES = {
    "irconv": "irconv",
    "opencv": "OpenCV 4",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "pytorch": "PyTorch",
    "darknet": "darknet",
}
_ROUNDS = 5
_SETTLE = 0.1  # seconds in which the last runtime's threads stop spinning


def environment(threads: int) -> dict[str, str]:
    """This process's, with every library on the same threads and none held back."""
    handicaps = "OPENBLAS_", "PYTHONDONTWRITEBYTECODE"
    kept = {name: value for name, value in os.environ.items() if not name.startswith(handicaps)}
    return kept | {"OMP_NUM_THREADS": str(threads)}


class Timing(NamedTuple):
    milliseconds: float
    """The median of a run."""
    peak: float
    """The most memory that the process held, in megabytes."""


def runs_in_darknet(model: Model) -> bool:
    """pjreddie's build would read AlexeyAB's cfgs as other networks, without a word."""
    return model.is_darknet and model.graph.metadata["darknet"]["dialect"] == "pjreddie"


def _files(model: Model, runtime: str, libdarknet: Path | None) -> list[Path]:
    """What the runtime reads the model from, or nothing if it cannot."""
    match runtime:
        case "onnxruntime" | "openvino":
            return [model.onnx]
        case "pytorch":
            return [model.pytorch]
        case "darknet":
            return [*model.sized_files, libdarknet] if libdarknet and runs_in_darknet(model) else []
    return model.sized_files


def time_model(
    model: Model,
    interpreters: Mapping[str, str],
    threads: int,
    seconds: float,
    libdarknet: Path | None,
) -> dict[str, float]:
    """The median milliseconds of a run, in each runtime that can run the model."""
    script, commands = Path(__file__).with_name("worker.py"), {}
    for runtime, python in interpreters.items():
        try:
            if files := _files(model, runtime, libdarknet):
                shape = json.dumps(model.shape)
                commands[runtime] = [python, script, runtime, str(threads), shape, *files]
        except ModelError as fault:
            print(f"{model.name}: no export for {runtime}: {fault}", file=sys.stderr)
    timings = take_turns(model, commands, threads, seconds)
    return {runtime: timing.milliseconds for runtime, timing in timings.items()}


def take_turns(
    model: Model, commands: Mapping[str, Sequence[str | Path]], threads: int, seconds: float
) -> dict[str, Timing]:
    """Start a worker for each runtime, and time those that do not fail."""
    workers, times = {}, dict[str, list[float]]()
    with ExitStack() as stack:
        for runtime, command in commands.items():
            log = model.folder / f"{runtime}.log"
            worker = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                bufsize=0,
                env=environment(threads),
            )
            if _ask(stack.enter_context(worker), 0):
                workers[runtime] = worker
            else:
                reason = log.read_text(errors="replace").strip()[-200:]
                print(f"{model.name}: {runtime} failed: {reason}", file=sys.stderr)
        for _ in range(_ROUNDS):
            for runtime, worker in workers.items():
                time.sleep(_SETTLE)
                times.setdefault(runtime, []).extend(_ask(worker, seconds / _ROUNDS))
        return {
            runtime: Timing(median(times[runtime]) * 1000, _peak(worker.pid))
            for runtime, worker in workers.items()
        }


def _peak(process: int) -> float:
    """Only Linux tells."""
    status = Path(f"/proc/{process}/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else math.nan


def _ask(worker: subprocess.Popen[bytes], seconds: float) -> list[float]:
    """The time of each run, or nothing if the worker has died."""
    assert worker.stdin and worker.stdout
    worker.stdin.write(f"{seconds}\n".encode())
    times: list[float] = json.loads(worker.stdout.readline() or "[]")
    return times
