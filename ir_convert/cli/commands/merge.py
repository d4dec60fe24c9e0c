import click

from ir_convert.cli.options import FILE


@click.command("merge")
@click.argument("prototxt", type=FILE)
@click.argument("weights", metavar="BIN", type=FILE)
@click.option(
    "-o", "--output", type=FILE, help="Where to write.  [default: BIN's stem + .merged.caffemodel]"
)
@click.option(
    "--ignore-field",
    "ignore_fields",
    multiple=True,
    metavar="NAME",
    help="Leave out an unknown field that you know to be harmless.",
)
def command(
    prototxt: str, weights: str, output: str | None, ignore_fields: tuple[str, ...]
) -> None:
    """Join a Caffe prototxt and its weights into one binary file."""
    from pathlib import Path

    from ir_convert.errors import require
    from ir_convert.frontends.caffe.merge import merge
    from ir_convert.loading import detect_format

    files = Path(prototxt), Path(weights)
    require(detect_format(files) == "caffe", f"{prototxt} is not a Caffe prototxt")
    target = Path(output) if output else files[1].with_suffix(".merged.caffemodel")
    count = merge(*files, target, ignore_fields)
    click.echo(f"wrote {target}, with the weights of {count} layer(s)")
