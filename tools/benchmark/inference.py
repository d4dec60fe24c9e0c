"""Time one model in several runtimes, taking turns so that drift in the machine hits all alike."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import median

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
    """This process's, with every library on the same threads and no choice of BLAS kernel."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return kept | {"OMP_NUM_THREADS": str(threads)}


def _files(model: Model, runtime: str, libdarknet: Path | None) -> list[Path]:
    """What the runtime reads the model from, or nothing if it cannot."""
    match runtime:
        case "onnxruntime" | "openvino":
            return [model.onnx]
        case "pytorch":
            return [model.pytorch]
        case "darknet":
            # pjreddie's build would read AlexeyAB's cfgs as other networks, without a word.
            fits = model.is_darknet and model.graph.metadata["darknet"]["dialect"] == "pjreddie"
            return [*model.sized_files, libdarknet] if fits and libdarknet else []
    return model.sized_files


def time_model(
    model: Model,
    interpreters: Mapping[str, str],
    threads: int,
    seconds: float,
    libdarknet: Path | None,
) -> dict[str, float]:
    """The median milliseconds of a run, in each runtime that can run the model."""
    workers, times = {}, dict[str, list[float]]()
    with ExitStack() as stack:
        for runtime, python in interpreters.items():
            try:
                files = _files(model, runtime, libdarknet)
            except ModelError as fault:
                print(f"{model.name}: no export for {runtime}: {fault}", file=sys.stderr)
                continue
            if not files:
                continue
            log = model.folder / f"{runtime}.log"
            script = Path(__file__).with_name("worker.py")
            worker = subprocess.Popen(
                [python, script, runtime, str(threads), json.dumps(model.shape), *files],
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
    return {runtime: median(values) * 1000 for runtime, values in times.items()}


def _ask(worker: "subprocess.Popen[bytes]", seconds: float) -> list[float]:
    """The time of each run, or nothing if the worker has died."""
    assert worker.stdin and worker.stdout
    worker.stdin.write(f"{seconds}\n".encode())
    times: list[float] = json.loads(worker.stdout.readline() or "[]")
    return times
