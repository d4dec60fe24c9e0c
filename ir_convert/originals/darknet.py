"""Run a cfg in libdarknet, of either fork: the one that DARKNET_LIBRARY names, or the system's."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping
from ctypes.util import find_library
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.backend import RuntimeMissing
from ir_convert.errors import require
from ir_convert.files import StrPath, read_text, split_lines
from ir_convert.frontends.darknet.cfg import Section, format_section, parse
from ir_convert.frontends.darknet.recurrent import RECURRENT
from ir_convert.graph import Array
from ir_convert.originals.child import Child, absolute, child

_FOLDERS = ("/usr/lib/darknet", "/usr/local/lib", f"{sys.prefix}/lib")
_ADVICE = "set DARKNET_LIBRARY to the path of libdarknet"


def fork() -> str:
    """The dialect that the installed library speaks: "pjreddie" or "alexeyab"."""
    return _darknet().version


def version() -> str:
    return f"darknet ({fork()})"


def run(
    cfg: StrPath,
    weights: StrPath | None,
    inputs: Mapping[str, ArrayLike],
    outputs: Iterable[str] | None = None,
    *,
    dialect: str | None = None,
) -> dict[str, Array]:
    """The `layer_<i>` named in `outputs`, or all of them, for the batch `inputs["data"]`.

    A layer is (N, C, H, W) where darknet calls it a map, and else (N, values). A [cost] gives the
    layer before it. Raises `RuntimeMissing` if the library is not of the fork `dialect`.
    """
    if dialect not in (None, fork()):
        raise RuntimeMissing(
            f"the model is in {dialect}'s dialect, and the libdarknet here is {fork()}'s, which "
            f"computes other numbers: {_ADVICE} built from {dialect}'s fork"
        )
    data, text = np.asarray(inputs["data"], np.float32), read_text(Path(cfg))
    require(data.ndim in (2, 4), "darknet's input is N,C,H,W or N,K")
    layers = parse(text, Path(cfg).name)[1:]
    trees = [section.values["tree"] for section in layers if "tree" in section.values]
    home = Path(cfg).absolute().parent
    with tempfile.TemporaryDirectory(prefix="irconv-") as folder:
        copy = Path(folder, "net.cfg")
        copy.write_bytes(_for_one_sample(text, data.shape[1:]).encode(errors="surrogateescape"))
        results = _darknet().run(
            {"data": data},
            directory=home if all((home / tree).is_file() for tree in trees) else home.parent,
            structure=str(copy),
            weights=absolute(weights),
            layers=len(layers),
            outputs=None if outputs is None else list(outputs),
            stateful=any(section.type in RECURRENT for section in layers),
        )
    for index, section in enumerate(layers if fork() == "alexeyab" else ()):
        if (name := f"layer_{index}") in results and section.flag("antialiasing"):
            results[name] = _blurred_part(results[name], section)
    return results


def _blurred_part(buffer: Array, section: Section) -> Array:
    """An antialiased layer keeps its size from before the blur, and fills only the start."""
    stride = section.integer("stride", 1)
    reach = 2 if section.integer("antialiasing", 0) == 2 else 1
    samples, channels, height, width = buffer.shape
    height = (height - reach) // section.integer("stride_y", stride) + 1
    width = (width - reach) // section.integer("stride_x", stride) + 1
    start = buffer.reshape(samples, -1)[:, : channels * height * width]
    return start.reshape(samples, channels, height, width)


def _for_one_sample(text: str, shape: tuple[int, ...]) -> str:
    """The cfg with Unix line ends and this input. Of two equal keys, darknet takes the first."""
    keys = ("channels", "height", "width") if len(shape) == 3 else ("inputs",)
    settings = {"batch": 1, "subdivisions": 1, "time_steps": 1} | dict(
        zip(keys, shape, strict=True)
    )
    text = "\n".join(split_lines(text))
    return re.sub(r"(?m)^[ \t]*\[.*\n", format_section("net", settings), text, count=1)


def _darknet() -> Child:
    usual = (str(path) for folder in _FOLDERS for path in Path(folder).glob("libdarknet.so"))
    library = os.environ.get("DARKNET_LIBRARY") or next(usual, None) or find_library("darknet")
    if not library:
        raise RuntimeMissing(f"libdarknet is not installed: {_ADVICE}")
    return child(None, "darknet", library, advice=_ADVICE)
