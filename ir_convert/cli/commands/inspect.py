import click

from ir_convert.cli.options import ModelSource, model_source


@click.command("inspect")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@model_source
def command(source: ModelSource, as_json: bool) -> None:
    """List a model's layers, shapes, parameters and FLOPs."""
    import json

    from ir_convert.diagnostics import inspect

    facts = inspect(source.load(to_use=False))
    click.echo(json.dumps(facts.as_json()) if as_json else facts)
