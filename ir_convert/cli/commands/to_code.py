import click

from ir_convert.cli.exporting import export
from ir_convert.cli.options import FILE, ModelSource, model_source


@click.command("to-code")
@click.option("--to", required=True, metavar="pytorch|numpy|keras", help="The framework.")
@click.option("-o", "--output", required=True, type=FILE, metavar="FILE.py", help="Where to write.")
@model_source
def command(source: ModelSource, to: str, output: str) -> None:
    """Write a model as standalone Python source, with its weights."""
    export(source.load(), source, output, to)
