"""The arguments with which every command names a model, and a device to run it on."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ir_convert.frontends import LayerFunction
    from ir_convert.graph import Graph

FILE = click.Path(dir_okay=False)
DIALECT = click.Choice(["pjreddie", "alexeyab"], case_sensitive=False)

dialect_option = click.option(
    "--dialect", type=DIALECT, help="darknet's fork, if not the one worked out."
)


class ModelSource:
    """A model as the command line named it: its files, and the arguments for `load`."""

    def __init__(self, files: tuple[str, ...], arguments: dict[str, Any]) -> None:
        self.files, self.arguments = files, arguments

    def load(self, *, to_use: bool = True, **arguments: Any) -> Graph:
        """The model. If it is `to_use` as it stands, say so when it has no trained weights."""
        from ir_convert.loading import load
        from ir_convert.saving import warn_if_untrained

        model = load(*self.files, **self.arguments | arguments)
        if to_use:
            warn_if_untrained(model)
        return model


def stacked[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator made of several options, which keep their order in the help."""
    return lambda command: functools.reduce(lambda f, wrap: wrap(f), reversed(decorators), command)


def noted_inputs(context: click.Context) -> list[str]:
    """The files that options name, and that no output may replace. An option adds its own."""
    files: list[str] = context.meta.setdefault(f"{__name__}.inputs", [])
    return files


def _shapes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        name, _equals, sizes = text.rpartition("=")
        try:
            shapes[name] = [int(size) for size in sizes.lower().replace("x", ",").split(",")]
        except ValueError:
            raise click.BadParameter(
                f"{text!r} is not like 1,3,416,416 or data=1,3,416,416"
            ) from None
    return shapes


def _pairs(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not like {option.metavar}")
    return dict(text.split("=", 1) for text in texts)


def _layer_functions(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, LayerFunction]:
    functions = {}
    for layer_type, place in _pairs(context, option, texts).items():
        import runpy

        file, _colon, name = place.rpartition(":")
        noted_inputs(context).append(file)
        try:
            functions[layer_type] = runpy.run_path(file)[name]
        except Exception as fault:  # the user's own script can raise anything
            raise click.BadParameter(f"cannot load {place!r}: {fault!r}") from None
    return functions


_LOAD_OPTIONS = stacked(
    click.option(
        "--output-tensor", "outputs", multiple=True, metavar="NAME", help="Cut the graph here."
    ),
    click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        metavar="[NAME=]N,C,H,W",
        callback=_shapes,
        help="Change an input's size.",
    ),
    dialect_option,
    click.option(
        "--reading",
        "readings",
        multiple=True,
        metavar="TOPIC=CHOICE",
        callback=_pairs,
        help="Settle a spelling on which forks differ, such as crop=hed.",
    ),
    click.option(
        "--ignore-field",
        "ignore_fields",
        multiple=True,
        metavar="NAME",
        help="Accept an unknown Caffe field as harmless.",
    ),
    click.option(
        "--layer",
        "layers",
        multiple=True,
        metavar="TYPE=FILE.py:FUNCTION",
        callback=_layer_functions,
        help="Build an unknown layer type with your own function.",
    ),
)


def model_source(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILES and the options of `load`. The command receives them as `source`."""

    @functools.wraps(command)
    def gather(files: tuple[str, ...], **options: Any) -> None:
        from ir_convert.files import protecting_inputs

        names = "outputs", "input_shapes", "dialect", "readings", "ignore_fields", "layers"
        arguments = {name: value for name in names if (value := options.pop(name))}
        with protecting_inputs(noted_inputs(click.get_current_context())):
            command(source=ModelSource(files, arguments), **options)

    return click.argument("files", nargs=-1, type=FILE)(_LOAD_OPTIONS(gather))


engine_options = stacked(
    click.option("--threads", type=click.IntRange(min=1), help="CPU threads.  [default: all]"),
    click.option("--device", help="Run through PyTorch on this device, such as cuda."),
)
