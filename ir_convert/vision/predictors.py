"""Run a detector or a classifier on images."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.deploying import deploy
from ir_convert.errors import ModelError, require
from ir_convert.files import StrPath
from ir_convert.graph import Array, Graph
from ir_convert.passes.class_tree import path_products
from ir_convert.passes.detections import require_detector
from ir_convert.passes.replay import Replay
from ir_convert.session import Session
from ir_convert.shapes import describe, is_free
from ir_convert.vision.heads import dialect_of, is_detector
from ir_convert.vision.images import ImageLike
from ir_convert.vision.labels import label_of, with_labels
from ir_convert.vision.preprocessing import Mean, Preprocessing


class Box(NamedTuple):
    """A detection. The centre and the size are relative to the image, and not clipped to it."""

    class_id: int
    label: str
    score: float
    x: float
    y: float
    w: float
    h: float


class Guess(NamedTuple):
    """A class that an image may show."""

    class_id: int
    label: str
    score: float


class _Predictor:
    preprocessing: Preprocessing
    session: Session

    def _open(self, model: Graph, threads: int | None, device: str | None, backend: str) -> None:
        self.session = Session(
            model, threads, backend="torch" if device else backend, device=device
        )

    def _batches(self, images: Iterable[ImageLike], size: int) -> Iterator[tuple[Array, Array]]:
        require(size > 0, f"a batch cannot hold {size} images")
        for batch in batched(images, size, strict=False):
            yield self.preprocessing(batch)

    def _run(self, *arrays: ArrayLike) -> Array:
        """The sole output. A model whose batch is fixed is filled up with copies."""
        shapes = self.session.model.inputs
        batch = next(iter(shapes.values()))[0]
        given = dict(zip(shapes, map(np.asarray, arrays), strict=False))
        if not is_free(batch):
            fault = f"the model takes at most {batch} images at a time"
            require(all(len(x) <= batch for x in given.values()), fault)
            given = {name: np.resize(x, (batch, *x.shape[1:])) for name, x in given.items()}
        return next(iter(self.session.run(given).values()))


class Detector(_Predictor):
    """Finds objects as the model's own framework does: `Detector(model)("dog.jpg")`.

    An image is a path, a Pillow image or a uint8 RGB array. The arguments are those of `deploy`
    and of `Session`.
    """

    def __init__(
        self,
        model: Graph,
        *,
        threshold: float | None = None,
        nms: float | None = None,
        letterbox: bool | None = None,
        mean: Mean | None = None,
        scale: float | None = None,
        bgr: bool | None = None,
        labels: StrPath | Sequence[str] | None = None,
        threads: int | None = None,
        device: str | None = None,
        backend: str = "numpy",
    ) -> None:
        if not model.metadata.get("deployed"):
            require_detector(model)
        self.preprocessing = Preprocessing.of(
            model, letterbox=letterbox, mean=mean, scale=scale, bgr=bgr
        )
        graph = deploy(
            model, boxes="nms", threshold=threshold, nms=nms, letterbox=letterbox, labels=labels
        )
        self._open(graph, threads, device, backend)

    def __call__(self, image: ImageLike) -> list[Box]:
        """The boxes in one image, best first."""
        return next(self.each([image]))

    def each(self, images: Iterable[ImageLike], batch_size: int = 1) -> Iterator[list[Box]]:
        """The boxes of each image in turn."""
        model = self.session.model
        for batch, sizes in self._batches(images, batch_size):
            for rows in self.run(batch, sizes):
                yield [Box(int(c), label_of(model, int(c)), *rest) for c, *rest in rows.tolist()]

    def run(self, batch: ArrayLike, sizes: ArrayLike | None = None) -> list[Array]:
        """For each image of a preprocessed batch, rows of class, score, x, y, w, h, best first.

        `sizes` holds each image's height and width before a letterbox. Without it, boxes are
        relative to the network's input.
        """
        batch = np.asarray(batch)
        rows = self._run(
            batch, np.tile(batch.shape[2:], (len(batch), 1)) if sizes is None else sizes
        )
        rows = rows[np.argsort(-rows[:, 2], kind="stable")]
        return [rows[rows[:, 0] == image, 1:] for image in range(len(batch))]


class Classifier(_Predictor):
    """Names what an image shows, as the model's own framework does. Arguments as in `Detector`."""

    def __init__(
        self,
        model: Graph,
        *,
        letterbox: bool | None = None,
        mean: Mean | None = None,
        scale: float | None = None,
        bgr: bool | None = None,
        labels: StrPath | Sequence[str] | None = None,
        threads: int | None = None,
        device: str | None = None,
        backend: str = "numpy",
    ) -> None:
        require_classifier(model)
        self.preprocessing = Preprocessing.of(
            model, letterbox=letterbox, mean=mean, scale=scale, bgr=bgr
        )
        model = model if labels is None else with_labels(model, labels)
        self._open(_with_absolute_scores(model), threads, device, backend)

    def __call__(self, image: ImageLike, top: int = 5) -> list[Guess]:
        """The likeliest classes of one image, best first."""
        return next(self.each([image], top))

    def each(
        self, images: Iterable[ImageLike], top: int = 5, batch_size: int = 1
    ) -> Iterator[list[Guess]]:
        """The likeliest classes of each image in turn."""
        require(top > 0, f"cannot list the top {top} classes")
        for batch, _ in self._batches(images, batch_size):
            for scores in self.run(batch):
                best = np.argsort(-scores, kind="stable")[:top].tolist()
                yield [Guess(c, label_of(self.session.model, c), float(scores[c])) for c in best]

    def run(self, batch: ArrayLike) -> Array:
        """(images, classes) scores for a preprocessed batch."""
        batch = np.asarray(batch)
        scores = self._run(batch)
        return scores.reshape(len(scores), -1)[: len(batch)]


def require_classifier(model: Graph) -> None:
    require(not is_detector(model), "the model is a detector: use Detector, or irconv detect")
    shapes = list(model.outputs.values())
    if len(shapes) != 1 or len(shapes[0]) < 2 or sum(size > 1 for size in shapes[0][1:]) > 1:
        found = ", ".join(f"{name} ({describe(shape)})" for name, shape in model.outputs.items())
        raise ModelError(
            f"a classifier gives one list of scores, and this model gives {found}: choose a tensor "
            "(outputs=, --output-tensor)"
        )


def _with_absolute_scores(model: Graph) -> Graph:
    """In a tree of classes, each is scored given its parent. pjreddie's darknet lists leaves."""
    (name,) = model.outputs
    head = model.producers.get(name)
    if not head or not (parents := head.attrs.get("parents")):
        return model
    replay = Replay(model).run()
    scores = path_products(replay.tensors[name], parents)
    if dialect_of(model) == "pjreddie":
        scores = scores * ~np.isin(np.arange(len(parents)), parents)
    return replay.draft.finish(scores, model.metadata)
