from typing import Any

import click

from ir_convert.cli.options import FILE, dialect_option, engine_options

_COUNT = click.IntRange(min=1)


@click.command("train")
@click.argument("data", type=click.Path())
@click.argument("cfg", type=FILE)
@click.argument("weights", type=FILE, required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False),
    help="The folder for the results.  [default: the .data file's backup=, or backup]",
)
@click.option("--resume", is_flag=True, help="Go on from that folder's checkpoint, if it has one.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier run's results.")
@click.option("--clear", is_flag=True, help="Start the schedule from 0, whatever WEIGHTS has seen.")
@click.option("--max-batches", type=_COUNT, help="In place of the cfg's.")
@click.option("--batch", type=_COUNT, help="In place of the cfg's.")
@click.option("--subdivisions", type=_COUNT, help="In place of the cfg's.")
@click.option("--learning-rate", type=click.FloatRange(min=0), help="In place of the cfg's.")
@click.option("--seed", type=click.IntRange(min=0), help="Of every random choice.  [default: 0]")
@dialect_option
@click.option(
    "--save-every",
    type=_COUNT,
    help="Batches between checkpoints.  [default: 100, or more if saving would slow the run]",
)
@click.option(
    "--cache",
    type=click.IntRange(min=0),
    default=1024,
    show_default=True,
    metavar="MB",
    help="Memory for decoded images.",
)
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    help="Threads that load images; 0 loads them between steps.  [default: what suits the run]",
)
@engine_options
@click.option("--mixed-precision", is_flag=True, help="With --device, run products in bfloat16.")
def command(**options: Any) -> None:
    """Train a darknet classifier or detector on DATA, a .data file or a folder.

    WEIGHTS may hold only a backbone, or be for another number of classes.
    """
    from ir_convert.cli.training import Job

    Job(**options).run()
