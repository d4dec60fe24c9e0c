"""Time one model's training step in irconv, PyTorch and darknet, and note their peak memory."""

import csv
import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import ir_convert
from ir_convert.draft import Tensor
from ir_convert.graph import Graph, Node
from ir_convert.passes.cut import cut
from ir_convert.passes.replay import Replay
from ir_convert.training.losses import find_heads

from .inference import Timing, environment, runs_in_darknet, take_turns
from .models import Model
from .processes import IRCONV, Row
from .report import figure, table

TITLES = {
    "irconv": "irconv",
    "pytorch": "PyTorch",
    "channels_last": "PyTorch, channels last",
    "darknet": "darknet",
}
LOADING_HEADER = ["Milliseconds", "Bare step", "`irconv train`", "Share of the bare rate"]
_LOADING_ROUNDS = 5
_BOXES = 5  # in each image of a detector's truth


def time_step(
    model: Model, device: str, threads: int, seconds: float, libdarknet: Path | None
) -> dict[str, Timing]:
    ir_convert.save(_before_losses(model.graph), module := model.folder / "net.py", to="pytorch")
    files = {"irconv": model.sized_files, "pytorch": [module], "channels_last": [module]}
    if libdarknet and runs_in_darknet(model):
        files["darknet"] = [libdarknet, *model.sized_files]
    return _time_workers(model, files, device, threads, seconds)


def _time_workers(
    model: Model, files: Mapping[str, list[Path]], device: str, threads: int, seconds: float
) -> dict[str, Timing]:
    np.save(truth := model.folder / "truth.npy", _truth(model))
    script = Path(__file__).with_name("training_worker.py")
    common = [str(threads), json.dumps(model.shape), device, truth]
    commands = {
        runtime: [sys.executable, script, runtime, *common, *own] for runtime, own in files.items()
    }
    return take_turns(model, commands, threads, seconds)


def loading_row(model: Model, data: Path, batches: int, threads: int) -> Row:
    """`irconv train` on image files, in turns with the bare step on images in memory."""
    command = [IRCONV, "train", data, *model.sized_files, "-o", model.folder / "run", "--overwrite"]
    command += ["--max-batches", str(batches), "--threads", str(threads)]
    rounds = []
    for _ in range(_LOADING_ROUNDS):
        subprocess.run(command, check=True, capture_output=True, env=environment(threads))
        with next(model.folder.glob("run/*_log.csv")).open() as log:
            clock = [float(row["seconds"]) for row in csv.DictReader(log)][batches // 4 :]
        seconds = clock[-1] - clock[0]
        bare = _time_workers(model, {"irconv": model.sized_files}, "cpu", threads, seconds)
        rounds.append((bare["irconv"].milliseconds, seconds * 1000 / (len(clock) - 1)))
    share = median(bare / whole for bare, whole in rounds)
    times = (figure(median(column)) for column in zip(*rounds, strict=True))
    return [model.label, *times, f"{share:.0%}"]


def _truth(model: Model) -> np.ndarray:
    """Boxes of class 0 for a detector, or else one-hot rows."""
    rng, images = np.random.default_rng(0), model.shape[0]
    if any(node.op in ("Region", "Yolo") for node in model.graph.nodes):
        return np.pad(rng.uniform(0.1, 0.7, (images, _BOXES, 4)), [(0, 0), (0, 0), (0, 1)])
    classes = model.graph.shapes[find_heads(model.graph, None)[0].tensor][1]
    return np.eye(classes)[rng.integers(classes, size=images)]


def _before_losses(graph: Graph) -> Graph:
    """The layers alone, with the batch norm that PyTorch has a kernel for."""
    replay = Replay(cut(graph, (head.tensor for head in find_heads(graph, None))))

    def usual(node: Node) -> Tensor | None:
        if node.op != "BatchNorm":
            return None
        attrs = {**node.attrs, "epsilon_outside": False}
        return replay.draft.apply(node.op, replay.inputs(node), attrs)

    return replay.run(usual).finish()


def training_table(results: Mapping[str, Mapping[str, Timing]]) -> str:
    runtimes = [runtime for runtime in TITLES if any(runtime in own for own in results.values())]
    rows, ratios = [], []
    for name, own in results.items():
        ours, best = own["irconv"], min(own["pytorch"], own["channels_last"])
        ratios.append(best.milliseconds / ours.milliseconds)
        times = (
            figure(own[runtime].milliseconds) if runtime in own else "" for runtime in runtimes
        )
        rows.append([name, *times, f"{ratios[-1]:.2f}", f"{ours.peak:.0f}", f"{best.peak:.0f}"])
    rows.append(["Geometric mean", *[""] * len(runtimes), f"{geometric_mean(ratios):.2f}", "", ""])
    titles = *map(TITLES.__getitem__, runtimes), "Faster PyTorch / irconv"
    return table(["Milliseconds", *titles, "irconv MB", "PyTorch MB"], rows)
