"""Print an evaluation, for `train` and `evaluate`."""

import json

import click

from ir_convert.text import table
from ir_convert.training.evaluate import Evaluation


def print_evaluation(evaluation: Evaluation, *, as_json: bool = False) -> None:
    classes, counted = evaluation.classes, evaluation.counted
    if as_json:
        rows = [
            {"class": number, "label": row.name, counted: row.count, **row.scores}
            for number, row in enumerate(classes)
        ]
        summary = {"images": evaluation.images, **evaluation.scores, **evaluation.settings}
        click.echo(json.dumps({**summary, "classes": rows}))
        return
    heading = ["class", "label", counted, *map(_title, classes[0].scores)]
    cells = (
        [str(number), row.name, str(row.count), *map(_figure, row.scores.values())]
        for number, row in enumerate(classes)
    )
    click.echo(table(heading, cells, right={0, *range(2, len(heading))}))
    at = f"@{evaluation.settings['iou']:g}" if "iou" in evaluation.settings else ""
    overall = ", ".join(f"{_title(key)}{at} {_figure(x)}" for key, x in evaluation.scores.items())
    click.echo(f"{overall} on {evaluation.images:,} images")


def _title(key: str) -> str:
    return key.replace("top", "top-")


def _figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.4f}"
