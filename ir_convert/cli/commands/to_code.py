from typing import TYPE_CHECKING

import click

from ir_convert.cli.deployment import deployed_model
from ir_convert.cli.exporting import export
from ir_convert.cli.mmdnn_flags import Mmtocode
from ir_convert.cli.options import FILE, ModelSource, model_source

if TYPE_CHECKING:
    from ir_convert.graph import Graph


@click.command("to-code", cls=Mmtocode)
@click.option("--to", required=True, metavar="pytorch|numpy|keras", help="The framework.")
@click.option("-o", "--output", required=True, type=FILE, metavar="FILE.py", help="Where to write.")
@model_source
@deployed_model
def command(source: ModelSource, model: Graph, to: str, output: str) -> None:
    """Write a model as standalone Python source, with its weights."""
    export(model, source, output, to)
