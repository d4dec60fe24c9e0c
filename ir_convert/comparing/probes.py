"""Inputs to compare on, and running another runtime on them."""

from collections.abc import Callable

import numpy as np

from ir_convert.backend import Arrays
from ir_convert.errors import ModelError
from ir_convert.graph import Array, Graph
from ir_convert.shapes import is_free
from ir_convert.text import shown

LARGE = (-128.0, 128.0)
RANGES = ((0.0, 1.0), LARGE, (-0.01, 0.01))
"""Those of darknet's images, of Caffe's, and one in which little overflows or saturates."""


def seeded_inputs(
    model: Graph, seed: int = 0, span: tuple[float, float] = RANGES[0], *, declared: bool = False
) -> dict[str, Array]:
    """Uniform noise. Side inputs, which may be indices or flags, keep to 0 to 1."""
    random, (low, high) = np.random.default_rng(seed), span
    inputs, is_sole = {}, len(model.inputs) == 1
    deployed = model.metadata.get("deployed")
    if span == RANGES[0] and isinstance(deployed, dict) and deployed.get("preprocess"):
        high = 255  # it takes raw pixels
    for name, shape in model.inputs.items():
        if is_sole and not declared and is_free(*shape[:1]):
            shape = (1, *shape[1:])  # one image shows as much as the ten a prototxt may declare
        values = random.random(shape, np.float32)
        if deployed and name == "image_size":
            values = np.floor(values * 400 + 200)
        is_image = is_sole or len(shape) > 3
        inputs[name] = np.asarray(values * (high - low) + low if is_image else values, np.float32)
    return inputs


def on_seeded_inputs[T](
    model: Graph,
    run: Callable[[Arrays], T],
    seed: int,
    span: tuple[float, float] = RANGES[0],
    *,
    declared: bool = False,
) -> tuple[Arrays, T]:
    """Inputs, and what `run` makes of them. If it refuses one sample, it gets the whole batch."""
    inputs = seeded_inputs(model, seed, span, declared=declared)
    try:
        return inputs, run(inputs)
    except ModelError:
        if all(inputs[name].shape == shape for name, shape in model.inputs.items()):
            raise
    inputs = seeded_inputs(model, seed, span, declared=True)
    return inputs, run(inputs)


def guarded[T](runtime: str, action: Callable[..., T]) -> Callable[..., T]:
    """`action`, with whatever another runtime raises turned into a `ModelError`."""

    def attempt(*arguments: object) -> T:
        try:
            with np.errstate(all="ignore"):
                return action(*arguments)
        except ModelError, MemoryError:
            raise
        except Exception as fault:
            reason = f"{type(fault).__name__}: {shown(str(fault).strip()[:500])}"
            raise ModelError(f"{runtime} cannot run the export: {reason}") from None

    return attempt
