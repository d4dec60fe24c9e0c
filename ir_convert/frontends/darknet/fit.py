"""Work out why a weights file is not the length that its cfg calls for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ir_convert.errors import ModelError
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.heads import DETECTORS
from ir_convert.frontends.darknet.network import Network
from ir_convert.frontends.darknet.weights import WeightsFile


@dataclass(frozen=True)
class Misfit:
    error: ModelError
    whole_layers: int | None = None
    """If the file ends between two layers, the index of the first that it lacks."""
    replaced: dict[int, int] = field(default_factory=dict)
    """If it fits another class count, the size there of each layer that depends on the count."""


def diagnose(net: Network, layers: Sequence[Section], weights: WeightsFile, cfg: str) -> Misfit:
    sizes = Counter[int]()
    for slot in net.slots:
        sizes[slot.layer] += slot.size
    found, expected = weights.numbers.size, sizes.total()
    message = f"{weights.path} holds {found:,} numbers, and {cfg} calls for {expected:,}"
    ends = dict(zip(sizes, accumulate(sizes.values()), strict=True))
    short = next((layer for layer, end in ends.items() if end > found), None)
    if short is not None:
        message += f": they run out in layer {short}, [{layers[short].type}]"
        message += f" on line {layers[short].line}"
    fine_tune = "To train from it, use `irconv train` or load(..., partial=True)"
    if weights.stray_bytes:
        return Misfit(ModelError(f"{message}. It ends inside a number, so it was cut or damaged"))
    if short is not None and found == ends[short] - sizes[short] > 0:
        cause = "It ends exactly before that layer, so it is probably a backbone-only file"
        return Misfit(ModelError(f"{message}. {cause}. {fine_tune}"), whole_layers=short)
    classes, per_class = _class_costs(net, layers, sizes)
    if per_class:
        more, rest = divmod(found - expected, sum(per_class.values()))
        if not rest and classes + more > 0:
            cause = f"That is the size for {classes + more} classes, and the cfg has {classes}"
            replaced = {layer: sizes[layer] + more * cost for layer, cost in per_class.items()}
            return Misfit(ModelError(f"{message}. {cause}. {fine_tune}"), replaced=replaced)
    cause = "It is for another cfg" if short is None else "It was cut short, or is for another cfg"
    return Misfit(ModelError(f"{message}. {cause}"))


def _class_costs(
    net: Network, layers: Sequence[Section], sizes: Counter[int]
) -> tuple[int, dict[int, int]]:
    """The class count, and how many numbers one more class adds to each layer that has them."""
    classes, costs = 0, {}
    outputs = {slot.layer: slot.shape[0] for slot in net.slots if slot.name.endswith(".bias")}
    feeder = None
    for index, section in enumerate(layers[: net.index]):
        feeder = index if index in outputs else feeder
        if feeder is None or section.type not in (*DETECTORS, "softmax"):
            continue
        if section.type == "softmax":
            classes, share = outputs[feeder], 1
        elif section.type == "detection":
            classes, share = section.integer("classes", 1), section.integer("side", 7) ** 2
        else:
            classes = section.integer("classes", 20)
            share = outputs[feeder] // (classes + (9 if section.type == "Gaussian_yolo" else 5))
        costs[feeder] = share * sizes[feeder] // outputs[feeder]
    return classes, {layer: cost for layer, cost in costs.items() if cost}
