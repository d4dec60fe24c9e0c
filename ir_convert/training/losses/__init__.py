"""The losses. As in darknet each gives its delta directly, which is seldom its cost's gradient."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ir_convert.errors import ModelError, located, require, suggestion
from ir_convert.frontends.darknet.dialect import Dialect
from ir_convert.graph import Graph, Node
from ir_convert.training.losses.base import Context, Loss
from ir_convert.training.losses.detection import DetectionLoss
from ir_convert.training.losses.plain import PLAIN, CustomFunction, custom, plain
from ir_convert.training.losses.region import RegionLoss
from ir_convert.training.losses.yolo import YoloLoss
from ir_convert.training.refusals import darknet_section, unimplemented
from ir_convert.training.settings import dialect_of

__all__ = ["Context", "Head", "Loss", "LossChoice", "find_heads", "is_logistic_layer"]

LossChoice = str | CustomFunction | Mapping[str, str | CustomFunction] | None

_SQUASHES = {"softmax": "Softmax", "logistic": "Sigmoid"}
_DETECTORS: Mapping[str, Callable[[Node, Dialect], Loss]] = {"Region": RegionLoss, "Yolo": YoloLoss}


@dataclass(frozen=True)
class Head:
    """A loss and its place in the model."""

    name: str
    """The key of its truth."""
    place: str
    """How messages name it."""
    tensor: str
    """What it reads, and hands its delta to."""
    loss: Loss
    squash: str = ""
    """The op that makes probabilities of the tensor first. The delta skips its derivative."""


def is_logistic_layer(node: Node) -> bool:
    return node.op == "Sigmoid" and darknet_section(node.origin).type == "logistic"


def find_heads(model: Graph, choice: LossChoice) -> list[Head]:
    """The losses asked for, or else the model's own, or else cross-entropy on its softmaxes."""
    if choice is not None:
        chosen = choice if isinstance(choice, Mapping) else dict.fromkeys(model.outputs, choice)
        require(chosen, "loss= names no tensor")
        return [_attached(model, name, kind) for name, kind in chosen.items()]
    heads, dialect = [], dialect_of(model)
    for node in model.nodes:
        with located(node):
            if head := _own(node, dialect):
                heads.append(head)
    if heads:
        return heads
    ends = [_source(model, name) for name in model.outputs]
    require(
        ends and all(node and node.op == "Softmax" for node in ends),
        f"the model has no loss layer: attach one with loss=, from {', '.join(PLAIN)}",
    )
    return [_attached(model, name, "softmax") for name in model.outputs]


def _own(node: Node, dialect: Dialect) -> Head | None:
    section = darknet_section(node.origin)
    if node.op == "GaussianYolo":
        raise ModelError("irconv does not implement this layer's loss")
    if node.attrs.get("tree"):
        raise unimplemented(section, "tree", "a class hierarchy")
    if node.op in _DETECTORS:
        if section.text("map"):
            raise unimplemented(section, "map", "a renumbering of the classes")
        return Head(node.output, str(node), node.inputs[0], _DETECTORS[node.op](node, dialect))
    if node.op == "Cost":
        if node.attrs["kind"] not in PLAIN:
            raise unimplemented(section, "type", f"the cost {node.attrs['kind']}")
        loss = plain(node.attrs["kind"], node.attrs["scale"])
    elif node.op == "GridDetection":
        loss = DetectionLoss(node)
    elif node.op == "Classifier" and node.attrs["loss"]:
        loss = plain("softmax")
    elif is_logistic_layer(node):
        loss = plain("logistic")
    else:
        return None
    return Head(node.output, str(node), node.output, loss)


def _source(model: Graph, name: str) -> Node | None:
    """The node that computes a tensor, under whatever names it has had since."""
    node = model.producers.get(name)
    while node and node.op == "Identity":
        node = model.producers.get(node.inputs[0])
    return node


def _attached(model: Graph, name: str, kind: str | CustomFunction) -> Head:
    if name not in model.shapes:
        raise ModelError(f"the model has no tensor {name!r}{suggestion(name, model.shapes)}")
    place = f"the loss on {name!r}"
    if callable(kind):
        return Head(name, place, name, custom(kind))
    if kind not in PLAIN:
        hint = suggestion(str(kind), PLAIN)
        raise ModelError(f"loss {kind!r} is not among {', '.join(PLAIN)}{hint}")
    squash, node = _SQUASHES.get(kind, ""), _source(model, name)
    if node and squash == "Softmax" and node.op == "Classifier":
        return Head(name, place, name, plain(kind))
    if node and node.op == squash:
        if node.attrs.get("axis", 1) % max(len(node.shape), 2) != 1:
            raise ModelError(f"{node}: the softmax loss needs the classes on axis 1")
        return Head(name, place, node.inputs[0], plain(kind), squash)
    return Head(name, place, name, plain(kind), squash)
