"""SSD's and Faster R-CNN's layers, against plain loops written from their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir_convert
from ir_convert import ModelError
from ir_convert.errors import ModelWarning


def overlap(a, b, extra=0):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + extra
    if sides.min() <= 0:
        return 0
    areas = [np.prod(box[2:] - box[:2] + extra) for box in (a, b)]
    return sides.prod() / (sum(areas) - sides.prod())


def suppressed(boxes, order, limit, extra=0):
    kept = []
    for index in order:
        if all(overlap(boxes[index], boxes[other], extra) <= limit for other in kept):
            kept.append(index)
    return kept


def decoded(deltas, priors, coding):
    sizes = priors[:, 2:] - priors[:, :2]
    if coding != "CENTER_SIZE":
        return priors + deltas * (np.tile(sizes, 2) if coding == "CORNER_SIZE" else 1)
    centres = priors[:, :2] + sizes / 2 + deltas[:, :2] * sizes
    half = np.exp(deltas[:, 2:]) * sizes / 2
    return np.hstack([centres - half, centres + half])


def detections(deltas, scores, priors, coding, background, threshold, top_k, keep):
    rows = []
    for image in range(len(scores)):
        found = []
        for label in set(range(scores.shape[2])) - {background}:
            own = scores[image, :, label]
            boxes = decoded(deltas[image, :, label % deltas.shape[2]] * 0.5, priors, coding)
            order = [index for index in np.argsort(-own)[:top_k] if own[index] > threshold]
            found += [[image, label, own[i], *boxes[i]] for i in suppressed(boxes, order, 0.3)]
        best = sorted(found, key=lambda row: -row[2])[:keep]
        rows += sorted(best, key=lambda row: row[1])
    return rows or [[image] + [-1] * 6 for image in range(len(scores))]


@pytest.mark.parametrize(
    ("coding", "shared", "background", "threshold", "top_k", "keep"),
    [
        ("CENTER_SIZE", True, 0, 0.2, 8, 5),
        ("CENTER_SIZE", False, 1, 0.0, None, None),
        ("CORNER", True, -1, 0.9, 6, 100),
        ("CORNER_SIZE", False, 2, -2.0, 30, 9),
        ("CORNER", True, 0, 1.0, 5, 5),
    ],
)
def test_detection_output(files, noise, coding, shared, background, threshold, top_k, keep):
    deltas, scores, corners = noise(3, 20, 1 if shared else 3, 4), noise(3, 20, 3), noise(20, 2) / 4
    priors = np.hstack([corners, corners + 0.5])
    model = files.load(f"""input: ["loc", "conf", "priors"]
        input_shape [{{ dim: [1, {deltas[0].size}] }}, {{ dim: [1, 60] }}, {{ dim: [1, 2, 80] }}]
        layer {{ type: "DetectionOutput" bottom: ["loc", "conf", "priors"] top: "y"
          detection_output_param {{ num_classes: 3 code_type: {coding} share_location: {shared}
            background_label_id: {background} confidence_threshold: {threshold}
            keep_top_k: {keep or -1} nms_param {{ top_k: {top_k or -1} }} }} }}""")
    both = np.stack([priors.ravel(), np.full(80, 0.5)])[None]
    inputs = {"loc": deltas.reshape(3, -1), "conf": scores.reshape(3, -1), "priors": both}
    found = ir_convert.Session(model, backend="plain").run(inputs)["y"]
    expected = detections(deltas, scores, priors, coding, background, threshold, top_k, keep)
    assert_allclose(found, [[expected]], atol=1e-6)


@pytest.mark.parametrize("image", ["", 'bottom: "image"'])
def test_opencvs_clip_comes_before_suppression(files, image):
    text = f"""layer {{ type: "DetectionOutput" bottom: ["loc", "conf", "priors"] {image} top: "y"
        detection_output_param {{ num_classes: 2 clip: 1 }} }}"""
    corners = [0.5, -0.1, 9, 1, 0.5, 0, 1, 1]  # these two overlap much only once they are clipped
    inputs = {"loc": [[0] * 8], "conf": [[0, 0.75, 0, 0.5]], "priors": [[corners, [1] * 8]]}
    found = files.run(text, image=np.zeros((1, 3, 2, 2)), **inputs)["y"]
    assert_array_equal(found, [[[[0, 1, 0.75, 0.5, 0, 1, 1]]]])


def priors(settings, head=""):
    return f"""input: "x" input_dim: [1, 1, 64, 128]
    layer {{ type: "Pooling" bottom: "x" top: "map"
      pooling_param {{ kernel_size: 32 stride: 32 }} }}
    layer {{ name: "p" type: "PriorBox" bottom: ["map", "x"] top: "y"
      prior_box_param {{ {settings} }} }} {head}"""


def pixels(model, height=64, width=128):
    found = ir_convert.Session(model, backend="plain").run(np.zeros((2, 1, height, width)))["y"]
    return found[0, 0].reshape(-1, 4) * [width, height, width, height]


def test_priors_follow_the_input_size(files):
    model = files.load(priors("min_size: 8.9 max_size: 18 aspect_ratio: [4, 1, 0.25]"))
    first = [[12, 12, 20, 20], [10, 10, 22, 22], [8, 14, 24, 18], [14, 8, 18, 24]]
    assert_allclose(pixels(model)[:4], first)
    assert_allclose(pixels(model, 32, 64), np.vstack([first, np.add(first, [32, 0, 32, 0])]))


def test_faceboxes_shows_in_the_count_of_priors(files):
    head = """layer {{ name: "loc" type: "Convolution" bottom: "map" top: "loc"
        convolution_param {{ num_output: {} kernel_size: 1 }} }}"""
    sizes = "min_size: [32, 64, 128]"
    assert len(pixels(files.load(priors(sizes, head.format(12))))) == 8 * 3
    with pytest.warns(ModelWarning, match="faceboxes.*21 boxes"):
        boxes = pixels(files.load(priors(sizes, head.format(84))))
    assert len(boxes) == 8 * 21
    assert_allclose((boxes[:21, 2] - boxes[:21, 0]), [31] * 16 + [63] * 4 + [127])
    assert_allclose((boxes[:5, :2] + boxes[:5, 2:]) / 2, [[0, 0], [8, 0], [16, 0], [24, 0], [0, 8]])


PROPOSAL = """layer {{ name: "proposal" type: "Python" bottom: ["scores", "deltas", "info"]
    top: ["rois", "best"]
    python_param {{ module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "{}" }} }}"""


@pytest.mark.parametrize(
    "spelling",
    [
        r"'feat_stride': 8 \n'scales': !!python/tuple [1, 2]",
        r"{'scales': [1, 2], 'feat_stride': 8}",
        r"feat_stride: 8\nscales:\n- 1\n- 2",
    ],
)
def test_the_python_proposal_layer(files, noise, spelling):
    scores, deltas, info = noise(1, 12, 5, 6), noise(1, 24, 5, 6) / 2, [[40, 48, 0.75]]
    found = files.run(PROPOSAL.format(spelling), scores=scores, deltas=deltas, info=info)

    sizes = [
        np.multiply(size, scale) for size in ((23, 12), (16, 16), (11, 22)) for scale in (1, 2)
    ]
    centres = [np.array([x, y]) * 8 + 8 for y in range(5) for x in range(6)]
    anchors = np.array([[*(at - size / 2), *(at + size / 2)] for at in centres for size in sizes])
    boxes = decoded(deltas[0].transpose(1, 2, 0).reshape(-1, 4), anchors, "CENTER_SIZE")
    boxes, own = boxes.clip(0, [47, 39, 47, 39]), scores[0, 6:].transpose(1, 2, 0).ravel()
    order = [i for i in np.argsort(-own) if min(boxes[i, 2:] - boxes[i, :2] + 1) >= 12]
    kept = suppressed(boxes, order, 0.7, extra=1)
    assert 0 < len(kept) < len(order) < 180
    assert_allclose(found["rois"], np.pad(boxes[kept], ((0, 0), (1, 0))), atol=1e-4)
    assert_array_equal(found["best"], own[kept, None])


def test_an_unknown_proposal_setting_is_refused(files, noise):
    inputs = {"scores": noise(1, 18, 2, 2), "deltas": noise(1, 36, 2, 2), "info": noise(1, 3)}
    with pytest.raises(ModelError, match="'rotate' of its param_str"):
        files.run(PROPOSAL.format("feat_stride: 16, rotate: 1"), **inputs)
