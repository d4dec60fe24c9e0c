"""The options that say how images reach a network, and how its boxes are read."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ir_convert.cli.options import FILE, ModelSource, noted_inputs, stacked

if TYPE_CHECKING:
    from ir_convert.graph import Graph

_SHARE = click.FloatRange(0, 1)


def _mean(context: click.Context, _: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        if not text.lower().endswith((".npy", ".binaryproto")):
            raise click.BadParameter(
                f"{text!r} is not like 104,117,123, nor a .binaryproto or .npy file"
            ) from None
        noted_inputs(context).append(text)
        return text


def _scale(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    above, slash, below = text.partition("/")
    try:
        return float(above) / (float(below) if slash else 1)
    except ValueError, ZeroDivisionError:
        raise click.BadParameter(f"{text!r} is not like 0.017 or 1/255") from None


image_options = stacked(
    click.option(
        "--names",
        "labels",
        type=FILE,
        help="Class names, one a line.  [default: a fitting .names file beside the model]",
    ),
    click.option(
        "--letterbox/--no-letterbox",
        default=None,
        help="Keep the image's aspect.  [default: as the model's framework]",
    ),
    click.option(
        "--mean",
        metavar="B,G,R|FILE",
        callback=_mean,
        help="Subtract this from pixels of 0 to 255, in the network's channel order.",
    ),
    click.option("--scale", metavar="S", callback=_scale, help="Then multiply, by 1/255 say."),
    click.option(
        "--bgr/--rgb", default=None, help="The network's channel order.  [default: BGR for Caffe]"
    ),
)

box_options = stacked(
    click.option(
        "--threshold",
        type=_SHARE,
        metavar="T",
        help="The score that a box must exceed.  [default: as the model's framework]",
    ),
    click.option(
        "--nms",
        type=_SHARE,
        metavar="T",
        help="The overlap past which the worse box is dropped; 0 keeps all.  [default: 0.45]",
    ),
)

_GRAPH_OPTIONS = stacked(
    click.option(
        "--boxes",
        type=click.Choice(["decoded", "nms", "opencv"]),
        help="End a detector in all its boxes, in those left after NMS, or in OpenCV 4's rows.",
    ),
    box_options,
    click.option("--preprocess", is_flag=True, help="Take raw RGB pixels of any size."),
    image_options,
    click.option(
        "--free-size/--fixed-size",
        default=None,
        help="Let the network run at any height and width.  [default: only with --boxes opencv]",
    ),
    click.option("--fold-batch-norm", is_flag=True, help="Merge batch norms into their layers."),
)
_DEPLOY_ARGUMENTS = (
    *("boxes", "threshold", "nms", "preprocess", "labels", "letterbox", "mean", "scale", "bgr"),
    *("free_size", "fold_batch_norm"),
)


def deployed_model(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `deploy`, under `model_source`. The command receives the `model`."""

    @functools.wraps(command)
    def gather(source: ModelSource, **options: Any) -> None:
        from ir_convert.deploying import deploy

        settings = {name: options.pop(name) for name in _DEPLOY_ARGUMENTS}
        model = source.load()
        settings["labels"] = settings["labels"] or labels_beside(model, source)
        command(source=source, model=deploy(model, **settings), **options)

    return _GRAPH_OPTIONS(gather)


def labels_beside(model: Graph, source: ModelSource) -> str | None:
    """A file of class names for a model that has none, announced if one is found."""
    from ir_convert.vision.labels import find_labels

    if "labels" in model.metadata or not (found := find_labels(model, source.files[0])):
        return None
    click.echo(f"class names from {found}", err=True)
    return str(found)
