"""Score a classifier by top-1 and top-k accuracy, and a detector by mean average precision."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from ir_convert.graph import Array, Graph
from ir_convert.shapes import is_free
from ir_convert.training.data.background import ahead, loader_threads
from ir_convert.training.data.dataset import Dataset
from ir_convert.training.precision import Matches
from ir_convert.vision.heads import dialect_of
from ir_convert.vision.predictors import Classifier, Detector
from ir_convert.vision.preprocessing import Preprocessing, image_input

LOWEST_SCORE = 0.005
"""darknet's threshold for `detector map`: the curve needs the unsure boxes too."""
_PIXELS_A_BATCH = 1 << 18


@dataclass(frozen=True)
class ClassScore:
    name: str
    count: int
    """Its images, or its objects."""
    scores: dict[str, float | None]


@dataclass(frozen=True)
class Evaluation:
    images: int
    counted: str
    """What each class's count is of."""
    scores: dict[str, float]
    classes: list[ClassScore]
    settings: dict[str, Any]


def evaluate_classifier(model: Graph, dataset: Dataset, top: int = 5, **options: Any) -> Evaluation:
    """`options` are those of `Classifier`."""
    classifier = Classifier(model, **options)
    preprocessing = classifier.preprocessing
    if dialect_of(model) and options.get("letterbox") is None:  # as both forks' `classifier valid`
        preprocessing = replace(preprocessing, resizing=replace(preprocessing.resizing, fit="crop"))
    truth, ranks = np.array(dataset.categories), np.empty(len(dataset), int)
    for part, batch, _ in _batches(model, dataset, preprocessing):
        order = np.argsort(-classifier.run(batch), axis=1, kind="stable")
        ranks[part] = (order == truth[part, None]).argmax(axis=1)
    hits = {f"top{k}": ranks < k for k in (1, top)}
    classes = []
    for number, name in enumerate(dataset.names):
        own = truth == number
        scores = {key: float(hit[own].mean()) if own.any() else None for key, hit in hits.items()}
        classes.append(ClassScore(name, int(own.sum()), scores))
    overall = {key: float(hit.mean()) for key, hit in hits.items()}
    return Evaluation(len(dataset), "images", overall, classes, {})


def evaluate_detector(
    model: Graph, dataset: Dataset, iou: float = 0.5, points: int = 101, **options: Any
) -> Evaluation:
    """`options` are those of `Detector`. The mean is over the classes that have objects."""
    if options.get("threshold") is None:
        options["threshold"] = LOWEST_SCORE
    detector, matches = Detector(model, **options), Matches(iou)
    for part, batch, sizes in _batches(model, dataset, detector.preprocessing):
        for truth, rows in zip(dataset.boxes[part], detector.run(batch, sizes), strict=True):
            matches.add(truth, np.roll(rows, -2, axis=1))  # class and score move to the end
    precisions = [matches.average_precision(n, points) for n in range(len(dataset.names))]
    classes = [
        ClassScore(name, matches.objects[number], {"AP": precisions[number]})
        for number, name in enumerate(dataset.names)
    ]
    mean = fmean(x for x in precisions if x is not None)
    return Evaluation(
        len(dataset), "objects", {"mAP": mean}, classes, {"iou": iou, "points": points}
    )


def _batches(
    model: Graph, dataset: Dataset, preprocessing: Preprocessing
) -> Iterator[tuple[slice, Array, Array]]:
    """Runs of the dataset, each with its network input and its images' sizes."""
    declared, _, height, width = model.inputs[image_input(model)]
    size = min(1 + _PIXELS_A_BATCH // (height * width), 64) if is_free(declared) else declared

    def load(start: int) -> tuple[slice, Array, Array]:
        part = slice(start, start + size)
        return part, *preprocessing(dataset.paths[part])

    with tqdm(
        desc="evaluating", total=len(dataset), unit="image", leave=False, disable=None
    ) as bar:
        for loaded in ahead(load, range(0, len(dataset), size), loader_threads()):
            yield loaded
            bar.update(len(loaded[1]))
