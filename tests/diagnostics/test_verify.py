"""`verify` against exports: sound ones agree, and damage is traced to its layer."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from ir_convert import GraphBuilder, ModelError, ops, save
from ir_convert.diagnostics import verify

FILES = {
    "onnx": "out.onnx",
    "numpy": "out.py",
    "pytorch": "out.py",
    "keras": "out.py",
    "ir": "out.pb",
    "mmdnn": "out.pb",
    "caffe": "out.prototxt",
    "darknet": "out.cfg",
}


def exported(model, folder, to, **options):
    if module := {"pytorch": "torch", "keras": "keras"}.get(to):
        pytest.importorskip(module)
    save(model, folder / FILES[to], to, **options)
    return folder / FILES[to]


def damaged(model, layer, factor=1.5):
    """The model with the first of a layer's weights scaled."""
    names = (name for node in model.nodes if node.layer == layer for name in node.inputs)
    name = next(name for name in names if name in model.parameters)
    parameter = replace(model.parameters[name], data=model.parameters[name].data * factor)
    return replace(model, parameters={**model.parameters, name: parameter})


@pytest.mark.parametrize("to", FILES)
def test_every_format_agrees_until_a_weight_is_damaged(darknet_model, tmp_path, to):
    result = verify(darknet_model, exported(darknet_model, tmp_path, to))
    assert result.agrees, str(result)
    assert sum(row.status == "ok" for row in result.rows) >= 8
    result = verify(darknet_model, exported(damaged(darknet_model, "layer_2"), tmp_path, to))
    assert result.first_divergence.layer == "layer_2", str(result)
    assert [row.status for row in result.rows[:3]] == ["ok", "ok", "differs"]


@pytest.mark.parametrize("to", ["onnx", "numpy", "pytorch", "caffe"])
@pytest.mark.parametrize("layer", ["conv1", "norm1", "scale1", "fc"])
def test_the_layer_is_found_even_among_joined_ones(caffe_model, tmp_path, to, layer):
    result = verify(caffe_model, exported(damaged(caffe_model, layer), tmp_path, to))
    assert result.first_divergence.layer == layer, str(result)


def test_one_number_changed_in_an_onnx_file(irconv, darknet_files, darknet_model, tmp_path):
    path = exported(darknet_model, tmp_path, "onnx")
    assert irconv("verify", *darknet_files, "--against", path).exit_code == 0
    file = onnx.load(path)
    kernel = [x for x in file.graph.initializer if len(x.dims) == 4][3]
    values = numpy_helper.to_array(kernel).copy()
    values[2, 1, 0, 0] += 0.05
    kernel.CopyFrom(numpy_helper.from_array(values, kernel.name))
    onnx.save(file, path)
    result = irconv("verify", *darknet_files, "--against", path)
    assert result.exit_code == 1
    assert "first diverge at layer layer_5 (convolutional, net.cfg:31)" in result.stdout


def test_a_nan_in_the_weights_of_generated_source(irconv, darknet_files, darknet_model, tmp_path):
    path = exported(darknet_model, tmp_path, "numpy")
    weights = dict(np.load(path.with_suffix(".npz")))
    [x for x in weights.values() if x.ndim == 4][1].flat[0] = np.nan
    np.savez(path.with_suffix(".npz"), **weights)
    output = irconv("verify", *darknet_files, "--against", path, "--json").stdout
    report = json.loads(output, parse_constant=pytest.fail)
    assert (report["agrees"], report["first_divergence"]["layer"]) == (False, "layer_1")


def test_edited_source_is_followed_by_its_values(darknet_model, tmp_path):
    path = exported(darknet_model, tmp_path, "numpy")
    head, _, tail = path.read_text().rpartition("max_pool(")
    path.write_text(f"{head}max_pool(1 + {tail}")
    assert verify(darknet_model, path).first_divergence.layer == "layer_4"


def test_damage_below_the_tolerance_is_blamed_where_it_starts(tmp_path):
    builder = GraphBuilder()
    x = builder.input("data", (1, 50))
    for name, gain, bias in [("early", 1, 0), ("shift", 1, -0.5), ("late", 1, -0.4)]:
        with builder.layer(name):
            gain = builder.parameter(f"{name}.gain", np.full(50, gain))
            x = builder.name(ops.relu(x * gain + bias), name)
    model = builder.build(x)
    result = verify(model, exported(damaged(model, "early", 1.00008), tmp_path, "onnx"))
    assert [row.status for row in result.rows] == ["ok", "ok", "differs"]
    assert result.first_divergence.layer == "early"


def test_a_net_that_is_silent_on_small_inputs_gets_large_ones(tmp_path):
    builder = GraphBuilder()
    x = builder.name(ops.relu(builder.input("data", (1, 50)) - 20), "gate")
    with builder.layer("gain"):
        model = builder.build({"y": x * builder.parameter("w", np.ones(50))})
    result = verify(model, exported(damaged(model, "gain"), tmp_path, "onnx"))
    assert result.first_divergence.layer == "gain"


def test_options_of_the_export(irconv, caffe_files, tmp_path):
    for options in (["--fold-batch-norm"], ["--float16", "--no-verify"]):
        assert irconv("convert", *caffe_files, "-o", tmp_path / "a.onnx", *options).exit_code == 0
        assert irconv("verify", *caffe_files, "--against", tmp_path / "a.onnx").exit_code == 0


def test_an_export_that_ends_early_is_no_match(irconv, darknet_files, tmp_path):
    cut = "--output-tensor", "layer_4"
    irconv("convert", *darknet_files, "-o", tmp_path / "a.onnx", *cut)
    result = irconv("verify", *darknet_files, "--against", tmp_path / "a.onnx")
    assert result.exit_code == 1 and "give the same ones here" in result.stdout
    assert irconv("verify", *darknet_files, "--against", tmp_path / "a.onnx", *cut).exit_code == 0


@pytest.mark.parametrize("options", [[], ["--preprocess"]])
def test_on_an_image(irconv, darknet_files, tmp_path, options):
    pixels = np.random.default_rng(0).integers(256, size=(30, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    irconv("convert", *darknet_files, "-o", tmp_path / "a.onnx", *options)
    arguments = "--against", tmp_path / "a.onnx", "--image", tmp_path / "photo.png", *options
    result = irconv("verify", *darknet_files, *arguments)
    assert result.exit_code == 0 and "OK: " in result.stdout, result.output


def test_agreeing_nans_prove_nothing(darknet_model, tmp_path):
    model = damaged(darknet_model, "layer_1", np.nan)
    result = verify(model, exported(model, tmp_path, "numpy"))
    assert not result.agrees and "not finite at layer_1" in result.conclusion


def test_source_runs_only_when_it_is_named(darknet_model, tmp_path):
    (tmp_path / "out.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    np.savez(tmp_path / "out.npz")
    for name in ("out.npz", "out"):
        with pytest.raises(ModelError):
            verify(darknet_model, tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["bad.onnx", "bad.py", "bad.pb", "bad.cfg", "absent.onnx"])
def test_a_broken_export_gives_a_message(irconv, darknet_files, tmp_path, name):
    if name.startswith("bad"):
        (tmp_path / name).write_text("this is ) no model")
    result = irconv("verify", *darknet_files, "--against", tmp_path / name)
    assert result.exit_code == 1 and result.stderr.startswith("Error: ")
