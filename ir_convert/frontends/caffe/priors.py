"""The sizes of a PriorBox layer's boxes, as SSD reads them."""

from math import isfinite

from ir_convert.errors import require
from ir_convert.opdef import Floats, Ints
from ir_convert.schema import caffe

_MOST_RATIOS = 1024


def prior_sizes(settings: caffe.PriorBoxParameter) -> tuple[Ints, Ints, Floats]:
    """The min and max sizes, cut to whole numbers, and each ratio other than 1 with its flip."""
    small, large = settings.min_size, settings.max_size
    numbers = (*small, *large, *settings.aspect_ratio)
    require(all(isfinite(x) and x > 0 for x in numbers), "its sizes and ratios must be positive")
    require(
        small and len(large) in (0, len(small)), "it needs min_size, and as many max_size or none"
    )
    require(len(settings.aspect_ratio) <= _MOST_RATIOS, f"it has over {_MOST_RATIOS} ratios")
    ratios = [1.0]
    for ratio in settings.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    return tuple(map(int, small)), tuple(map(int, large)), tuple(ratios[1:])
