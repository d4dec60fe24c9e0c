"""The end of a detector: softmax over short rows, the best scores, and non-maximum suppression."""

import numpy as np

from ir_convert.shapes import Shape
from ir_convert_backends.numpy.tuned.kernels.maps import Map, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call, jit
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import (
    INT,
    INT32,
    Floats,
    Integers,
    Value,
    builder,
    code_of,
    select,
    traced,
)
from ir_convert_backends.numpy.tuned.native.vectors import clamp, exp, load, store


@Kernel
def _softmax(task: int, scratch: Floats, x: Map, y: Map, each: int) -> None:
    count, size = min(each, x.images - task * each), x.channels
    for row in range(count):
        source = x.data + (task * each + row) * x.pitch
        top = source[0]
        for at in range(size):
            top = source[at] if source[at] > top else top
        for at in range(size):
            scratch[row * size + at] = source[at] - top
    for at in range(0, count * size, LANES):
        store(scratch + at, exp(clamp(load(scratch + at), -88.0, 0.0)))
    for row in range(count):
        target, total = y.data + (task * each + row) * y.pitch, 0.0
        for at in range(size):
            total += scratch[row * size + at]
        for at in range(size):
            target[at] = scratch[row * size + at] * (1 / total)


def softmax_step(x: Map, y: Map) -> Step:
    """Over the channels of one-pixel images, touching nothing past the last."""
    tasks, each = split(x.images, x.channels)
    return Step(_softmax, tasks, (x, y, each), each * x.channels)


@traced
def _key(value: float, index: int) -> int:
    """An integer that is smaller for a better rank: by falling value, NaN last, then by index."""
    bits = Value(builder().sext(builder().bitcast(code_of(value + 0.0), INT32), INT))  # no -0
    order = select(bits < 0, bits & 0x7FFFFFFF, 0 - bits)
    key: int = select(value != value, 0x7FFFFFFF, order) * (1 << 32) + index
    return key


@traced
def _as_integers(at: Floats) -> Integers:
    return Value(builder().bitcast(at.code, INT.as_pointer()))


@jit
def _sink(heap: Integers, size: int, at: int, key: int) -> None:
    """Put a key at or below a place in a heap whose root is the largest."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] < key:
            break
        heap[at], at = heap[child], child
    heap[at] = key


@Kernel
def _rank(task: int, scratch: Floats, x: Floats, size: int, y: Floats, count: int) -> None:
    values, heap = x + task * size, _as_integers(scratch)
    for at in range(count - 1, -1, -1):
        _sink(heap, count, at, _key(values[at], at))
    for index in range(count, size):
        key = _key(values[index], index)
        if key < heap[0]:
            _sink(heap, count, 0, key)
    for end in range(count - 1, -1, -1):
        y[task * count + end] = heap[0] & 0xFFFFFFFF
        _sink(heap, end, 0, heap[end])


LONGEST_RANKING = 1 << 24
"""Past this, a float32 cannot hold every index."""


def rank_step(x: Floats, rows: int, size: int, y: Floats, count: int) -> Step:
    """The indices of each row's `count` largest values, best first."""
    return Step(_rank, rows, (x, size, y, count), 2 * count)


@jit
def _overlap(box: Floats, others: Floats, pitch: int) -> float:
    """The IoU of a box with another, whose four coordinates lie `pitch` floats apart."""
    left, top, right, bottom = others[0], others[pitch], others[2 * pitch], others[3 * pitch]
    width = np.minimum(right, box[2]) - np.maximum(left, box[0])
    height = np.minimum(bottom, box[3]) - np.maximum(top, box[1])
    shared = np.maximum(width, np.float32(0)) * np.maximum(height, np.float32(0))
    areas = (right - left) * (bottom - top) + (box[2] - box[0]) * (box[3] - box[1])
    share: float = shared / (areas - shared)
    return share


@jit
def _distance(box: Floats, others: Floats, pitch: int) -> float:
    """The squared distance between their centres, as a share of that across both."""
    apart = diagonal = np.float32(0)
    for axis in range(2):
        low, high = others[axis * pitch], others[(axis + 2) * pitch]
        offset = (box[axis] + box[axis + 2] - low - high) / np.float32(2)
        hull = max(box[axis + 2], high) - min(box[axis], low)
        apart, diagonal = apart + offset * offset, diagonal + hull * hull
    return float(apart / diagonal)


@Kernel
def _suppress(
    task: int,
    scratch: Floats,
    boxes: Floats,
    scores: Floats,
    kept: Floats,
    classes: int,
    count: int,
    overlap: float,
    threshold: float,
    distance_power: float,
    ranker: int,
) -> None:
    boxes += task // classes * count * 4
    scores, kept = scores + task * count, kept + task * count
    ranking, passing, found = scratch + 4 * count, 0, 0
    for index in range(count):
        kept[index] = 0
        passing += scores[index] > threshold
    if passing:
        call(ranker, 0, scratch, scores, count, ranking, passing)
    winners = scratch  # as (coordinate, box)
    for rank in range(passing):
        box, clashes = boxes + int(ranking[rank]) * 4, 0
        for other in range(found):
            clashes += _overlap(box, winners + other, count) > overlap
        if clashes and distance_power:  # the penalty is dear, and can only lower an overlap
            clashes = 0
            for other in range(found):
                share = _overlap(box, winners + other, count)
                if share > overlap:
                    penalty = _distance(box, winners + other, count) ** distance_power
                    clashes += share - penalty > overlap
        if not clashes:
            kept[int(ranking[rank])] = 1
            for coordinate in range(4):
                winners[coordinate * count + found] = box[coordinate]
            found += 1


def suppress_step(
    boxes: Floats,
    scores: Floats,
    kept: Floats,
    shape: Shape,
    overlap: float,
    threshold: float,
    power: float,
) -> Step:
    """Suppression with a fixed `overlap` of 0 or more. `power` is that of the distance penalty."""
    images, classes, count = shape
    arguments = boxes, scores, kept, classes, count, overlap, threshold, power, _rank
    return Step(_suppress, images * classes, arguments, 5 * count)
