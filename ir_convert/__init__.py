"""Convert, run and train Caffe and darknet models, with the original's numbers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ir_convert.builder import GraphBuilder as GraphBuilder
    from ir_convert.deploying import deploy as deploy
    from ir_convert.draft import Tensor as Tensor
    from ir_convert.errors import ModelError as ModelError
    from ir_convert.errors import ModelWarning as ModelWarning
    from ir_convert.graph import Graph as Graph
    from ir_convert.loading import load as load
    from ir_convert.saving import save as save
    from ir_convert.session import Session as Session
    from ir_convert.training.trainer import Trainer as Trainer
    from ir_convert.vision.drawing import draw_boxes as draw_boxes
    from ir_convert.vision.predictors import Box as Box
    from ir_convert.vision.predictors import Classifier as Classifier
    from ir_convert.vision.predictors import Detector as Detector
    from ir_convert.vision.predictors import Guess as Guess

# Names load on first use, so that `irconv --help` does not wait for NumPy.
_HOMES = {
    "Box": "vision.predictors",
    "Classifier": "vision.predictors",
    "Detector": "vision.predictors",
    "Graph": "graph",
    "GraphBuilder": "builder",
    "Guess": "vision.predictors",
    "ModelError": "errors",
    "ModelWarning": "errors",
    "Session": "session",
    "Tensor": "draft",
    "Trainer": "training.trainer",
    "deploy": "deploying",
    "draw_boxes": "vision.drawing",
    "load": "loading",
    "save": "saving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
