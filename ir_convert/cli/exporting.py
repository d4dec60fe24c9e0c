"""What the commands that write a model share."""

from typing import TYPE_CHECKING, Any

import click

from ir_convert.cli.options import ModelSource

if TYPE_CHECKING:
    from ir_convert.graph import Graph


def export(model: Graph, source: ModelSource, output: str, to: str | None, **options: Any) -> None:
    """Save the model without touching its source's files, and report what was written."""
    from pathlib import Path

    from ir_convert.loading import source_files
    from ir_convert.saving import choose_backend, save

    backend, path = choose_backend(Path(output), to)
    comparison = save(model, output, to, protect=source_files(source.files), **options)
    click.echo(f"wrote {path}" + _companions(backend.suffixes[1:]))
    if comparison:
        click.echo(comparison.report, err=comparison.difference is None)


def _companions(suffixes: tuple[str, ...]) -> str:
    return f", with its {' and '.join(suffixes)}" if suffixes else ""
