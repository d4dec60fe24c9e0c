"""The augmentation that a cfg asks for, with darknet's defaults."""

from dataclasses import MISSING, dataclass, fields
from math import ceil
from random import Random
from typing import Any, Literal

from ir_convert.errors import located, require, warn
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import PJREDDIE
from ir_convert.frontends.darknet.heads import DETECTORS
from ir_convert.graph import Graph
from ir_convert.training.data.chance import below, factor
from ir_convert.training.settings import dialect_of, net_section

Mix = Literal["mixup", "cutmix", "mosaic"]
Size = tuple[int, int]

_MIXES: dict[int, tuple[Mix, ...]] = {
    0: (),
    1: ("mixup",),
    2: ("cutmix",),
    3: ("mosaic",),
    4: ("cutmix", "mosaic"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Fields with a default are named after the cfg's keys, and that default turns them off."""

    shape: tuple[int, ...]
    """The input's channels, height and width."""
    pjreddie: bool
    """Whether to follow that fork where the two differ."""
    flip: bool = False
    hue: float = 0
    saturation: float = 1
    exposure: float = 1
    blur: int = 0
    mix: tuple[Mix, ...] = ()
    random: float = 0

    @property
    def largest_size(self) -> Size:
        """The largest height and width that `random` gives the input."""
        return self.shape[1], self.shape[2]

    @property
    def detail(self) -> int:
        """The most pixels that an image's shorter side can have use for."""
        return max(self.largest_size)

    def __str__(self) -> str:
        """What is switched on."""
        words: list[str] = [*self.mix]
        for field in fields(self):
            key, value = field.name, getattr(self, field.name)
            if key != "mix" and field.default not in (MISSING, value):
                words.append(key if value is True else f"{key}={value:g}")
        return ", ".join(words) or "none"


@dataclass(frozen=True, kw_only=True)
class ClassifierRecipe(Recipe):
    min_ratio: float = 1
    """The least size of an image's shorter side, over that of the square cut from it."""
    max_ratio: float = 1
    angle: float = 0
    aspect: float = 1
    label_smooth_eps: float = 0

    @property
    def largest_size(self) -> Size:
        return (448, 448) if self.random else super().largest_size

    @property
    def detail(self) -> int:
        return ceil(super().detail * max(self.min_ratio, self.max_ratio, 1))

    def size_at(self, update: int, updates: int, seed: int) -> Size:
        """The input's height and width, once `update` of all the `updates` are done."""
        if not self.random:
            return self.largest_size
        side = 128 + 32 * below(11, Random(f"{seed} size {update // 40}"))
        return side, side


@dataclass(frozen=True, kw_only=True)
class DetectorRecipe(Recipe):
    max_boxes: int
    resize_step: int
    jitter: float = 0
    resize: float = 1
    letter_box: bool = False
    gaussian_noise: int = 0

    @property
    def largest_size(self) -> Size:
        if not self.random:
            return super().largest_size
        return (608, 608) if self.pjreddie else self._scaled(max(self._spread, 1 / self._spread))

    def size_at(self, update: int, updates: int, seed: int) -> Size:
        """`random` picks a size every ten updates, and ends on the largest."""
        start, ending = update - update % 10, 200 if self.pjreddie else 100
        # AlexeyAB's fork also starts on it, so that a lack of memory shows at once.
        is_opening = start == 0 and not self.pjreddie
        if not self.random or is_opening or start > updates - ending:
            return self.largest_size
        random = Random(f"{seed} size {start}")
        if self.pjreddie:
            side = 320 + 32 * below(10, random)
            return side, side
        scale, declared = factor(self._spread, random), super().largest_size
        size = self._scaled(scale)
        is_rounded_past = scale < 1 and (size[0] > declared[0] or size[1] > declared[1])
        return declared if is_rounded_past else size

    @property
    def _spread(self) -> float:
        return 1.4 if self.random == 1 else self.random

    def _scaled(self, scale: float) -> Size:
        step = self.resize_step
        height, width = (int(scale * side / step + 1.5) * step for side in self.shape[1:])
        return height, width


def read_recipe(model: Graph) -> ClassifierRecipe | DetectorRecipe:
    net, shape = net_section(model), next(iter(model.inputs.values()))[1:]
    heads = [x.origin for x in model.nodes if x.origin and x.origin.type in DETECTORS]
    with located("[net]"):
        require(len(shape) == 3, "training on images needs channels, height and width")
        require(shape[0] in (1, 3), f"images have 1 or 3 channels, and this input has {shape[0]}")
        settings: dict[str, Any] = {
            "shape": shape,
            "pjreddie": dialect_of(model) is PJREDDIE,
            "flip": net.integer("flip", 1) != 0,
            "hue": _within(net, "hue", 0, -1, 1),
            "saturation": _factor(net, "saturation"),
            "exposure": _factor(net, "exposure"),
            "blur": int(_within(net, "blur", 0, 0, 1000)),
            "mix": _mix(net),
        }
        if not heads:
            return _for_classifier(net, settings)
        _ignore(net, "detector", angle=0, aspect=1, cutmix=0, label_smooth_eps=0, random=0)
        settings |= {
            "mix": tuple(kind for kind in settings["mix"] if kind != "cutmix"),
            "resize_step": int(_within(net, "resize_step", 32, 1, 1024)),
            "letter_box": net.flag("letter_box"),
            "gaussian_noise": max(0, min(net.integer("gaussian_noise", 0), 127)),
        }
    with located(heads[-1]):  # darknet takes these from the last head alone
        head = Section.of(heads[-1])
        usual_boxes = (30 if head.type == "region" else 90) if settings["pjreddie"] else 200
        return DetectorRecipe(
            **settings,
            random=_within(head, "random", 1, 0.1, 10) if head.real("random", 0) else 0,
            max_boxes=int(_within(head, "max", usual_boxes, 1, 100_000)),
            jitter=_within(head, "jitter", 0.2, 0, 0.9),
            resize=_factor(head, "resize"),
        )


def _for_classifier(net: Section, settings: dict[str, Any]) -> ClassifierRecipe:
    _ignore(net, "classifier", center=0, gaussian_noise=0, letter_box=0)
    width: int = settings["shape"][2]
    side: int = max(settings["shape"][1:])

    def ratio(end: str, default: int) -> float:
        crop = _within(net, f"{end}_crop", default, 1, 1e6)
        return _within(net, f"{end}_ratio", crop / width, 1e-6, 1e6) * width / side

    # darknet would also zoom in by up to 2 for a cfg that never mentions cropping.
    zoom = 2 if net.values.keys() & {"min_crop", "min_ratio"} else 1
    return ClassifierRecipe(
        **settings,
        random=net.flag("random"),
        min_ratio=ratio("min", width),
        max_ratio=ratio("max", zoom * width),
        angle=_within(net, "angle", 0, -360, 360),
        aspect=_factor(net, "aspect"),
        label_smooth_eps=_within(net, "label_smooth_eps", 0, 0, 1),
    )


def _mix(net: Section) -> tuple[Mix, ...]:
    """`cutmix=` and `mosaic=` outrank the number in `mixup=`."""
    own_keys: tuple[Mix, ...] = ("cutmix", "mosaic")
    return tuple(filter(net.flag, own_keys)) or _MIXES[int(_within(net, "mixup", 0, 0, 4))]


def _within(section: Section, key: str, default: float, low: float, high: float) -> float:
    value = section.real(key, default)
    if not low <= value <= high:
        raise section.fault(key, f"must be from {low:g} to {high:g}")
    return value


def _factor(section: Section, key: str) -> float:
    return _within(section, key, 1, 0.01, 100)


def _ignore(net: Section, task: str, **neutral: float) -> None:
    for key, value in neutral.items():
        if net.real(key, value) != value:
            warn(f"[net] {key}={net.values[key][:40]} does nothing for a {task}, as in darknet")
