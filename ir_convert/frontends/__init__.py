"""Readers of other formats. Each has `read(paths, options) -> Graph`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ir_convert.builder import GraphBuilder
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require, warn
from ir_convert.graph import Origin
from ir_convert.limits import MAX_FRESH
from ir_convert.shapes import Shape


@dataclass(frozen=True)
class CustomLayer:
    """What a user's function is told about a layer that irconv does not know."""

    origin: Origin
    inputs: Sequence[Tensor]
    settings: Mapping[str, Any]
    """A cfg section's keys, or a Caffe layer's fields as nested mappings."""
    weights: Callable[[int, Shape], Tensor]
    """`weights(index, shape)`: the layer's next stored tensor, counted from 0."""


LayerFunction = Callable[[GraphBuilder, CustomLayer], Tensor | Sequence[Tensor]]


def run_layer_function(
    function: LayerFunction, builder: GraphBuilder, layer: CustomLayer
) -> list[Tensor]:
    """The tensors that a user's function makes for a layer."""
    try:
        result = function(builder, layer)
    except ModelError:
        raise
    except Exception as fault:  # the user's own code can raise anything
        raise ModelError(f"its function raised {fault!r}") from fault
    tensors: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    require(all(isinstance(x, Tensor) for x in tensors), "its function must return tensors")
    return tensors


READINGS: Mapping[str, tuple[str, ...]] = {
    "batchnorm": ("with-bias", "without-bias"),
    "crop": ("bvlc", "hed"),
    "pooling-field-13": ("round_mode", "ceil_mode"),
    "prior-box": ("ssd", "faceboxes"),
    "reorg": ("shuffle", "space-to-depth"),
    "shortcut": ("sampled", "flat"),
}
"""Spellings to which forks give different meanings, and the meanings."""


@dataclass
class ReadOptions:
    """The arguments of `load`, as a frontend sees them, and a record of the choices it makes."""

    outputs: Sequence[str] | None = None
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    dialect: str | None = None
    readings: Mapping[str, str] = field(default_factory=dict)
    ignore_fields: Sequence[str] = ()
    layers: Mapping[str, LayerFunction] = field(default_factory=dict)
    partial: bool = False
    seed: int = 0
    taken: dict[str, dict[str, str]] = field(default_factory=dict)

    def reading(self, topic: str, guess: str, reason: str, *, announce: bool = True) -> str:
        """The user's reading of an ambiguous spelling, or else `guess`. The model records which."""
        if topic in self.readings:
            guess, reason, announce = self.readings[topic], "it was asked for", False
        if announce and topic not in self.taken:
            others = " or ".join(f"{topic}={x}" for x in READINGS[topic] if x != guess)
            warn(f"reading {topic} as {guess}, since {reason}; --reading {others} overrides")
        self.taken[topic] = {"choice": guess, "reason": reason}
        return guess

    def __post_init__(self) -> None:
        for topic, choice in self.readings.items():
            require(topic in READINGS, f"{topic!r} is not among the readings: {list(READINGS)}")
            require(choice in READINGS[topic], f"{topic} can be read as {READINGS[topic]}")


def check_fresh(count: int, model: str) -> None:
    """Refuse to draw more initial weights than the limit allows."""
    fault = f"{model} calls for {count:,} initial weights; the limit is {MAX_FRESH:,}"
    require(count <= MAX_FRESH, fault)
