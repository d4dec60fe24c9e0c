import click

from ir_convert.cli.options import FILE, ModelSource, engine_options, model_source


@click.command("run")
@click.option("-i", "--input", "arrays", type=FILE, help="An .npy, or an .npz of inputs by name.")
@click.option("-o", "--output", required=True, type=FILE, help="The .npz for the outputs.")
@engine_options
@model_source
def command(
    source: ModelSource, arrays: str | None, output: str, threads: int | None, device: str | None
) -> None:
    """Run a model on arrays."""
    from ir_convert.arrays import read_arrays, write_arrays
    from ir_convert.files import staged
    from ir_convert.loading import source_files
    from ir_convert.session import Session
    from ir_convert.shapes import describe

    session = Session(source.load(), threads, backend="torch" if device else "numpy", device=device)
    results = session.run(read_arrays(arrays) if arrays else {})
    with staged(output, [*source_files(source.files), *filter(None, [arrays])]) as path:
        write_arrays(path, results)
    for name, array in results.items():
        click.echo(f"{name}\t{describe(array.shape)}")
