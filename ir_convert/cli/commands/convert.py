from typing import TYPE_CHECKING, Any

import click

from ir_convert.cli.deployment import deployed_model
from ir_convert.cli.exporting import export
from ir_convert.cli.mmdnn_flags import Mmconvert
from ir_convert.cli.options import DIALECT, FILE, ModelSource, model_source

if TYPE_CHECKING:
    from ir_convert.graph import Graph


@click.command("convert", cls=Mmconvert)
@click.option("-o", "--output", required=True, type=FILE, help="Where to write.")
@click.option("--to", metavar="FORMAT", help="The format, where the suffix does not say.")
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Run the result in its own runtime and compare it with the engine.  [default: verify]",
)
@click.option("--opset", type=int, help="ONNX: the opset, 13 to 21.  [default: 13]")
@click.option(
    "--float16",
    is_flag=True,
    default=None,
    help="ONNX: store and run the layers in half precision.",
)
@click.option(
    "--fork-layers/--stock-layers",
    "forks",
    default=None,
    help="Caffe: allow layers that only its forks have.  [default: those that the source had]",
)
@click.option("--target-dialect", type=DIALECT, help="darknet: the fork to write for.")
@model_source
@deployed_model
def command(
    source: ModelSource, model: Graph, output: str, to: str | None, verify: bool, **options: Any
) -> None:
    """Write a model in another format, and check the result."""
    options["dialect"] = options.pop("target_dialect")
    given = {name: value for name, value in options.items() if value is not None}
    export(model, source, output, to, verify=verify, **given)
