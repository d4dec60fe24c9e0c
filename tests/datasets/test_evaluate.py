import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ir_convert
from ir_convert.backend import RuntimeMissing
from ir_convert.originals import darknet
from ir_convert.training.precision import Matches
from ir_convert.vision.predictors import Classifier, Detector


def coco_precisions(truths, detections, classes, iou, points=101):
    """Each class's AP from pycocotools. Rows are x, y, w, h, class, and for detections a score."""
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")

    def records(images):
        rows = [(n, *row) for n, image in enumerate(images) for row in np.asarray(image).tolist()]
        return [
            {"id": 1 + k, "image_id": n, "category_id": int(c), "iscrowd": 0, "area": w * h}
            | {"bbox": [x - w / 2, y - h / 2, w, h], "score": score[0] if score else 1}
            for k, (n, x, y, w, h, c, *score) in enumerate(rows)
        ]

    known = coco.COCO()
    known.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(truths))],
        "categories": [{"id": n} for n in range(classes)],
        "annotations": records(truths),
    }
    known.createIndex()
    judge = cocoeval.COCOeval(known, known.loadRes(records(detections)), "bbox")
    judge.params.iouThrs, judge.params.maxDets = np.array([iou]), [10_000]
    judge.params.recThrs = np.linspace(0, 1, points)
    judge.evaluate()
    judge.accumulate()
    return [None if x < 0 else x for x in judge.eval["precision"][0, :, :, 0, 0].mean(axis=0)]


@pytest.mark.parametrize(("iou", "points"), [(0.5, 101), (0.75, 101), (0.3, 11)])
def test_average_precision_agrees_with_pycocotools(iou, points):
    random, matches, truths, detections = np.random.default_rng(1), Matches(iou), [], []
    for count in random.integers(0, 9, 60):
        boxes = random.uniform((0.3, 0.3, 0.1, 0.1), (0.7, 0.7, 0.4, 0.4), (count, 4))
        truths.append(np.c_[boxes, random.integers(0, 4, count)].astype(np.float32))
        found = np.tile(truths[-1], (3, 1))[random.random(3 * count) < 0.6]
        found[:, :4] *= random.normal(1, 0.06, (len(found), 4))
        found[found[:, 4] == 3, 4] = 4  # class 3 is never found, and class 4 never there
        detections.append(np.c_[found, random.random(len(found)).round(2)].astype(np.float32))
        matches.add(truths[-1], detections[-1])
    ours = [matches.average_precision(n, points) for n in range(5)]
    assert ours == pytest.approx(coco_precisions(truths, detections, 5, iou, points), abs=1e-9)
    assert 0.05 < ours[0] < 0.95
    assert ours[3:] == [0, None]


def test_the_whole_curve_is_the_limit_of_many_points():
    box, far = [0.5, 0.5, 0.2, 0.2, 0], [0.1, 0.1, 0.1, 0.1, 0]
    matches = Matches()
    matches.add(np.float32([box]), np.float32([[*box, 0.9], [*box, 0.8]]))
    matches.add(np.float32([box, far]), np.float32([[*box, 0.7]]))
    assert matches.average_precision(0, 0) == pytest.approx((1 + 2 / 3) / 3)
    assert matches.average_precision(0, 100_001) == pytest.approx((1 + 2 / 3) / 3, abs=1e-4)


def test_the_example_detector_scores_as_pycocotools_says(irconv, make_shapes, example):
    data, files = (
        make_shapes(Path("set"), 1, 40),
        [example / "shapes.cfg", example / "shapes.weights"],
    )
    detector = Detector(ir_convert.load(*files), threshold=0.005)
    found = [
        [(*box[3:], box.class_id, box.score) for box in boxes]
        for boxes in detector.each(sorted(Path("set/images").glob("valid*")))
    ]
    labels = sorted(Path("set/labels").glob("valid*"))
    truths = [np.roll(np.loadtxt(file, ndmin=2), -1, axis=1) for file in labels]
    for iou, least in (0.5, 0.9), (0.85, 0):
        result = json.loads(irconv("evaluate", data, *files, "--json", "--iou", iou).stdout)
        expected = coco_precisions(truths, found, 3, iou)
        assert [row["AP"] for row in result["classes"]] == pytest.approx(expected, abs=1e-6)
        assert result["mAP"] == pytest.approx(np.mean(expected), abs=1e-6)
        assert result["mAP"] > least


def test_darknet_computes_the_same_for_the_examples_sample(example):
    files, image = [example / "shapes.cfg", example / "shapes.weights"], example / "sample.png"
    model = ir_convert.load(*files)
    detector = Detector(model, labels=example / "shapes.names")
    assert sorted(x.label for x in detector(image)) == ["circle", "circle", "square", "triangle"]
    inputs = {"data": detector.preprocessing([image])[0]}
    try:
        theirs = darknet.run(*files, inputs, model.outputs, dialect="pjreddie")
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    for name, ours in ir_convert.Session(model).run(inputs).items():
        np.testing.assert_allclose(ours, theirs[name], atol=1e-4)


def test_top_k_counts_the_images_whose_class_is_among_the_best(irconv, colours, classifier):
    ir_convert.save(classifier, "m.cfg")
    predict, ranks = Classifier(classifier), []
    for number, folder in enumerate(sorted(colours.glob("val/*"))):
        ranks += [[x.class_id for x in predict(file)].index(number) for file in folder.iterdir()]
    result = irconv("evaluate", colours, "m.cfg", "m.weights", "--top", 2, "--json")
    scores = json.loads(result.stdout)
    assert [scores["top1"], scores["top2"]] == [np.mean(np.less(ranks, k)) for k in (1, 2)]
    assert 0 < scores["top2"] < 1
    assert [(x["label"], x["images"]) for x in scores["classes"]][2] == ("red", 2)


def test_training_images_are_not_scored_unasked(irconv, colours, cfg):
    shutil.rmtree(colours / "val")
    assert "--split train" in irconv("evaluate", colours, cfg(), status=1).stderr
    assert "on 15 images" in irconv("evaluate", colours, cfg(), "--split", "train").stdout


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--output-tensor=layer_2", "gives one list of scores"), ("--iou=nan", "must be a number")],
)
def test_what_cannot_be_scored_is_refused(option, cause, irconv, shapes, cfg):
    assert cause in irconv("evaluate", shapes, cfg(head=""), option, status=1).stderr
