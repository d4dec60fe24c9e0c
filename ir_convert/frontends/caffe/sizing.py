"""Work out the image size of a training net that never states it, from its first dense layer."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from math import prod

from ir_convert.errors import ModelError, warn
from ir_convert.frontends.caffe.build import NetBuilder
from ir_convert.frontends.caffe.inputs import channel_count
from ir_convert.frontends.caffe.wiring import Value
from ir_convert.shapes import Shape

_SIDES = range(1, 1025)


def fitted_shape(
    value: Value, builder: NetBuilder, builder_for: Callable[[Mapping[str, Shape]], NetBuilder]
) -> Shape | None:
    """A square image under which the weights fit, if only a few neighbouring sizes do."""
    types = [step.layer.spec.type for step in builder.plan.steps]
    if "InnerProduct" not in types:
        return None
    position, weights = types.index("InnerProduct"), builder.shop.weights
    dense = builder.plan.steps[position].layer
    settings, matrix = dense.spec.inner_product_param, weights.blobs(dense).get(0)
    if not matrix or not settings.num_output:
        return None
    wanted = prod(matrix.shape) // settings.num_output
    known = channel_count(value, weights, None)
    for channels in [known] if known else [1, 3]:

        def features(side: int, channels: int = channels) -> int:
            shape = _shape_read_at(builder_for({value.name: (1, channels, side, side)}), position)
            return prod(shape[settings.axis :]) if shape else 0

        start, stop = (find(_SIDES, wanted, key=features) for find in (bisect_left, bisect_right))
        if start < stop < len(_SIDES):
            sides = _SIDES[start:stop]
            # People choose round sizes: take the one with the largest power of two as a factor.
            side = max(sides, key=lambda side: side & -side)
            warn(
                f"nothing states the size of {value.name!r}: taking {channels}x{side}x{side}, "
                f"since the weights of {dense.origin.layer!r} fit squares of {sides[0]} to "
                f"{sides[-1]}; --input-shape overrides"
            )
            return 1, channels, side, side
    return None


def _shape_read_at(builder: NetBuilder, position: int) -> Shape | None:
    """The shape of the first bottom of one step, or None if the net does not get that far."""
    *before, step = builder.plan.steps[: position + 1]
    try:
        for value in builder.plan.inputs:
            builder.add_input(value)
        for earlier in before:
            builder.add_step(earlier)
    except ModelError:
        return None
    return builder.tensors[step.bottoms[0]].shape if step.bottoms else None
