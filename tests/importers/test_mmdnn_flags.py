import runpy

import numpy as np
import pytest

import ir_convert

CFG = """[net]
width=6
height=4
channels=3
[convolutional]
filters=2
size=1
activation=linear
[maxpool]
size=2
stride=2
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.cfg").write_text(CFG)
    header = np.array([0, 2, 0, 0, 0], "<i4").tobytes()
    (tmp_path / "n.weights").write_bytes(header + np.arange(8, dtype="<f4").tobytes())


def test_mmtoir_then_mmtocode(irconv):
    flags = "-f darknet -w n.weights -n n.cfg -d ir --darknetStart 1 --inputShape 3,8,10"
    assert irconv("to-ir", *flags.split(), "--dstNodeName", "layer_0", "layer_1").exit_code == 0
    assert ir_convert.load("ir.pb").outputs == {"layer_0": (1, 2, 8, 10), "layer_1": (1, 2, 4, 5)}

    flags = "-f numpy --IRModelPath=ir.pb -iw ir.npy -d kit.py -dw elsewhere.npy --phase test"
    assert irconv("to-code", *flags.split()).exit_code == 0
    first, _ = runpy.run_path("kit.py")["load"]("elsewhere.npy")(np.ones((1, 3, 8, 10)))
    assert first[0, :, 0, 0].tolist() == [0 + 2 + 3 + 4, 1 + 5 + 6 + 7]


def test_mmconvert_mixes_with_our_own_options(irconv):
    flags = "-sf darknet -in n.cfg -iw n.weights -df onnx -om n.onnx --output-tensor layer_0"
    assert irconv("convert", *flags.split()).exit_code == 0
    assert list(ir_convert.load("n.onnx").outputs) == ["layer_0"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("to-ir -f keras -w m.h5 -d ir", "export the model to ONNX"),
        ("convert -in n.cfg -df tensorflow -om out", "keras, which runs on TensorFlow"),
        ("to-ir -d ir -n", "requires an argument"),
        ("to-ir -d ir -n n.cfg --inputShape 3,4,4 3,4,4", "--inNodeName"),
        ("to-code -f numpy -n n.cfg -w n.weights -d k.py -dw n.weights", "is an input"),
    ],
)
def test_what_cannot_be_done_is_refused(irconv, tmp_path, line, message):
    result = irconv(*line.split())
    assert result.exit_code != 0
    assert message in result.output
    assert len(list(tmp_path.iterdir())) == 2
