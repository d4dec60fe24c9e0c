import click

from ir_convert.cli.exporting import export
from ir_convert.cli.options import FILE, ModelSource, model_source


@click.command("convert")
@click.option("-o", "--output", required=True, type=FILE, help="Where to write.")
@click.option("--to", metavar="FORMAT", help="The format, where the suffix does not say.")
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Run the result in its own runtime and compare it with the engine.  [default: verify]",
)
@model_source
def command(source: ModelSource, output: str, to: str | None, verify: bool) -> None:
    """Write a model in another format, and check the result."""
    export(source.load(), source, output, to, verify=verify)
