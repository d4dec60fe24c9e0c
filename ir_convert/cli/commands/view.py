import click

from ir_convert.cli.options import FILE, ModelSource, model_source


@click.command("view")
@click.option("-o", "--output", type=FILE, help="The page.  [default: the model's STEM.html]")
@click.option("--open", "launch", is_flag=True, help="Also open it in the browser.")
@model_source
def command(source: ModelSource, output: str | None, launch: bool) -> None:
    """Draw a model as one HTML file that works offline."""
    import webbrowser
    from pathlib import Path

    from ir_convert.diagnostics import view
    from ir_convert.loading import source_files

    model = source.load(to_use=False)
    path = Path(output or f"{Path(source.files[0]).stem}.html")
    view(model, path, sources=source_files(source.files))
    click.echo(f"wrote {click.format_filename(path)}")
    if launch:
        webbrowser.open(path.absolute().as_uri())
