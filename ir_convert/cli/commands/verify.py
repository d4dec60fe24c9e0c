from typing import TYPE_CHECKING

import click

from ir_convert.cli.deployment import deployed_model
from ir_convert.cli.options import FILE, ModelSource, model_source

if TYPE_CHECKING:
    from ir_convert.graph import Graph


@click.command("verify")
@click.option(
    "--against",
    required=True,
    metavar="EXPORT|caffe|darknet|opencv",
    help="An export's main file, or the framework to run FILES in. A .py file is executed.",
)
@click.option("--image", type=FILE, help="Compare on this image, not on seeded noise.")
@click.option("--input", "arrays", type=FILE, help="Or on this .npy, or .npz of inputs by name.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Seeds the noise.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="As a share of each tensor's largest value.  [default: 2e-4; 2e-2 for float16]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@model_source
@deployed_model
def command(
    source: ModelSource,
    model: Graph,
    against: str,
    image: str | None,
    arrays: str | None,
    seed: int,
    tolerance: float | None,
    as_json: bool,
) -> None:
    """Find the first layer at which another runtime parts from the engine.

    Give the options that the export was converted with. The exit status is 1 unless they agree.
    """
    import json

    from ir_convert.arrays import read_arrays
    from ir_convert.diagnostics.photos import inputs_from_image
    from ir_convert.diagnostics.verifying import verify

    if image and arrays:
        raise click.UsageError("give --image or --input, not both")
    inputs = read_arrays(arrays) if arrays else None
    if image:
        inputs = inputs_from_image(model, image)
    result = verify(model, against, inputs, files=source.files, seed=seed, tolerance=tolerance)
    click.echo(json.dumps(result.as_json()) if as_json else result)
    if not result.agrees:
        raise click.exceptions.Exit(1)
