import importlib.util
import os

import pytest
from click.testing import CliRunner

from ir_convert.cli import main

if importlib.util.find_spec("jax"):
    os.environ.setdefault("KERAS_BACKEND", "jax")


@pytest.fixture
def irconv():
    """Run the command in this process. Any exception that is not a clean exit fails the test."""
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
