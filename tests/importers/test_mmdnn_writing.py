import os
import runpy
import subprocess

import numpy as np
import pytest

import ir_convert
from ir_convert import ModelError, ops
from ir_convert.draft import Draft
from ir_convert.errors import ModelWarning

RANDOM = np.random.default_rng(0)


def weight(draft, *shape):
    return draft.parameter("", RANDOM.random(shape) + (0.1 if len(shape) == 1 else -0.5))


@pytest.fixture
def classifier():
    draft = Draft()
    x = draft.input("data", (None, 4, 11, 8))
    x = ops.conv(x, weight(draft, 6, 2, 3, 3), weight(draft, 6), pads=(1, 0, 1, 2), groups=2)
    x = ops.leaky_relu(ops.batch_norm(x, *(weight(draft, 6) for _ in range(4))))
    x = ops.max_pool(x, kernel=(2, 3), strides=(2, 2), rounding="ceil")
    x = ops.concat(ops.swish(x), ops.scale(x * 0.5, weight(draft, 6)))
    x = ops.dense(ops.dropout(ops.flatten(x)), weight(draft, 5, 12 * 6 * 4), weight(draft, 5))
    return draft.build({"logits": x})


def run(model, x):
    (y,) = ir_convert.Session(model, backend="plain").run(x).values()
    return y


def test_the_written_model_takes_channels_last(classifier, tmp_path):
    ir_convert.save(classifier, tmp_path / "m.pb", to="mmdnn", verify=True)
    x = RANDOM.random((2, 4, 11, 8), np.float32)
    back = ir_convert.load(tmp_path / "m.json")
    np.testing.assert_allclose(run(back, x.transpose(0, 2, 3, 1)), run(classifier, x), atol=1e-4)
    assert b"numpy._core" not in (tmp_path / "m.npy").read_bytes()

    ir_convert.save(back, tmp_path / "again.pb", to="mmdnn", verify=True)
    assert ir_convert.load(tmp_path / "again.pb").inputs == back.inputs


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x.slice(1, 1, 3).slice(2, 1).slice(3, 0, -2),
        lambda x: ops.avg_pool(x, kernel=(3, 3), pads=(1, 1, 1, 1), count_pads=True),
        lambda x: ops.conv_transpose(x, weight(x.builder, 6, 2, 3, 2), strides=(2, 1), groups=2),
        lambda x: ops.upsample(ops.prelu(x - 0.5, weight(x.builder, 6))),
        lambda x: x * ops.flatten(ops.global_pool(x)).reshape(x.shape[0], 6, 1, 1),
        lambda x: ops.mish(x + RANDOM.random((5, 1))),
        lambda x: ops.yolo(x, anchors=(3, 4), mask=(0,), classes=1),
    ],
)
def test_layers_survive_the_round_trip(layer, tmp_path):
    draft = Draft()
    model = draft.build({"y": layer(draft.input("data", (None, 6, 5, 4)))})
    assert ir_convert.save(model, tmp_path / "m.pb", to="mmdnn", verify=True).difference < 1e-6


def test_names_that_would_break_mmdnns_source_are_changed(tmp_path):
    draft = Draft()
    model = draft.build({"1'; quit()": ops.relu(draft.input("lambda", (None, 3)))})
    with pytest.warns(ModelWarning, match="is written as"):
        ir_convert.save(model, tmp_path / "m.pb", to="mmdnn")
    back = ir_convert.load(tmp_path / "m.pb")
    assert [*back.inputs, *back.outputs] == ["lambda_2", "t1___quit__"]


def test_a_flatten_whose_order_would_change_is_refused(tmp_path):
    draft = Draft()
    model = draft.build({"y": ops.flatten(draft.input("data", (None, 3, 2, 2)))})
    with pytest.raises(ModelError, match="flattens channels last"):
        ir_convert.save(model, tmp_path / "m.pb", to="mmdnn")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif("MMDNN_PYTHON" not in os.environ, reason="MMDNN_PYTHON is not set")
def test_real_mmdnn_generates_pytorch_code_with_our_numbers(classifier, tmp_path):
    torch = pytest.importorskip("torch")
    ir_convert.save(classifier, tmp_path / "m.pb", to="mmdnn")
    command = [os.environ["MMDNN_PYTHON"], "-m", "mmdnn.conversion._script.IRToCode"]
    flags = ["-f", "pytorch", "-n", "m.pb", "-w", "m.npy", "-d", "kit.py", "-dw", "kit.npy"]
    subprocess.run([*command, *flags], cwd=tmp_path, check=True)
    kit = runpy.run_path(tmp_path / "kit.py")["KitModel"](tmp_path / "kit.npy").eval()
    x = RANDOM.random((2, 4, 11, 8), np.float32)
    np.testing.assert_allclose(kit(torch.from_numpy(x)).detach(), run(classifier, x), atol=1e-4)
