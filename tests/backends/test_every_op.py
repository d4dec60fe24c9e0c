"""Every op through every backend. ONNX Runtime, PyTorch and Keras are independent references."""

import numpy as np
import pytest

import ir_convert
from ir_convert.backend import RuntimeMissing
from ir_convert.opdef import OPS
from ir_convert.passes.legalize import Unsupported, legalize
from ir_convert.testing import CASES, check_backend


def test_every_op_has_a_case():
    assert ir_convert.GraphBuilder
    assert {case.op for case in CASES} == set(OPS)


@pytest.mark.parametrize("backend", ["ir", "numpy", "onnx", "pytorch", "keras"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_backend_matches_engine(backend, case, tmp_path):
    if (backend, case.op) == ("keras", "RoiPool"):
        with pytest.raises(Unsupported, match="RoiPool"):
            check_backend(backend, case, tmp_path)
        return
    try:
        check_backend(backend, case, tmp_path)
    except RuntimeMissing as missing:
        pytest.skip(str(missing))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_decomposition_matches_kernel(case):
    graph, inputs = case.build()
    lowered = legalize(graph, lambda call: OPS[call.op].is_core)
    expected, found = (ir_convert.Session(g, backend="plain").run(inputs) for g in (graph, lowered))
    np.testing.assert_allclose(found["y"], expected["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_shape_rule_matches_result(case):
    graph, inputs = case.build()
    sized = ir_convert.passes.resize.with_inputs(graph, {k: v.shape for k, v in inputs.items()})
    found = ir_convert.Session(graph, backend="plain").run(inputs)["y"].shape
    for size, stated in zip(found, sized.outputs["y"], strict=True):
        assert size <= stated if ir_convert.shapes.is_free(stated) else size == stated
