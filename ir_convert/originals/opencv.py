"""Run a Caffe or darknet model in OpenCV 4, the last version that reads them.

It is looked for in the interpreter that OPENCV_PYTHON names, or else in this one and in Caffe's.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from ir_convert.backend import RuntimeMissing
from ir_convert.files import StrPath
from ir_convert.graph import Array
from ir_convert.loading import detect_format
from ir_convert.originals.child import Child, absolute, child


def version() -> str:
    return _opencv().version


def run(
    structure: StrPath,
    weights: StrPath | None,
    inputs: Mapping[str, ArrayLike],
    outputs: Iterable[str] | None = None,
) -> dict[str, Array]:
    """The first result of each layer named in `outputs`, or of all, by OpenCV's layer names."""
    return _opencv().run(
        inputs,
        structure=absolute(structure),
        weights=absolute(weights),
        outputs=None if outputs is None else list(outputs),
        framework=detect_format([Path(structure)]),
    )


def _opencv() -> Child:
    advice = "set OPENCV_PYTHON to a Python that has opencv-python-headless<5"
    named, caffe_python = os.environ.get("OPENCV_PYTHON"), os.environ.get("CAFFE_PYTHON")
    try:
        return child(named, "opencv", advice=advice)
    except RuntimeMissing:
        if named or not caffe_python:
            raise
        return child(caffe_python, "opencv", advice=advice)
