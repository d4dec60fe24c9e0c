"""The node tests that ship in the onnx package, for the float32 forms of the ops that we read."""

import importlib
import pkgutil
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import ir_convert
from ir_convert.frontends.onnx.walk import HANDLERS

PARTLY_READ = {"Mod", "ReduceProd", "ScatterND", "irconv.Suppress"}
CLAIMED = HANDLERS.keys() - PARTLY_READ
# Inputs that decide the graph's form, and so must be constants, as exporters make them.
SETTINGS = {"Dropout": 1, "NonMaxSuppression": 2, "Pad": 1, "Range": 0, "Resize": 1, "Upsample": 1}
REFUSED = {
    r"test_training_dropout(_default)?(_mask)?": "at random",
    r"test_maxpool_with_argmax.*": "its output 'z'",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "disagree",
    r"test_split_zero_size.*": "cannot split",
}


def is_float32_form(case):
    (inputs, outputs), graph = case.data_sets[0], case.model.graph
    types = {getattr(array, "dtype", np.dtype(object)).name for array in (*inputs, *outputs)}
    return (
        len(graph.node) == 1
        and graph.node[0].op_type in CLAIMED
        and "expanded" not in case.name
        and types <= {"float32", "int64", "int32", "bool"}
        and ("float32" in types or graph.node[0].op_type in ("And", "Or", "Not"))
    )


def collect():
    wanted = {op.lower() for op in CLAIMED} | {"rangeop"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in wanted:  # importing them all takes much longer
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    for case in node_cases._NodeTestCases:
        case.data_sets = [
            [
                [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
                for side in pair
            ]
            for pair in case.data_sets
        ]
    return list(filter(is_float32_form, node_cases._NodeTestCases))


CASES = collect()


def run(case, path):
    model, fed = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    op = model.graph.node[0].op_type
    for index, (value, array) in enumerate(
        zip(model.graph.input, case.data_sets[0][0], strict=True)
    ):
        is_data = array.dtype == np.float32 or op in ("And", "Or", "Not", "Where")
        if is_data and index < SETTINGS.get(op, 99):
            fed[value.name] = array
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    onnx.save(model, path)
    return ir_convert.Session(ir_convert.load(path), backend="plain").run(fed)


def has_empty_tensor(case):
    inputs, outputs = case.data_sets[0]
    return any(x.size == 0 for x in (*(x for x in inputs if x.dtype == np.float32), *outputs))


def test_nearly_every_claimed_op_has_cases():
    assert CLAIMED - {case.model.graph.node[0].op_type for case in CASES} <= {
        *("Cast", "CastLike", "Equal", "MaxRoiPool", "NonZero")
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case, tmp_path):
    refusal = next((why for name, why in REFUSED.items() if re.fullmatch(name, case.name)), None)
    try:
        found = run(case, tmp_path / "case.onnx")
    except ir_convert.ModelError as fault:
        expected = refusal or (has_empty_tensor(case) and "empty")
        if expected and expected in str(fault):
            pytest.xfail(f"refused by design: {expected}")
        raise
    for got, want in zip(found.values(), case.data_sets[0][1], strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)
