"""Resizing, boxes and classes, against pjreddie's own library."""

import ctypes as c
from pathlib import Path

import numpy as np
import pytest

import ir_convert
from deploy import toys
from ir_convert.vision.resizing import Resizing

LIBRARY = Path("/usr/lib/darknet/libdarknet.so")
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="Debian's darknet is not installed")
FLOATS = c.POINTER(c.c_float)


class Picture(c.Structure):
    _fields_ = [("w", c.c_int), ("h", c.c_int), ("c", c.c_int), ("data", FLOATS)]


class Detection(c.Structure):
    _fields_ = [
        ("box", c.c_float * 4),
        ("classes", c.c_int),
        ("prob", FLOATS),
        ("mask", FLOATS),
        ("objectness", c.c_float),
        ("sort_class", c.c_int),
    ]


@pytest.fixture(scope="module")
def lib():
    lib = c.CDLL(str(LIBRARY))
    lib.resize_image.restype = lib.letterbox_image.restype = Picture
    lib.load_network.restype = lib.read_tree.restype = c.c_void_p
    lib.network_predict.restype = FLOATS
    lib.get_network_boxes.restype = c.POINTER(Detection)
    return lib


def fitted(lib, pixels, fit, height=32, width=48):
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1) / 255, np.float32)
    resize = lib.letterbox_image if fit == "letterbox" else lib.resize_image
    result = resize(Picture(*planes.shape[::-1], planes.ctypes.data_as(FLOATS)), width, height)
    return np.ctypeslib.as_array(result.data, (3, height, width))


def predicted(lib, files, pixels, fit):
    net = c.c_void_p(lib.load_network(*map(bytes, files), 0))
    return net, lib.network_predict(net, fitted(lib, pixels, fit).ctypes.data_as(FLOATS))


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
def test_resizing_is_darknets_down_to_its_black_last_row(lib, fit):
    black_rows = 0
    for height in range(9, 140):
        pixels = toys.photo(height, 70) | 128
        expected = fitted(lib, pixels, fit, 42, 48)
        black_rows += expected.min() < 0.01
        np.testing.assert_allclose(Resizing(fit)(pixels, 42, 48) / 255, expected, atol=1e-5)
    assert black_rows


@pytest.mark.parametrize("size", toys.SIZES)
@pytest.mark.parametrize("head", ["yolo", "region", "reorg", "tree", "v1"])
def test_boxes_are_darknets(lib, tmp_path, head, size):
    files, pixels = toys.darknet(tmp_path, head), toys.photo(*size)
    is_v1, threshold = head == "v1", 0.01 if head == "v1" else 0.2
    net, output = predicted(lib, files, pixels, "stretch" if is_v1 else "letterbox")
    if head == "tree":  # darknet's CPU code has the wrong strides for the tree's softmax
        x = fitted(lib, pixels, "letterbox")[None]
        (ours,) = ir_convert.Session(ir_convert.load(*files)).run(x).values()
        c.memmove(output, ours.ctypes.data, ours.nbytes)
    count, image_size = c.c_int(), (1, 1) if is_v1 else size[::-1]
    limits = c.c_float(threshold), c.c_float(0.5)
    found = lib.get_network_boxes(net, *image_size, *limits, None, 1, c.byref(count))
    classes = 10 if head == "tree" else 3
    lib.do_nms_sort(found, count, classes, c.c_float(0.4 if is_v1 else 0.45))
    expected = [
        (label, box.prob[label], *box.box)
        for box in found[: count.value]
        for label in range(classes)
        if box.prob[label] > threshold
    ]
    boxes = ir_convert.Detector(ir_convert.load(*files), threshold=threshold)(pixels)
    toys.assert_same_rows([(box.class_id, *box[2:]) for box in boxes], expected)


@pytest.mark.parametrize("head", ["classifier", "tree_classifier"])
def test_classes_are_darknets(lib, tmp_path, head):
    files, pixels = toys.darknet(tmp_path, head), toys.photo()
    _, scores = predicted(lib, files, pixels, "letterbox")
    if head == "tree_classifier":
        tree = c.c_void_p(lib.read_tree(bytes(tmp_path / "classes.tree")))
        lib.hierarchy_predictions(scores, 10, tree, 1, 1)
    guesses = ir_convert.Classifier(ir_convert.load(*files))(pixels, top=4)
    assert [guess.class_id for guess in guesses] == np.argsort(scores[:10])[:-5:-1].tolist()
    for guess in guesses:
        assert guess.score == pytest.approx(scores[guess.class_id], abs=1e-5)
