"""Commands that also take the flags of mmtoir, mmtocode and mmconvert, rewritten as ours."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, ClassVar

import click

from ir_convert.cli.options import noted_inputs

_SOURCE_FLAGS = {
    "shapes": ("--inputShape",),
    "inputs": ("--inNodeName", "-inode"),
    "outputs": ("--dstNodeName", "-node"),
    "caffe_phase": ("--caffePhase",),
    "darknet_start": ("--darknetStart",),  # has no effect: the file's header tells
}
_TAKE_SEVERAL = ("shapes", "inputs", "outputs")
_SOURCES = ("caffe", "darknet", "onnx")
_UNWRITTEN_TARGETS = ("caffe2", "cntk", "coreml", "mxnet", "tensorflow", "tf")


class _TakesMmdnnFlags(click.Command):
    tool: ClassVar[str]
    flags: ClassVar[Mapping[str, tuple[str, ...]]]
    """For each role, its spellings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        found, rest = self._extract(args)
        ctx.meta[__name__] = found
        return super().parse_args(ctx, [*_translate(found), *rest])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        formatter.write_paragraph()
        listed = ", ".join(spellings[0] for spellings in self.flags.values())
        formatter.write_text(f"The flags of MMdnn's {self.tool} work too: {listed}.")

    def _extract(self, args: list[str]) -> tuple[dict[str, list[str]], list[str]]:
        """MMdnn's flags by role, and the other arguments."""
        roles = {flag: role for role, spellings in self.flags.items() for flag in spellings}
        options = (param for param in self.params if isinstance(param, click.Option))
        # The value of one of our own options may look like a flag of MMdnn's.
        valued = {flag for option in options if not option.is_flag for flag in option.opts}
        found: dict[str, list[str]] = {}
        rest, waiting = list[str](), args[::-1]
        while waiting and waiting[-1] != "--":
            word = waiting.pop()
            flag, equals, attached = word.partition("=")
            if flag not in roles:
                rest += [word, waiting.pop()] if word in valued and waiting else [word]
                continue
            values = found[roles[flag]] = [attached] if equals else []
            while waiting and not waiting[-1].startswith("-"):
                if values and (equals or roles[flag] not in _TAKE_SEVERAL):
                    break
                values.append(waiting.pop())
            if not values:
                raise click.UsageError(f"Option {flag!r} requires an argument.")
        return found, rest + waiting[::-1]


def _translate(found: Mapping[str, list[str]]) -> list[str]:
    one = {role: values[0] for role, values in found.items()}
    source, target = one.get("source", _SOURCES[0]).lower(), one.get("target", "").lower()
    if source not in _SOURCES:
        raise click.UsageError(
            f"irconv does not read {source} models: export the model to ONNX, and convert that"
        )
    if target in _UNWRITTEN_TARGETS:
        raise click.UsageError(
            f"irconv does not write {target}: choose onnx, or keras, which runs on TensorFlow"
        )
    if one.get("caffe_phase", "TEST").upper() != "TEST":
        click.echo("Warning: irconv converts a prototxt's TEST phase only", err=True)
    names, shapes = found.get("inputs", []), found.get("shapes", [])
    if len(shapes) > max(len(names), 1):
        raise click.UsageError("name the input for each --inputShape with --inNodeName")
    words = [f"--to={target}"] if target else []
    if output := one.get("output"):
        # For these targets MMdnn writes a script that builds the model. We write the model.
        words += ["-o", output.removesuffix(".py") if target in ("caffe", "onnx") else output]
    for name, shape in zip_longest(names[: len(shapes)], shapes, fillvalue=""):
        words.append(f"--input-shape={name}=1,{shape}")
    words += [f"--output-tensor={name}" for name in found.get("outputs", [])]
    return words + [one[role] for role in ("network", "weights") if role in one]


class Mmtoir(_TakesMmdnnFlags):
    tool = "mmtoir"
    flags: ClassVar = {
        "source": ("--srcFramework", "-f"),
        "network": ("--network", "-n", "-in"),
        "weights": ("--weights", "-w", "-iw"),
        "output": ("--dstPath", "-d"),
        **_SOURCE_FLAGS,
    }


class Mmconvert(_TakesMmdnnFlags):
    tool = "mmconvert"
    flags: ClassVar = {
        "source": ("--srcFramework", "-sf"),
        "network": ("--inputNetwork", "-in"),
        "weights": ("--inputWeight", "-iw"),
        "target": ("--dstFramework", "-df"),
        "output": ("--outputModel", "-om"),
        **_SOURCE_FLAGS,
        "phase": ("--phase",),
        "dump_tag": ("--dump_tag",),  # has no effect: it is for TensorFlow's SavedModel
    }


class Mmtocode(_TakesMmdnnFlags):
    tool = "mmtocode"
    flags: ClassVar = {
        "target": ("--dstFramework", "-f"),
        "network": ("--IRModelPath", "-n", "-in"),
        "weights": ("--IRWeightPath", "-w", "-iw"),
        "output": ("--dstModelPath", "-d", "-o"),
        "weights_copy": ("--dstWeightPath", "-dw", "-ow"),
        "phase": ("--phase",),  # has no effect: the same source serves for both
    }

    def invoke(self, ctx: click.Context) -> Any:
        """Our weights always go beside the source, so --dstWeightPath gets a copy of them."""
        if not (copy := ctx.meta[__name__].get("weights_copy")):
            return super().invoke(ctx)
        import shutil
        from pathlib import Path

        from ir_convert.files import refuse_overwriting, staged
        from ir_convert.loading import source_files
        from ir_convert.saving import choose_backend

        backend, path = choose_backend(Path(ctx.params["output"]), ctx.params["to"])
        weights, target = path.with_suffix(backend.suffixes[-1]), Path(copy[0])
        if target.resolve() == path.resolve():
            raise click.UsageError("the source and its weights need different paths")
        refuse_overwriting(target, [*source_files(ctx.params["files"]), *noted_inputs(ctx)])
        result = super().invoke(ctx)
        if target.resolve() != weights.resolve():
            with staged(target) as stand_in:
                shutil.copyfile(weights, stand_in)
            click.echo(f"copied {weights} to {target}")
        return result
