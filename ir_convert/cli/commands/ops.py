import click

from ir_convert.cli.options import ModelSource, model_source


@click.command("ops")
@click.option("--to", "backends", multiple=True, metavar="FORMAT", help="Only this format.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@model_source
def command(source: ModelSource, backends: tuple[str, ...], as_json: bool) -> None:
    """Show which ops each format has, or what would stop a model.

    With FILES and --to, the exit status is 1 if that format refuses the model.
    """
    import json

    from ir_convert.diagnostics.support import LEGEND, obstacles, op_support
    from ir_convert.text import shown, table

    model = source.load(to_use=False) if source.files else None
    support = op_support(backends, [node.op for node in model.nodes] if model else None)
    refusals = obstacles(model, backends) if model else {}
    if as_json:
        click.echo(json.dumps({"ops": support} | ({"obstacles": refusals} if model else {})))
    else:
        heading = ["op", *next(iter(support.values()), ())]
        click.echo(table(heading, ([op, *row.values()] for op, row in support.items())) + "\n")
        for word, meaning in LEGEND.items():
            if any(word in row.values() for row in support.values()):
                click.echo(f"{word}: {meaning}")
        if refusals:
            click.echo()
        for name, refusal in refusals.items():
            lines = (refusal or "nothing stops this model").split("\n")
            click.echo(f"{name}: " + "\n  ".join(map(shown, lines)))
    if backends and any(refusals.values()):
        raise click.exceptions.Exit(1)
