"""Run a net in pycaffe: that of the interpreter which CAFFE_PYTHON names, or else of this one."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from ir_convert.errors import require
from ir_convert.files import StrPath, mapped
from ir_convert.graph import Array
from ir_convert.originals.child import Child, absolute, child


def version() -> str:
    return _caffe().version.strip()


def run(
    prototxt: StrPath,
    caffemodel: StrPath | None,
    inputs: Mapping[str, ArrayLike],
    outputs: Iterable[str] | None = None,
) -> dict[str, Array]:
    """Those of the blobs named in `outputs` that the net has, or all, after one pass in TEST."""
    writes = b"hdf5_output_param" in bytes(mapped(Path(prototxt)))
    require(not writes, f"{prototxt} has an HDF5Output layer, with which Caffe would write a file")
    return _caffe().run(
        inputs,
        structure=absolute(prototxt),
        weights=absolute(caffemodel),
        outputs=None if outputs is None else list(outputs),
    )


def _caffe() -> Child:
    advice = "set CAFFE_PYTHON to a Python that can import caffe"
    return child(os.environ.get("CAFFE_PYTHON"), "caffe", advice=advice)
