"""The random graphs again, on kernels compiled for narrower vectors."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ir_convert_backends.numpy.tuned.native.processor import TARGET


@pytest.mark.skipif(
    not os.environ.get("IRCONV_TEST_PROCESSORS"),
    reason="compiles every kernel again: set IRCONV_TEST_PROCESSORS=1",
)
@pytest.mark.parametrize("name, features", [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
@pytest.mark.parametrize(
    "file", ["tuned/test_against_plain.py", "tuned_training/test_random_graphs.py"]
)
def test_older_processors(name, features, file):
    if not set(features.split(",")) <= set(TARGET[2].split(",")):
        pytest.skip(f"this processor lacks {features}")
    tests = Path(__file__).parent.parent / file
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], env=environment, check=True)
