"""What a layer is for: feeding the net, computing, or judging the result."""

from enum import Enum, auto

from ir_convert.frontends import LayerFunction, ReadOptions
from ir_convert.frontends.caffe.layers import LAYERS
from ir_convert.frontends.caffe.net import Layer
from ir_convert.frontends.caffe.table import LayerType

_SINKS = ("HDF5Output", "Silence")
_JUDGES = ("Accuracy", "DetectionEvaluate", "ParseEvaluate")


class Role(Enum):
    INPUT = auto()
    """Declares inputs."""
    DATA = auto()
    """Reads training data. The tops that inference needs become inputs."""
    COMPUTE = auto()
    JUDGE = auto()
    """A loss or a score."""
    SINK = auto()
    """Swallows blobs."""


def _keys(layer: Layer) -> list[str]:
    """The names by which a function for the layer may be registered, the most exact first."""
    python = layer.spec.python_param
    if layer.spec.type == "Python":
        return [f"{python.module}.{python.layer}", python.layer, "Python"]
    return [layer.spec.type]


def custom_function(layer: Layer, options: ReadOptions) -> LayerFunction | None:
    return next((options.layers[key] for key in _keys(layer) if key in options.layers), None)


def known_type(layer: Layer) -> LayerType | None:
    return LAYERS.get(_keys(layer)[0])


def role(layer: Layer, options: ReadOptions) -> Role:
    spec = layer.spec
    if known_type(layer) or custom_function(layer, options):
        return Role.COMPUTE
    if spec.type == "Input":
        return Role.INPUT
    if spec.type in _SINKS and not spec.top:
        return Role.SINK
    if not spec.bottom and (spec.type.endswith("Data") or spec.type == "Python"):
        return Role.DATA
    is_judge = spec.type.endswith(("Loss", *_JUDGES)) or any(spec.loss_weight)
    return Role.JUDGE if is_judge and spec.bottom else Role.COMPUTE


def needs_weights(layer: Layer) -> bool:
    """Whether the layer is of a known type, and has blobs of its own."""
    kind, spec = known_type(layer), layer.spec
    if spec.type in ("Bias", "Scale") and len(spec.bottom) == 2:
        return spec.type == "Scale" and spec.scale_param.bias_term
    return bool(kind and kind.learns)


def may_have_weights(layer: Layer) -> bool:
    return needs_weights(layer) or not known_type(layer)
