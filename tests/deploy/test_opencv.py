"""The scripts of docs/opencv5.md, and what the ONNX does for OpenCV 5's sake."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ir_convert
from deploy import toys
from ir_convert import ops
from ir_convert.backend import RuntimeMissing
from ir_convert.originals import opencv
from ir_convert.vision.preprocessing import Preprocessing

cv2 = pytest.importorskip("cv2", minversion="5")
PAGE = (Path(__file__).parents[2] / "docs" / "opencv5.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", PAGE))
MIGRATIONS = ["YOLO", "The SSD face detector"]


def block(section, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", SECTIONS[section])[1]


def side(diff, left_out):
    return "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(left_out))


def printed(script, python=sys.executable):
    done = subprocess.run([python, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [[float(word) for word in line.split()] for line in done.stdout.splitlines()]


@pytest.fixture
def follow(irconv, tmp_path, monkeypatch):
    """Lay out the files that the page names, and run a section's command."""
    monkeypatch.chdir(tmp_path)
    toys.darknet(tmp_path, "greedy", "alexeyab", stem="yolov4-tiny")
    toys.ssd(tmp_path, "deploy.prototxt", "res10_300x300_ssd_iter_140000.caffemodel")
    Image.fromarray(toys.photo(120, 160)).save("photo.jpg")

    def run(section):
        result = irconv(*block(section, "sh").split()[1:])
        assert result.exit_code == 0, result.output

    return run


def in_opencv(model, folder):
    ir_convert.save(model, folder / "model.onnx")
    return cv2.dnn.readNetFromONNX(str(folder / "model.onnx"))


@pytest.mark.parametrize("section", MIGRATIONS)
def test_a_script_runs_with_one_line_changed(follow, section):
    follow(section)
    diff = block(section, "diff")
    assert re.findall(r"(?m)^[-+]", diff) == ["-", "+"]
    after = printed(side(diff, "-"))
    assert len(after) > 1
    if not (python := os.environ.get("OPENCV_PYTHON")):
        pytest.skip("the new script ran; comparing with the old one needs OPENCV_PYTHON")
    toys.assert_same_rows(after, printed(side(diff, "+"), python), 2e-2)


def test_the_script_with_everything_inside(follow):
    follow("Less code")
    detector = ir_convert.Detector(ir_convert.load("yolov4-tiny.cfg", "yolov4-tiny.weights"))
    boxes = detector(cv2.imread("photo.jpg")[..., ::-1])
    expected = [(box.class_id, *box[2:]) for box in boxes]
    toys.assert_same_rows(printed(block("Less code", "python")), expected)


@pytest.mark.parametrize("head", ["yolo", "greedy"])
def test_opencv_may_find_nothing(tmp_path, head):
    model = ir_convert.load(*toys.darknet(tmp_path, head, "alexeyab"))
    net = in_opencv(ir_convert.deploy(model, threshold=1), tmp_path)
    net.setInput(np.zeros((1, 3, 32, 48), np.float32))
    rows = net.forward()
    assert rows is None or not rows.size


@pytest.mark.parametrize(
    ("head", "dialect"), [("greedy", "alexeyab"), ("region", "pjreddie"), ("reorg", "pjreddie")]
)
def test_rows_are_those_of_opencv_4_at_another_size(tmp_path, head, dialect):
    files = toys.darknet(tmp_path, head, dialect)
    x = np.random.default_rng(0).random((1, 3, 64, 80), np.float32)
    net = in_opencv(ir_convert.deploy(ir_convert.load(*files), boxes="opencv"), tmp_path)
    names = [net.getLayerNames()[i - 1] for i in net.getUnconnectedOutLayers()]
    net.setInput(x)
    found = net.forward(names)
    try:
        expected = opencv.run(*files, {"data": x}, names)
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    for name, rows in zip(names, found, strict=True):
        np.testing.assert_allclose(rows, expected[name], rtol=1e-4, atol=1e-5)


def test_caffe_preprocessing_is_blob_from_image(tmp_path):
    steps = Preprocessing.of(ir_convert.load(*toys.ssd(tmp_path)), mean=[104, 177, 123], scale=0.5)
    for size in (45, 97), (480, 701):
        pixels = toys.photo(*size)
        bgr = pixels[..., ::-1].astype(np.float32)
        expected = cv2.dnn.blobFromImage(bgr, 0.5, (300, 300), (104, 177, 123))
        np.testing.assert_allclose(steps([pixels])[0], expected, atol=2e-3)


@pytest.mark.parametrize(
    "layer",
    [ops.softplus, lambda x: ops.pad(x, pads=(1, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0, 1), value=7)],
    ids=["softplus", "pad"],
)
def test_work_arounds(tmp_path, layer):
    builder, x = ir_convert.GraphBuilder(), np.linspace(-30, 120, 48, dtype=np.float32)
    x = x.reshape(2, 1, 2, 3, 2, 2)
    model = builder.build({"y": layer(builder.input("x", (None, *x.shape[1:])))})
    net = in_opencv(model, tmp_path)
    net.setInput(x)
    np.testing.assert_allclose(net.forward(), ir_convert.Session(model).run(x)["y"], atol=1e-5)
