"""Arrays in NumPy's own files, never pickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ir_convert.errors import ModelError
from ir_convert.files import StrPath, os_faults
from ir_convert.graph import Array


def read_arrays(path: StrPath) -> Array | dict[str, Array]:
    """The array in an .npy, or the arrays in an .npz."""
    with os_faults(path), Path(path).open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as fault:  # zipfile, zlib and the header's parser each have their own
            raise ModelError(f"{path} is not an .npy or .npz of numbers: {fault}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz. Unlike `numpy.savez`, this takes any name for the file and for each array."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
