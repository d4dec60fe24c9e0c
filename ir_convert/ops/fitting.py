"""darknet's ways of fitting a map to another size."""

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import composite
from ir_convert.ops.layout import image_shape, pad
from ir_convert.shapes import describe


@composite("Shortcut")
def shortcut(x: Tensor, other: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """alpha x + beta other, in the cells that both have; x alone in the rest.

    Only common leading channels meet. A larger `other` is sampled at a whole step; a smaller one
    lands on x at a whole step.
    """
    if alpha == 1:
        return x + _placed(other * beta, x)
    touched = _placed(other * 0 + (alpha - 1), x)
    return x * (touched + 1) + _placed(other * beta, x)


def _placed(other: Tensor, x: Tensor) -> Tensor:
    """`other` in the shape of x, with zeros where it does not reach."""
    (n, channels, *target), (_, other_channels, *source) = image_shape(x), image_shape(other)
    if other_channels > channels:
        other = other.slice(1, 0, channels)
    if source != target:
        (height, width), (rows, columns) = x.fixed(*target), x.fixed(*source)
        sample, spread = columns // width, width // columns
        require(
            (sample, spread) == (rows // height, height // rows),
            f"a {describe(source)} map and a {describe(target)} map differ by unequal factors",
        )
        if sample:
            other = other.slice(2, 0, height * sample, sample).slice(3, 0, width * sample, sample)
        elif spread > 1:
            cells = other.reshape(n, other.shape[1], rows, 1, columns, 1)
            cells = pad(cells, pads=(0,) * 9 + (spread - 1, 0, spread - 1))
            other = cells.reshape(n, other.shape[1], rows * spread, columns * spread)
    missing = [int(want - have) for want, have in zip(x.shape, other.shape, strict=True)]
    return pad(other, pads=(0, 0, 0, 0, *missing)) if any(missing) else other


@composite("CenterCrop")
def center_crop(x: Tensor, *, height: int, width: int) -> Tensor:
    """The middle of each map. An odd margin has its extra cell at the end."""
    for axis, size, kept in zip((2, 3), x.fixed(*image_shape(x)[2:]), (height, width), strict=True):
        require(0 < kept <= size, f"cannot crop {size} cells to {kept}")
        x = x.slice(axis, (size - kept) // 2, (size - kept) // 2 + kept)
    return x
