"""Average precision of detections, matched to the truth by COCO's rule."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ir_convert.graph import Array
from ir_convert.training.losses.boxes import Pair


@dataclass
class Matches:
    """Gathers, image by image, which detections found an object."""

    overlap: float = 0.5
    """The IoU from which a detection counts."""
    objects: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    _scores: defaultdict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    _hits: defaultdict[int, list[bool]] = field(default_factory=lambda: defaultdict(list))

    def add(self, truth: Array, found: Array) -> None:
        """One image. Rows are x, y, w, h and class; those of `found` end with a score.

        Best first, each detection takes the free object of its class that it overlaps most.
        """
        for category in truth[:, 4].tolist():
            self.objects[int(category)] += 1
        found = found[np.argsort(-found[:, 5], kind="stable")]
        with np.errstate(all="ignore"):  # an untrained model's boxes may be infinite
            overlaps = np.nan_to_num(Pair(found[:, None, :4], truth[None, :, :4]).similarity())
        overlaps[found[:, 4, None] != truth[:, 4]] = -1
        hits = np.zeros(len(found), bool)
        for row in np.flatnonzero((overlaps >= self.overlap).any(axis=1)):
            best = overlaps[row].argmax()
            if overlaps[row, best] >= self.overlap:
                hits[row], overlaps[:, best] = True, -1
        for (category, score), hit in zip(found[:, 4:].tolist(), hits.tolist(), strict=True):
            self._scores[int(category)].append(score)
            self._hits[int(category)].append(hit)

    def average_precision(self, category: int, points: int = 101) -> float | None:
        """The mean, over `points` even recalls, of the best precision at that recall or more.

        With 0 points it is the area under that whole curve. A class with no objects has none.
        """
        objects = self.objects.get(category)
        if not objects:
            return None
        order = np.argsort(-np.array(self._scores[category]), kind="stable")
        hits = np.array(self._hits[category], bool)[order]
        found = hits.cumsum()
        precision = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
        if not points:
            return float(precision[hits].sum() / objects)
        reached = np.searchsorted(found / objects, np.linspace(0, 1, points))
        return float(np.append(precision, 0)[reached].mean())
