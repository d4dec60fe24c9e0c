"""The arithmetic of sliding windows, shared by every convolution and pooling.

`pads` lists the cells before each spatial axis, then the cells after each.
"""

from typing import Literal

Ints = tuple[int, ...]

# floor: whole windows only. ceil: also a last, partial window if it starts inside the input or its
# leading padding. ceil_all: that window even if it covers nothing, as in unpadded Caffe pooling.
Rounding = Literal["floor", "ceil", "ceil_all"]


def window_counts(
    sizes: Ints, kernel: Ints, strides: Ints, pads: Ints, rounding: Rounding = "floor"
) -> Ints:
    """How many windows fit along each axis."""
    counts = []
    for axis, (size, extent, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        before, after = pads[axis :: len(sizes)]
        slack = 0 if rounding == "floor" else stride - 1
        count = (size + before + after - extent + slack) // stride + 1
        if rounding == "ceil" and (count - 1) * stride >= size + before:
            count -= 1
        counts.append(count)
    return tuple(counts)


def reached_pads(
    sizes: Ints, kernel: Ints, strides: Ints, pads: Ints, rounding: Rounding = "floor"
) -> Ints:
    """The least padding with which rounding down gives the same windows."""
    counts = window_counts(sizes, kernel, strides, pads, rounding)
    before = pads[: len(sizes)]
    after = []
    for axis, count in enumerate(counts):
        reach = (count - 1) * strides[axis] + kernel[axis]
        after.append(max(reach - before[axis] - sizes[axis], 0))
    return (*before, *after)


def dilated(kernel: Ints, dilations: Ints) -> Ints:
    """The extent of a kernel whose taps lie `dilations` apart."""
    return tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))


def window_cells(
    sizes: Ints, kernel: Ints, strides: Ints, pads: Ints, rounding: Rounding, count_pads: bool
) -> list[list[int]]:
    """For each axis, how many cells of each window count towards its average.

    A window wholly past the edge has 0 or fewer, as in Caffe: its mean is then NaN or 0.
    """
    cells = []
    for axis, count in enumerate(window_counts(sizes, kernel, strides, pads, rounding)):
        before, after = pads[axis :: len(sizes)]
        low, high = (-before, sizes[axis] + after) if count_pads else (0, sizes[axis])
        starts = range(-before, count * strides[axis] - before, strides[axis])
        cells.append([min(at + kernel[axis], high) - max(at, low) for at in starts])
    return cells


def is_symmetric(pads: Ints) -> bool:
    return pads[: len(pads) // 2] == pads[len(pads) // 2 :]
