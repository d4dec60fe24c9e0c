from typing import Any

import click

from ir_convert.cli.deployment import box_options, image_options, labels_beside
from ir_convert.cli.options import ModelSource, engine_options, model_source


@click.command("evaluate")
@click.argument("data", type=click.Path())
@click.option(
    "--split",
    type=click.Choice(["valid", "train"]),
    default="valid",
    show_default=True,
    help="The part of the dataset.",
)
@click.option(
    "--top", type=click.IntRange(min=1), default=5, show_default=True, help="The k of top-k."
)
@click.option(
    "--iou",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.5,
    show_default=True,
    help="The overlap from which a box counts as right.",
)
@click.option(
    "--points",
    type=click.Choice([101, 11, 0]),
    default=101,
    show_default=True,
    help="Recalls in average precision: COCO's 101, VOC 2007's 11, or 0 for the whole curve.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
@box_options
@image_options
@engine_options
@model_source
def command(
    source: ModelSource,
    data: str,
    split: str,
    top: int,
    iou: float,
    points: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score a model on DATA, a .data file or a folder.

    A classifier gets top-1 and top-5 accuracy. A detector gets mAP, from the boxes that score
    above 0.005 unless --threshold says otherwise.
    """
    import math
    from pathlib import Path

    from ir_convert.cli.scores import print_evaluation
    from ir_convert.errors import require
    from ir_convert.training.data.dataset import open_dataset
    from ir_convert.training.data.layout import Layout
    from ir_convert.training.evaluate import evaluate_classifier, evaluate_detector
    from ir_convert.vision.heads import is_detector
    from ir_convert.vision.labels import with_labels
    from ir_convert.vision.predictors import require_classifier

    layout, model = Layout.read(Path(data)), source.load()
    require(
        layout.has(split) or not layout.has("train"),
        f"{data} has no validation images: to score the training images, give --split train",
    )
    require(not math.isnan(iou), "--iou must be a number")
    if not is_detector(model):
        require_classifier(model)
    names = settings.pop("labels")
    if not names and not layout.names_file("names", "labels"):
        names = labels_beside(model, source)
    if names:
        model = with_labels(model, names)
    dataset = open_dataset(layout, split, model)
    if is_detector(model):
        evaluation = evaluate_detector(model, dataset, iou, points, **settings)
    else:
        del settings["threshold"], settings["nms"]
        evaluation = evaluate_classifier(model, dataset, top, **settings)
    print_evaluation(evaluation, as_json=as_json)
