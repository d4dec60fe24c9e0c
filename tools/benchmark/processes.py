"""Time whole commands, from start to exit, beside the least that each job could take."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from .inference import environment
from .models import Model
from .report import figure

Command = Sequence[str | Path]
Row = list[str]

HEADER = ["Command", "Seconds", "Beside", "Seconds", "Ratio", "Peak MB"]
_REPEATS = 5
_NO_KERNELS = ("env", "NUMBA_CACHE_DIR=out")
IRCONV = str(Path(sys.executable).with_name("irconv"))
# A process inherits its parent's peak memory, so a small one stands between.
_LAUNCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_COMPILE = """
import sys, numpy, ir_convert
model = ir_convert.load(*sys.argv[1:])
[(_, *shape)] = model.inputs.values()
images = numpy.random.default_rng(0).random((2, *shape))
ir_convert.Session(model, backend="tuned").run(images[:1])
trainer = ir_convert.Trainer(model, loss=lambda y, _: (0, y), batch=2, subdivisions=1)
trainer.step(images, None)
"""


def _measure(command: Command, folder: Path, threads: int) -> tuple[float, float]:
    """Seconds and peak megabytes, with the folder `out` empty at the start."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    os.sync()
    launcher = [sys.executable, "-S", "-c", _LAUNCH, *command]
    output = subprocess.check_output(launcher, cwd=folder, env=environment(threads))
    seconds, kibibytes = map(float, output.split())
    return seconds, kibibytes * 1024 / 1e6


def _compare(
    title: str, command: Command, beside: str, other: Command, folder: Path, threads: int
) -> Row:
    pairs = [[_measure(c, folder, threads) for c in (command, other)] for _ in range(_REPEATS)]
    ours, theirs = (median(pair[side][0] for pair in pairs) for side in (0, 1))
    peak = max(pair[0][1] for pair in pairs)
    return [title, figure(ours), beside, figure(theirs), f"{ours / theirs:.2f}", figure(peak)]


def help_row(folder: Path, threads: int) -> Row:
    floor = [sys.executable, "-c", "import click"]
    return _compare("`irconv --help`", [IRCONV, "--help"], "`import click`", floor, folder, threads)


def conversion_rows(model: Model, threads: int) -> Iterator[Row]:
    weights = model.files[-1]
    copy: Command = ["sh", "-c", 'cp "$0" out/copy && sync', weights]
    beside = f"`cp` and `sync` of {weights.stat().st_size / 1e6:.0f} MB"
    commands: dict[str, Command] = {
        "IR": [IRCONV, "to-ir", *model.files, "-o", "out/model"],
        "ONNX": [IRCONV, "convert", *model.files, "-o", "out/model.onnx", "--no-verify"],
    }
    for target, command in commands.items():
        yield _compare(f"{model.name} to {target}", command, beside, copy, model.folder, threads)


def detection_rows(
    model: Model, image: Path, darknets: Sequence[str], darknet_data: Path, threads: int
) -> Iterator[Row]:
    """darknet's program looks for its class names and its font in the folder it starts in."""
    for name in ("cfg", "data"):
        (model.folder / name).symlink_to(darknet_data / name)
    # With an empty cache of kernels, every run is like the first after installing.
    ours: Command = [*_NO_KERNELS, IRCONV, "detect", *model.sized_files, "--image", image]
    title = f"`irconv detect`, {model.name}"
    for darknet in darknets:
        theirs: Command = [darknet, "detect", *model.sized_files, image, "-out", "out/drawn"]
        yield _compare(title, ours, f"`{darknet} detect`", theirs, model.folder, threads)


def compilation_row(model: Model, threads: int) -> Row:
    """The first tuned run and training step after installing, beside later ones."""
    warm: Command = [sys.executable, "-c", _COMPILE, *model.files]
    title = f"compile, run and train {model.name}"
    return _compare(
        title, [*_NO_KERNELS, *warm], "the same, already compiled", warm, model.folder, threads
    )
