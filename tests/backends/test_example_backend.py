"""The backend in examples/backend, where it has been installed."""

import pytest

from ir_convert.backend import backend_names
from ir_convert.passes.legalize import Unsupported
from ir_convert.testing import CASES, check_backend

pytestmark = pytest.mark.skipif("jax" not in backend_names(), reason="irconv-jax is not installed")
LEFT_OUT = {
    *("ArgMax", "Compress", "DetectionOutput", "MaxPoolIndices"),
    *("Proposal", "RoiPool", "Suppress", "TopIndices"),
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_op(case, tmp_path):
    if case.op in LEFT_OUT:
        with pytest.raises(Unsupported, match="JAX cannot express"):
            check_backend("jax", case, tmp_path)
    else:
        check_backend("jax", case, tmp_path)
