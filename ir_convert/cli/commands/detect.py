from typing import TYPE_CHECKING, Any

import click

from ir_convert.cli.deployment import box_options, image_options, labels_beside
from ir_convert.cli.options import ModelSource, engine_options, model_source
from ir_convert.cli.predicting import each_image, engine_for, photo_options, report

if TYPE_CHECKING:
    from pathlib import Path


@click.command("detect")
@photo_options
@click.option(
    "--draw",
    type=click.Path(),
    metavar="FILE|FOLDER",
    help="Write the image with its boxes drawn; several go into a folder.",
)
@box_options
@image_options
@engine_options
@model_source
def command(
    source: ModelSource, images: tuple[str, ...], as_json: bool, draw: str | None, **settings: Any
) -> None:
    """Find objects in images."""
    from ir_convert.vision.images import find_images, write_image
    from ir_convert.vision.predictors import Detector

    files = find_images(images)
    pictures = _picture_paths(files, draw) if draw else {}
    model = source.load()
    settings["labels"] = settings["labels"] or labels_beside(model, source)
    detector = Detector(model, backend=engine_for(files), **settings)
    for file, boxes in each_image(files, detector.preprocessing.shape[0], detector):
        report(file, "boxes", boxes, as_json)
        if draw:
            from ir_convert.vision.drawing import draw_boxes

            write_image(draw_boxes(file, boxes), pictures[file])


def _picture_paths(files: list[Path], draw: str) -> dict[Path, Path]:
    """Where each image's picture goes. None replaces an image, or another picture."""
    from pathlib import Path

    from ir_convert.errors import require
    from ir_convert.names import UniqueNames
    from ir_convert.vision.images import SUFFIXES

    target = Path(draw)
    if target.suffix.lower() in SUFFIXES and not target.is_dir():
        require(
            len(files) == 1, f"{len(files)} pictures need a folder, and {target} is a file name"
        )
        paths = {files[0]: target}
    else:
        stems, paths = UniqueNames(), {}
        for file in files:
            suffix = file.suffix if file.suffix.lower() in (".jpg", ".jpeg") else ".png"
            paths[file] = target / (stems.claim(file.stem) + suffix)
    inputs = {(status.st_dev, status.st_ino) for status in map(Path.stat, files)}
    for path in filter(Path.exists, paths.values()):
        is_input = (path.stat().st_dev, path.stat().st_ino) in inputs
        require(not is_input, f"{path} is an input of this command: draw somewhere else")
    return paths
