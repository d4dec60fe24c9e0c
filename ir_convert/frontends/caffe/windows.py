"""The sliding windows of convolution and pooling, from their several spellings."""

from typing import Any, NamedTuple

from ir_convert.errors import require
from ir_convert.opdef import Ints
from ir_convert.schema import caffe
from ir_convert.windows import Rounding

Settings = caffe.ConvolutionParameter | caffe.PoolingParameter


class Window(NamedTuple):
    kernel: Ints
    strides: Ints
    pads: Ints
    """One for each axis: Caffe pads both ends alike."""
    dilations: Ints

    @property
    def is_pointwise(self) -> bool:
        return {*self.kernel, *self.strides} <= {1} and not any(self.pads)


def window(settings: Settings, axes: int = 2) -> Window:
    kernel = _sizes(settings, "kernel_size", axes, 0)
    require(all(kernel), "it needs kernel_size, or both kernel_h and kernel_w")
    strides = _sizes(settings, "stride", axes, 1)
    require(all(strides), "it needs a stride above 0, or both stride_h and stride_w")
    return Window(
        kernel, strides, _sizes(settings, "pad", axes, 0), _sizes(settings, "dilation", axes, 1)
    )


def _sizes(settings: Settings, name: str, axes: int, default: int) -> Ints:
    given: dict[str, Any] = {known.name: value for known, value in settings.ListFields()}
    height, width = (f"{name.removesuffix('_size')}_{axis}" for axis in "hw")
    if height in given or width in given:
        require(name not in given, f"it has both {name} and {height} or {width}")
        require(axes == 2, f"{height} and {width} cannot describe {axes} spatial axes")
        return given.get(height, 0), given.get(width, 0)
    value = given.get(name, default)
    sizes = (value,) if isinstance(value, int) else tuple(value)
    require(len(sizes) in (1, axes), f"it has {len(sizes)} {name} for {axes} spatial axes")
    return sizes * axes if len(sizes) == 1 else sizes


def rounds_down(settings: caffe.PoolingParameter) -> bool:
    by_mode, by_flag = settings.round_mode == settings.FLOOR, not settings.ceil_mode
    has_both = settings.HasField("round_mode") and settings.HasField("ceil_mode")
    require(by_mode == by_flag or not has_both, "its round_mode and ceil_mode disagree")
    return by_mode or by_flag


def rounding(settings: caffe.PoolingParameter, taps: Window) -> Rounding:
    if rounds_down(settings):
        return "floor"
    # Caffe drops a last window that starts past the input only if some axis is padded.
    has_gaps = any(step > size for step, size in zip(taps.strides, taps.kernel, strict=True))
    return "ceil_all" if has_gaps and not any(taps.pads) else "ceil"
