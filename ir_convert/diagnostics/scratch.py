"""A place for exports that are written only to learn something."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ir_convert.errors import ModelWarning
from ir_convert.files import os_faults


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. A writer's notices are muted, since the user never gets those files."""
    with (
        os_faults(tempfile.gettempdir()),
        tempfile.TemporaryDirectory(prefix="irconv-", ignore_cleanup_errors=True) as folder,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", ModelWarning)
        yield Path(folder)
