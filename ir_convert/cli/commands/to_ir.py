import click

from ir_convert.cli.exporting import export
from ir_convert.cli.mmdnn_flags import Mmtoir
from ir_convert.cli.options import FILE, ModelSource, model_source


@click.command("to-ir", cls=Mmtoir)
@click.option("-o", "--output", required=True, type=FILE, metavar="STEM", help="Where to write.")
@model_source
def command(source: ModelSource, output: str) -> None:
    """Write a model as STEM.pb, STEM.json and STEM.npy."""
    export(source.load(), source, output, "ir")
