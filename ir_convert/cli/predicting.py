"""What `detect` and `classify` share."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ir_convert.cli.options import stacked
from ir_convert.errors import ModelError
from ir_convert.text import shown

photo_options = stacked(
    click.option(
        "-i",
        "--image",
        "images",
        multiple=True,
        required=True,
        type=click.Path(),
        help="An image, or a folder of them. May be repeated.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each image."),
)


def engine_for(images: Sequence[Path]) -> str:
    """A few images are done before the tuned engine would have loaded."""
    return "plain" if len(images) < 16 else "numpy"


def each_image[T](
    images: Sequence[Path], channels: int, predict: Callable[[Any], T]
) -> Iterator[tuple[Path, T]]:
    """Each image with its result. One that cannot be read fails the command, at its end."""
    from ir_convert.vision.images import read_image

    unread = 0
    for path in images:
        try:
            pixels = read_image(path, channels)
        except ModelError as fault:
            if len(images) == 1:
                raise
            click.echo(f"Error: {fault}", err=True)
            unread += 1
        else:
            yield path, predict(pixels)
    if unread:
        raise ModelError(f"{unread} of {len(images)} images could not be read")


def report(image: Path, key: str, results: Sequence[Any], as_json: bool) -> None:
    """Print one image's boxes or guesses."""
    if as_json:
        rows = [
            {"class": row.class_id, "label": row.label}
            | {name: _number(getattr(row, name)) for name in row._fields[2:]}
            for row in results
        ]
        click.echo(json.dumps({"image": str(image), key: rows}))
        return
    click.echo(shown(click.format_filename(image)))
    if not results:
        click.echo(f"  no {key}")
        return
    labels = [shown(row.label) for row in results]
    width = max(map(len, ["label", *labels]))
    heading = "".join(f"{name:>8}" for name in results[0]._fields[2:])
    click.echo(f"  class  {'label':{width}}{heading}")
    for row, label in zip(results, labels, strict=True):
        numbers = "".join(f" {value:7.3f}" for value in row[2:])
        click.echo(f"  {row.class_id:5}  {label:{width}}{numbers}")


def _number(value: float) -> float | None:
    """As many digits as float32 holds. JSON has no infinity."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
