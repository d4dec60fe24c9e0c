"""Print an evaluation, for `train` and `evaluate`."""

import json
from typing import TYPE_CHECKING

import click

from ir_convert.cli.predicting import _shown as shown

if TYPE_CHECKING:
    from ir_convert.training.evaluate import Evaluation


def print_evaluation(evaluation: "Evaluation", *, as_json: bool = False) -> None:
    classes, counted = evaluation.classes, evaluation.counted
    if as_json:
        rows = [
            {"class": number, "label": row.name, counted: row.count, **row.scores}
            for number, row in enumerate(classes)
        ]
        summary = {"images": evaluation.images, **evaluation.scores, **evaluation.settings}
        click.echo(json.dumps({**summary, "classes": rows}))
        return
    width = max(len("label"), *(len(shown(row.name)) for row in classes))
    headings = "".join(f"{_title(key):>9}" for key in [counted, *classes[0].scores])
    click.echo(f"class  {'label':{width}}{headings}")
    for number, row in enumerate(classes):
        scores = "".join(f"{'-' if x is None else f'{x:.4f}':>9}" for x in row.scores.values())
        click.echo(f"{number:5}  {shown(row.name):{width}}{row.count:9}{scores}")
    at = f"@{evaluation.settings['iou']:g}" if "iou" in evaluation.settings else ""
    overall = ", ".join(f"{_title(key)}{at} {x:.4f}" for key, x in evaluation.scores.items())
    click.echo(f"{overall} on {evaluation.images:,} images")


def _title(key: str) -> str:
    return key.replace("top", "top-")
