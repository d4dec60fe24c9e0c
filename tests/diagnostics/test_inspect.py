"""`inspect`, and `ops`."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from ir_convert import GraphBuilder, load, ops
from ir_convert.diagnostics import inspect, op_support
from ir_convert.opdef import OPS


def test_counts_for_one_sample_of_a_declared_batch(caffe_model):
    facts = inspect(caffe_model)
    assert {x.name: (x.parameters, x.flops) for x in facts.layers if x.flops} == {
        "conv1": (4 * 27 + 4, 2 * 27 * 4 * 10 * 14),
        "conv2": (6 * 36 + 6, 2 * 36 * 6 * 4 * 6),
        "fc": (5 * 144 + 5, 2 * 144 * 5),
    }
    assert facts.parameters == 112 + 16 + 222 + 725
    assert facts.layers[0].source == "net.prototxt:3"


@pytest.mark.skipif(not shutil.which("darknet"), reason="darknet is not installed")
def test_flops_are_those_that_darknet_prints(tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(
        "[net]\nchannels=64\nheight=96\nwidth=96\n[convolutional]\nfilters=128\nsize=5\nstride=2\n"
        "groups=2\n"
    )
    printed = subprocess.run(["darknet", "ops", cfg], capture_output=True, text=True).stdout
    assert inspect(load(cfg)).flops == int(re.search(r"Operations: (\d+)", printed)[1])


def test_dialect_readings_and_dead_layers(irconv, tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(
        "[net]\nchannels=4\nheight=8\nwidth=8\n[convolutional]\nfilters=4\nactivation=mish\n"
        "[maxpool]\n[route]\nlayers=0\n[batchnorm]\n"
    )
    report = json.loads(irconv("inspect", cfg, "--json").stdout)
    assert report["dialect"] == {
        "choice": "alexeyab",
        "reason": "only that fork has activation=mish on line 7",
    }
    assert [layer["name"] for layer in report["layers"] if layer["dead"]] == ["layer_1"]
    text = irconv("inspect", cfg).stdout
    for line in ("alexeyab, since only that fork", "batchnorm=with-bias, since", "every layer"):
        assert line in text
    assert re.search(r"dead layers +layer_1\n", text)


def test_weights_that_are_not_finite_and_names_that_would_steer_a_terminal():
    builder, name = GraphBuilder(), "a\x1b[2J\nb\u202e"
    with builder.layer(name):
        weight = builder.parameter(f"{name}.w", [[1, np.nan], [np.inf, 0]])
        y = ops.dense(ops.dense(builder.input("x", (None, 2)), weight), weight)
    facts = inspect(builder.build({name: y}))
    assert facts.parameters == 4 and facts.layers[0].not_finite == {f"{name}.w": 2}
    assert str(facts).replace("\n", "").isprintable()
    assert r"2 of the values in a\x1b[2J\nb\u202e.w" in str(facts)


def test_support_tells_native_from_decomposed_from_refused():
    support = op_support(["onnx", "keras", "darknet"], ["Conv", "Reorg", "RoiPool", "Concat"])
    assert support["Conv"]["onnx"] == "native"
    assert support["Reorg"]["onnx"] == "decomposed"
    assert support["RoiPool"]["darknet"] == "no"
    assert support["Concat"]["darknet"] == "some forms"


def test_ops_lists_every_op(irconv):
    assert set(json.loads(irconv("ops", "--to", "numpy", "--json").stdout)["ops"]) == set(OPS)


def test_ops_names_what_stops_a_model(irconv, tmp_path):
    prototxt = tmp_path / "net.prototxt"
    prototxt.write_text(
        'input: "x" input_shape { dim: 1 dim: 4 dim: 2 dim: 2 }\n'
        'layer { name: "best" type: "ArgMax" bottom: "x" top: "y" }'
    )
    result = irconv("ops", prototxt, "--to", "darknet", "--to", "onnx")
    assert result.exit_code == 1
    assert "net.prototxt:2: layer 'best'" in result.stdout
    assert "onnx: nothing stops this model" in result.stdout
    assert irconv("ops", prototxt, "--to", "onnx").exit_code == 0
