"""The runners of the original frameworks, and `verify` against them. Absent ones are skipped."""

import os
import sys

import numpy as np
import pytest

from ir_convert import ModelError, Session, load
from ir_convert.backend import RuntimeMissing
from ir_convert.diagnostics import verify
from ir_convert.originals import caffe, darknet, opencv
from ir_convert.originals.child import OriginalFailed

IMAGES = {"data": np.random.default_rng(0).random((2, 3, 12, 16), np.float32)}


def need(framework):
    try:
        framework.version()
    except RuntimeMissing as missing:
        pytest.skip(str(missing))


def test_darknet_gives_every_layer_for_a_batch_and_a_windows_cfg(darknet_files):
    need(darknet)
    cfg, weights = darknet_files
    cfg.write_bytes(b"\xef\xbb\xbf" + cfg.read_bytes().replace(b"\n", b"\r\n"))
    found = darknet.run(cfg, weights, IMAGES)
    model = load(cfg, weights, outputs=list(found), dialect=darknet.fork())
    assert len(found) == 9 and found["layer_4"].shape == (2, 4, 6, 8)
    for name, array in Session(model, backend="plain").run(IMAGES).items():
        np.testing.assert_allclose(found[name].ravel(), array.ravel(), atol=1e-4)


def test_verify_against_darknet_sees_another_models_layer(darknet_files):
    need(darknet)
    cfg, weights = darknet_files
    model = load(cfg, weights, dialect=darknet.fork())
    assert verify(model, "darknet", files=darknet_files).agrees
    cfg.write_text(cfg.read_text().replace("from=-3", "from=-2"))
    assert verify(model, "darknet", files=darknet_files).first_divergence.layer == "layer_3"


def test_the_other_forks_model_is_refused(irconv, darknet_files):
    need(darknet)
    other = "alexeyab" if darknet.fork() == "pjreddie" else "pjreddie"
    result = irconv("verify", *darknet_files, "--against", "darknet", "--dialect", other)
    assert result.exit_code == 1 and f"the model is in {other}'s dialect" in result.stderr


def test_verify_against_caffe(caffe_files, caffe_model):
    need(caffe)
    result = verify(caffe_model, "caffe", files=caffe_files)
    assert result.agrees
    rewritten_in_place = [row.layer for row in result.rows if row.status == "hidden"]
    assert rewritten_in_place == ["conv1", "norm1", "scale1", "conv2"]


def test_a_crash_is_reported_and_the_next_net_runs(caffe_files):
    need(caffe)
    with pytest.raises(OriginalFailed, match=r"caffe (crashed|failed).*Check failed"):
        caffe.run(*caffe_files, {"data": np.zeros((1, 5, 12, 16))})
    assert caffe.run(*caffe_files, IMAGES, ["prob"])["prob"].shape == (2, 5)


def test_a_prototxt_cannot_make_caffe_run_code_or_write_files(caffe_files, tmp_path):
    need(caffe)
    prototxt, caffemodel = caffe_files
    text, file = prototxt.read_text(), tmp_path / "written.h5"
    for layer, message in [
        ('type: "Python" top: "z" python_param { module: "this" layer: "s" }', "Python"),
        (f'type: "HDF5Output" hdf5_output_param {{ file_name: "{file}" }}', "HDF5Output"),
    ]:
        prototxt.write_text(f'{text}layer {{ name: "last" bottom: "prob" {layer} }}')
        with pytest.raises(ModelError, match=message) as refusal:
            caffe.run(prototxt, caffemodel, IMAGES)
        assert "Namespaces are one honking" not in str(refusal.value) and not file.exists()


def test_verify_against_opencv(caffe_files, caffe_model, darknet_files, darknet_model):
    need(opencv)
    for model, files in (caffe_model, caffe_files), (darknet_model, darknet_files):
        result = verify(model, "opencv", files=files)
        assert {row.status for row in result.rows} == {"ok"}, str(result)


@pytest.mark.parametrize(
    ("framework", "variable"),
    [(caffe, "CAFFE_PYTHON"), (opencv, "OPENCV_PYTHON"), (darknet, "DARKNET_LIBRARY")],
)
def test_a_framework_that_was_named_starts(framework, variable):
    """Or else every test against it would be skipped, and the suite would still pass."""
    if variable in os.environ:
        assert framework.version()
    else:
        pytest.skip(f"{variable} is not set")


@pytest.mark.parametrize(
    ("framework", "variable", "value"),
    [
        (caffe, "CAFFE_PYTHON", "no-such-python"),
        (opencv, "OPENCV_PYTHON", "no-such-python"),
        (darknet, "DARKNET_LIBRARY", sys.executable + ".absent"),
    ],
)
def test_an_absent_framework_says_what_to_set(monkeypatch, framework, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(RuntimeMissing, match=f"set {variable}"):
        framework.version()


def test_a_framework_gets_only_its_own_format(darknet_files, darknet_model):
    with pytest.raises(ModelError, match="needs the original files of a caffe model"):
        verify(darknet_model, "caffe", files=darknet_files)
