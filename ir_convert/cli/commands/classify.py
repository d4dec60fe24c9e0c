from typing import Any

import click

from ir_convert.cli.deployment import image_options, labels_beside
from ir_convert.cli.options import ModelSource, engine_options, model_source
from ir_convert.cli.predicting import each_image, engine_for, photo_options, report


@click.command("classify")
@photo_options
@click.option(
    "--top", type=click.IntRange(min=1), default=5, show_default=True, help="Classes to list."
)
@image_options
@engine_options
@model_source
def command(
    source: ModelSource, images: tuple[str, ...], as_json: bool, top: int, **settings: Any
) -> None:
    """Name what images show."""
    from ir_convert.vision.images import find_images
    from ir_convert.vision.predictors import Classifier

    files, model = find_images(images), source.load()
    settings["labels"] = settings["labels"] or labels_beside(model, source)
    classifier = Classifier(model, backend=engine_for(files), **settings)
    channels = classifier.preprocessing.shape[0]
    for file, guesses in each_image(files, channels, lambda pixels: classifier(pixels, top)):
        report(file, "classes", guesses, as_json)
