"""What kind of model a graph is, and the settings with which its framework reads the result."""

from dataclasses import dataclass
from math import prod

from ir_convert.errors import require
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.graph import Graph, Node

_DARKNET_HEADS = ("GaussianYolo", "GridDetection", "Region", "Yolo")


def dialect_of(model: Graph) -> str | None:
    """darknet's fork, if the model came from darknet."""
    darknet = model.metadata.get("darknet")
    return darknet.get("dialect") if isinstance(darknet, dict) else None


def darknet_heads(model: Graph) -> list[Node]:
    """The outputs that darknet makes boxes from, in the order of the layers."""
    return [n for n in model.nodes if n.op in _DARKNET_HEADS and n.output in model.outputs]


def ssd_output(model: Graph) -> Node | None:
    """The output of Caffe's DetectionOutput: rows of image, class, score and corners."""
    outputs = (model.producers.get(name) for name in model.outputs)
    return next((node for node in outputs if node and node.op == "DetectionOutput"), None)


def is_detector(model: Graph) -> bool:
    return bool(darknet_heads(model) or ssd_output(model))


def class_count(model: Graph) -> int | None:
    """How many classes the model tells apart, if its graph shows that."""
    if heads := darknet_heads(model):
        return int(max(head.attrs["classes"] for head in heads))
    if ssd := ssd_output(model):
        return int(ssd.attrs["classes"])
    shapes = list(model.outputs.values())
    return prod(shapes[0][1:]) if len(shapes) == 1 else None


@dataclass(frozen=True)
class Selection:
    """Which boxes are reported."""

    threshold: float
    overlap: float
    """Of two boxes of a class that overlap more, the worse is dropped. 0 keeps all."""
    distance_power: float = 0.0

    @classmethod
    def of(cls, model: Graph, threshold: float | None, nms: float | None) -> Selection:
        """The defaults of the model's own framework, where an argument is None."""
        for name, value in {"threshold": threshold, "nms": nms}.items():
            require(value is None or 0 <= value <= 1, f"{name} must be 0 to 1, not {value}")
        heads = darknet_heads(model)
        usual = cls(0.5, 0.45)
        if not heads and (ssd := ssd_output(model)):
            usual = cls(max(0.5, ssd.attrs["threshold"]), ssd.attrs["overlap"])
        elif heads and heads[-1].op == "GridDetection":
            usual = cls(0.2, 0.4)
        elif heads and dialect_of(model) != "pjreddie":
            usual = cls(0.25, 0.45, _distance_power(heads[-1]))
        return cls(
            usual.threshold if threshold is None else threshold,
            usual.overlap if nms is None else nms,
            usual.distance_power,
        )


def _distance_power(head: Node) -> float:
    if head.op == "Region" or not head.origin:
        return 0.0
    section = Section.of(head.origin)
    kind = section.text("nms_kind")  # darknet takes any other word as the default
    if kind != "diounms":
        return 0.6 if kind == "greedynms" else 0.0
    if (power := section.real("beta_nms", 0.6)) <= 0:
        raise section.fault("beta_nms", "must be above 0")
    return power
