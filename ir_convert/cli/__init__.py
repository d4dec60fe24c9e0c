"""The `irconv` command. Each module in `commands` defines the one `command` of its name.

Those modules import only click at the top, so that help and completion stay quick.
"""

import atexit
import gc
import os
import warnings
from importlib import import_module
from typing import Any

import click

from ir_convert.cli import commands
from ir_convert.errors import ModelError, ModelWarning
from ir_convert.signals import exiting_cleanly


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(commands.__path__[0])  # noqa: PTH208 (pathlib is slow to import)
        stems = (file.removesuffix(".py") for file in files if not file.startswith(("_", ".")))
        return sorted(stem.replace("_", "-") for stem in stems)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(
            f"{commands.__name__}.{cmd_name.replace('-', '_')}"
        ).command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        _collect_garbage_seldom()
        with warnings.catch_warnings(), exiting_cleanly():
            warnings.simplefilter("default", ModelWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except ModelError as fault:
                raise click.ClickException(str(fault)) from None
            except MemoryError:
                raise click.ClickException("there is not enough memory for this model") from None


def _collect_garbage_seldom() -> None:
    """Modules and graphs are many small objects that stay, and Python keeps searching them."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # spares the last search, on the way out


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="irconv")
def main() -> None:
    """Convert, run and train Caffe and darknet models, with the original's numbers."""
