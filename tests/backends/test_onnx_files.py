import subprocess
import sys

import numpy as np
import onnx
import pytest

import ir_convert
from ir_convert_backends.onnx import model as writer
from ir_convert_backends.onnx.messages import IR_VERSIONS


@pytest.fixture
def model():
    net = ir_convert.GraphBuilder()
    x = net.conv(net.input("data", (None, 8, 6, 6)), 16, batch_norm=True, activation="mish")
    return net.build(net.softmax(net.global_pool(x), name="prob"))


@pytest.mark.parametrize("opset", IR_VERSIONS)
def test_each_opset_passes_onnxs_own_checker(model, opset, tmp_path):
    ir_convert.save(model, tmp_path / "m.onnx", opset=opset, verify=True)
    written = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert written.ir_version == onnx.helper.find_min_ir_version_for(written.opset_import)
    for value in (*written.graph.input, *written.graph.output):
        assert value.type.tensor_type.shape.dim[0].dim_param == "batch"


def test_weights_past_protobufs_limit_go_to_a_file_of_their_own(model, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_PROTOBUF_BYTES", 4000)
    assert ir_convert.save(model, tmp_path / "m.onnx", verify=True).difference < 1e-5
    stored = np.fromfile(tmp_path / "m.onnx.data", "<f4")
    np.testing.assert_array_equal(stored, model.parameters["conv1.weight"].data.ravel())


def test_writing_imports_neither_onnx_nor_numba(model, tmp_path):
    ir_convert.save(model, tmp_path / "m.pb")
    code = "import sys, ir_convert as i; i.save(i.load('m.pb'), 'm.onnx', verify=True); "
    code += "assert not {'onnx', 'numba'} & set(sys.modules); import onnx; onnx.load('m.onnx')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
