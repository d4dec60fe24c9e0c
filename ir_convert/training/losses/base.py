"""What every loss is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.errors import ModelError, require
from ir_convert.shapes import Shape
from ir_convert.training.learner import Device, DeviceArray


@dataclass(frozen=True)
class Context:
    device: Device
    input_shape: Shape
    """That of the model's first input in this step."""
    seen: int
    """The images seen, this mini-batch included."""


Loss = Callable[[DeviceArray, Any, Context], tuple[DeviceArray, DeviceArray]]
"""From a tensor and the caller's truth to the cost and the tensor's delta, both on the device."""


def truth_array(truth: Any) -> NDArray[Any]:
    try:
        array = np.asarray(truth)
    except ValueError:
        raise ModelError("the truth's rows differ in length") from None
    require(array.dtype.kind in "biuf", f"the truth holds {array.dtype}, not real numbers")
    require(np.isfinite(array).all(), "the truth holds NaN or infinity")
    return array
