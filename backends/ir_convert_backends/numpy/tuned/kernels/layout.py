"""Kernels that move values: into and out of channels-last order, and from map to map."""

import numpy as np
from numpy.typing import NDArray

from ir_convert_backends.numpy.tuned.kernels.maps import Map, Window, ceil_div, pixel, split
from ir_convert_backends.numpy.tuned.native.kernel import Kernel, call, jit
from ir_convert_backends.numpy.tuned.native.memory import Place
from ir_convert_backends.numpy.tuned.native.processor import LANES
from ir_convert_backends.numpy.tuned.native.program import Step
from ir_convert_backends.numpy.tuned.native.tracing import Floats, Integers, traced
from ir_convert_backends.numpy.tuned.native.vectors import load, shuffle, splat, store, store_first


@traced
def _transpose_square(x: Floats, x_pitch: int, y: Floats, y_pitch: int) -> None:
    """Interleaving the first half of the rows with the second, log2(LANES) times, transposes."""
    rows, half = [load(x + row * x_pitch) for row in range(LANES)], LANES // 2
    halves = [[at + i // 2 + i % 2 * LANES for i in range(LANES)] for at in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        rows = [shuffle(rows[i], rows[i + half], lanes) for i in range(half) for lanes in halves]
    for index, row in enumerate(rows):
        store(y + index * y_pitch, row)


@traced
def _interleave_colours(x: Floats, x_pitch: int, y: Floats) -> None:
    red, green, blue = (load(x + plane * x_pitch) for plane in range(3))
    for start in range(0, 3 * LANES, LANES):
        sources = [divmod(start + lane, 3) for lane in range(LANES)]
        pair = shuffle(red, green, [at + LANES * (plane == 1) for at, plane in sources])
        lanes = [LANES + at if plane == 2 else lane for lane, (at, plane) in enumerate(sources)]
        store(y + start, shuffle(pair, blue, lanes))


@Kernel
def transpose(
    task: int,
    scratch: Floats,
    x: Floats,
    x_pitch: int,
    y: Floats,
    y_pitch: int,
    rows: int,
    columns: int,
) -> None:
    """Touches nothing outside either matrix: a last, partial square overlaps the one before."""
    if rows >= LANES and columns >= LANES:
        for row in range(0, rows, LANES):
            for column in range(0, columns, LANES):
                i, j = min(row, rows - LANES), min(column, columns - LANES)
                _transpose_square(x + i * x_pitch + j, x_pitch, y + j * y_pitch + i, y_pitch)
    elif rows == y_pitch == 3 and columns >= LANES:
        for column in range(0, columns, LANES):
            j = min(column, columns - LANES)
            _interleave_colours(x + j, x_pitch, y + j * 3)
    else:
        for i in range(rows):
            for j in range(columns):
                y[j * y_pitch + i] = x[i * x_pitch + j]


@jit
def clear(at: Floats, floats: int) -> None:
    for offset in range(0, floats, LANES):
        store_first(at + offset, splat(0), floats - offset)


@jit
def copy(x: Floats, y: Floats, floats: int) -> None:
    for offset in range(0, floats, LANES):
        store_first(y + offset, load(x + offset), floats - offset)


@Kernel
def _pad(
    task: int,
    scratch: Floats,
    x: Map,
    y: Map,
    top: int,
    left: int,
    each: int,
    transposer: int,
) -> None:
    for index in range(task * each, min((task + 1) * each, y.images * y.height)):
        image, row = divmod(index, y.height)
        target = pixel(y, image, row, 0)
        if not 0 <= row - top < x.height:
            clear(target, y.width * y.pitch)
            continue
        clear(target, left * y.pitch)
        target += left * y.pitch
        clear(target + x.width * y.pitch, (y.width - left - x.width) * y.pitch)
        if transposer:
            plane = x.height * x.width
            source = x.data + image * x.channels * plane + (row - top) * x.width
            call(transposer, task, scratch, source, plane, target, y.pitch, x.channels, x.width)
        else:
            for column in range(x.width):
                copy(pixel(x, image, row - top, column), target + column * y.pitch, x.channels)


def pad_step(x: Map, y: Map, top: int, left: int, *, planar: bool = False) -> Step:
    """Copy x into the larger y, with zeros around it. A `planar` x has its channels first."""
    tasks, each = split(y.images * y.height, y.width * y.pitch)
    return Step(_pad, tasks, (x, y, top, left, each, transpose if planar else None))


@Kernel
def _reorder(
    task: int, scratch: Floats, x: Map, planes: Floats, parts: int, inward: int, transposer: int
) -> None:
    (image, part), plane = divmod(task, parts), x.height * x.width
    first = plane * part // parts
    count = plane * (part + 1) // parts - first
    planar, packed = planes + image * x.channels * plane + first, pixel(x, image, 0, first)
    if inward:
        call(transposer, task, scratch, planar, plane, packed, x.pitch, x.channels, count)
    else:
        call(transposer, task, scratch, packed, x.pitch, planar, plane, count, x.channels)


def reorder_step(x: Map, planes: Place, *, inward: bool) -> Step:
    """Fill the map from a channels-first array if `inward`, or else the array from the map."""
    plane = x.height * x.width
    parts = min(split(plane, x.channels)[0], ceil_div(plane, 8 * LANES))
    return Step(_reorder, x.images * parts, (x, planes, parts, inward, transpose))


@Kernel
def _repeat(task: int, scratch: Floats, x: Map, y: Map, each: int) -> None:
    down, across = y.height // x.height, y.width // x.width
    for row in range(task * each, min((task + 1) * each, y.images * y.height)):
        source, target = pixel(x, 0, row // down, 0), pixel(y, 0, row, 0)
        for _ in range(x.width):
            for _ in range(across):
                copy(source, target, x.channels)
                target += y.pitch
            source += x.pitch


def copy_step(x: Map, y: Map) -> Step:
    """Copy exactly the channels of x, repeating its pixels if y is some times larger."""
    tasks, each = split(y.images * y.height, y.width * y.channels)
    return Step(_repeat, tasks, (x, y, each))


@Kernel
def _interleave(
    task: int, scratch: Floats, x: Map, y: Map, window: Window, run: int, each: int
) -> None:
    phases = window.stride_y * window.stride_x
    for index in range(task * each, min((task + 1) * each, y.images * y.height)):
        image, row = divmod(index, y.height)
        top, down = divmod(row + window.top, window.stride_y)
        left, across = divmod(window.left, window.stride_x)
        for column in range(y.width):
            source = pixel(x, image, top, left) + (down * window.stride_x + across) * run
            target = pixel(y, image, row, column)
            if run == 1:
                for channel in range(y.channels):
                    target[channel] = source[channel * phases]
            else:
                for channel in range(0, y.channels, run):
                    copy(source + channel * phases, target + channel, run)
            across += 1
            if across == window.stride_x:
                left, across = left + 1, 0


def interleave_step(x: Map, y: Map, window: Window, run: int) -> Step:
    """Spread each pixel over a block of the window's strides, and cut off its padding.

    The channels of x are ordered (group, row, column, channel), with `run` channels in a group.
    """
    tasks, each = split(y.images * y.height, y.width * y.channels)
    return Step(_interleave, tasks, (x, y, window, run, each))


@Kernel
def _pick(task: int, scratch: Floats, x: Map, y: Map, sources: Integers, each: int) -> None:
    for index in range(task * each, min((task + 1) * each, y.images * y.height * y.width)):
        source, target = x.data + index * x.pitch, y.data + index * y.pitch
        for channel in range(y.channels):
            target[channel] = source[sources[channel]]


def pick_step(x: Map, y: Map, sources: NDArray[np.int_]) -> Step:
    """Give each channel of y the channel of x that `sources` names."""
    tasks, each = split(y.pixels, y.channels)
    return Step(_pick, tasks, (x, y, sources.astype(np.int64), each))
