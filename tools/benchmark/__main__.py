"""The benchmark's command line."""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import click

from . import processes
from .inference import TITLES, time_model
from .models import SYNTAX, Model, find_model
from .report import draw_chart, inference_table, table
from .training import LOADING_HEADER, loading_row, time_step, training_table

EXISTING = click.Path(exists=True, resolve_path=True, path_type=Path)
threads_option: Callable[[Any], Any] = click.option("--threads", default=2, show_default=True)


@click.group()
def main() -> None:
    """Time irconv beside other runtimes, and print tables in Markdown."""


@main.command(epilog=SYNTAX)
@click.argument("models", nargs=-1, required=True)
@click.option(
    "--peers",
    "peer_python",
    default=sys.executable,
    help="A Python that has OpenCV 4 and OpenVINO.",
)
@click.option(
    "--only", multiple=True, type=click.Choice(list(TITLES)), help="Peers to time, if not all."
)
@click.option("--libdarknet", type=EXISTING, help="pjreddie's darknet, as a shared library.")
@click.option("--seconds", default=2.0, show_default=True, help="For each model and runtime.")
@click.option("--chart", type=Path, help="An SVG file to draw the results in.")
@threads_option
def inference(
    models: list[str],
    peer_python: str,
    only: list[str],
    libdarknet: Path | None,
    seconds: float,
    chart: Path | None,
    threads: int,
) -> None:
    """The median time of one run of each model."""
    interpreters = {
        runtime: peer_python if runtime in ("opencv", "openvino") else sys.executable
        for runtime in ("irconv", *(only or TITLES))
    }
    results = {}
    for text in models:
        with TemporaryDirectory() as folder:
            model = find_model(text, Path(folder))
            label = text if model.label in results else model.label
            results[label] = time_model(model, interpreters, threads, seconds, libdarknet)
        if "irconv" not in results[label]:
            raise click.ClickException(f"irconv could not run {text}")
    click.echo(inference_table(results))
    if chart:
        draw_chart(results, chart)


@main.command(epilog=SYNTAX)
@click.argument("models", nargs=-1, required=True)
@click.option("--libdarknet", type=EXISTING, help="pjreddie's darknet, as a shared library.")
@click.option("--seconds", default=2.0, show_default=True, help="For each model and runtime.")
@click.option("--device", default="cpu", show_default=True, help="Or cuda, through PyTorch.")
@threads_option
def training(
    models: list[str], libdarknet: Path | None, seconds: float, device: str, threads: int
) -> None:
    """The median time of one training step of each model, and the peak memory."""
    results = {}
    for text in models:
        with TemporaryDirectory() as folder:
            model = find_model(text, Path(folder))
            label = text if model.label in results else model.label
            results[label] = time_step(model, device, threads, seconds, libdarknet)
        if missing := {"irconv", "pytorch", "channels_last"} - results[label].keys():
            raise click.ClickException(f"{' and '.join(sorted(missing))} could not train {text}")
    click.echo(training_table(results))


@main.command(epilog=SYNTAX)
@click.argument("data", type=EXISTING)
@click.argument("model")
@click.option("--batches", default=400, show_default=True, help="The first quarter is not timed.")
@threads_option
def loading(data: Path, model: str, batches: int, threads: int) -> None:
    """How much of the bare step's rate `irconv train` keeps. The cfg must not set random=."""
    with TemporaryDirectory() as folder:
        row = loading_row(find_model(model, Path(folder)), data, batches, threads)
    click.echo(table(LOADING_HEADER, [row]))


@main.command(epilog=SYNTAX)
@click.option("--convert", metavar="MODEL", help="A large model to convert.")
@click.option("--compile", "compiled", metavar="MODEL", help="A model to compile kernels for.")
@click.option("--detect", type=(str, EXISTING), metavar="MODEL IMAGE", help="A darknet detector.")
@click.option(
    "--darknet", "darknets", multiple=True, default=["darknet"], help="Each build to time."
)
@click.option("--darknet-data", type=Path, default="/usr/share/darknet", show_default=True)
@threads_option
def commands(
    convert: str | None,
    compiled: str | None,
    detect: tuple[str, Path] | None,
    darknets: list[str],
    darknet_data: Path,
    threads: int,
) -> None:
    """Whole processes, on Linux."""
    with TemporaryDirectory() as folder:

        def model(text: str) -> Model:
            return find_model(text, Path(mkdtemp(dir=folder)))

        rows = [processes.help_row(Path(folder), threads)]
        if convert:
            rows += processes.conversion_rows(model(convert), threads)
        if detect:
            detector, image = model(detect[0]), detect[1]
            rows += processes.detection_rows(detector, image, darknets, darknet_data, threads)
        if compiled:
            rows.append(processes.compilation_row(model(compiled), threads))
    click.echo(table(processes.HEADER, rows))


if __name__ == "__main__":
    main()
