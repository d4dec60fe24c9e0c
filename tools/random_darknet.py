"""Seeded random darknet networks, and a comparison of every layer with real darknet.

    python tools/random_darknet.py [COUNT [FIRST_SEED]]

The nets are in the dialect of the installed libdarknet (or DARKNET_LIBRARY). They leave out what
is broken in darknet's CPU code itself, as docs/darknet.md lists.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import ir_convert
from agreement import survey
from ir_convert.frontends.darknet.activations import ACTIVATIONS
from ir_convert.frontends.darknet.cfg import format_section
from ir_convert.frontends.darknet.dialect import ALEXEYAB, DIALECTS

Shape = tuple[int, int, int]
Layer = tuple[str, dict[str, Any]]
Drawn = tuple[str, dict[str, Any], Shape]
"""A section's type and keys, and its result's channels, height and width."""

_COMMON = sorted(ACTIVATIONS.keys() - ALEXEYAB.own_activations)
_CONV_ONLY = ["gelu", "hard_mish", "mish", "normalize_channels_softmax_maxval", "swish"]


class Chain:
    """Draws layers that fit, working out their shapes by darknet's formulas and not by ours."""

    def __init__(self, seed: int, dialect: str) -> None:
        self.random, self.is_alexeyab = Random(seed), dialect == ALEXEYAB.name
        pick = self.random.randint
        self.input: Shape = (pick(1, 4), pick(6, 20), pick(6, 20))
        self.shapes: list[Shape] = []
        self.layers: list[Layer] = []
        self.add(self.convolutional)
        kinds = [self.convolutional] * 4 + [self.maxpool, self.route, self.shortcut] * 2
        kinds += [self.upsample, self.reorg, self.crop, self.pointwise, self.local]
        kinds += [self.product] if self.is_alexeyab else []
        for _ in range(pick(3, 12)):
            self.add(self.random.choice(kinds))
        self.random.choice([self.classifier, self.detector, lambda: None])()

    def add(self, draw: Callable[[int, int, int], Drawn | None]) -> None:
        """Keep the drawn layer if it has a sensible size."""
        drawn = draw(*(self.shapes[-1] if self.shapes else self.input))
        if drawn:
            kind, keys, shape = drawn
            if min(shape) > 0 and np.prod(shape) < 20_000:
                self.layers.append((kind, keys))
                self.shapes.append(shape)

    def activation(self) -> str:
        return self.random.choice(_COMMON)

    def convolutional(self, c: int, h: int, w: int) -> Drawn:
        random = self.random
        groups = random.choice([g for g in (1, 1, 1, 2, 3, c) if c % g == 0])
        size, filters = random.randint(1, min(5, h, w)), groups * random.randint(1, 4)
        stride = random.randint(1, 3) if size > 1 else 1
        keys = {"filters": filters, "size": size, "stride": stride, "groups": groups}
        keys |= {"batch_normalize": random.randint(0, 1), "activation": self.activation()}
        keys |= random.choice([{}, {"pad": 1}, {"padding": random.randint(0, size - 1)}])
        padding = size // 2 if "pad" in keys else keys.get("padding", 0)
        down = across = stride
        if self.is_alexeyab and size > 1:
            down, across = random.randint(1, 2), random.randint(1, 2)
            keys |= {"stride_y": down, "stride_x": across}
            keys["activation"] = random.choice([keys["activation"], *_CONV_ONLY])
            if 2 * padding == size - 1:
                keys["dilation"] = random.randint(1, 2)
        shape = (
            filters,
            (h + 2 * padding - size) // down + 1,
            (w + 2 * padding - size) // across + 1,
        )
        return "convolutional", keys, shape

    def maxpool(self, c: int, h: int, w: int) -> Drawn:
        size, stride = self.random.randint(1, min(5, h, w)), self.random.randint(1, 3)
        keys = {"size": size, "stride": stride}
        if self.random.random() < 0.4:
            keys["padding"] = self.random.randint(0, size - 1)
        slack = keys.get("padding", size - 1) - size
        kind = self.random.choice(["maxpool", "local_avgpool" if self.is_alexeyab else "max"])
        return kind, keys, (c, (h + slack) // stride + 1, (w + slack) // stride + 1)

    def route(self, c: int, h: int, w: int) -> Drawn:
        first = self.random.randrange(len(self.shapes))
        alike = [i for i, shape in enumerate(self.shapes) if shape[1:] == self.shapes[first][1:]]
        picked = [first, *self.random.choices(alike, k=self.random.randint(0, 2))]
        written = (i - len(self.shapes) * self.random.randint(0, 1) for i in picked)
        keys: dict[str, object] = {"layers": ",".join(map(str, written))}
        channels = sum(self.shapes[i][0] for i in picked)
        if self.is_alexeyab and all(self.shapes[i][0] % 2 == 0 for i in picked):
            keys |= {"groups": 2, "group_id": self.random.randint(0, 1)}
            channels //= 2
        return "route", keys, (channels, *self.shapes[first][1:])

    def shortcut(self, c: int, h: int, w: int) -> Drawn:
        def fits(other: Shape) -> bool:
            if self.is_alexeyab:
                return other[1:] == (h, w) and other[0] >= c
            return (other[1] // h, h // other[1]) == (other[2] // w, w // other[2])

        source = self.random.choice([i for i, shape in enumerate(self.shapes) if fits(shape)])
        keys = {"from": source, "activation": self.activation()}
        if self.random.random() < 0.4:
            weighted = {
                "weights_type": self.random.choice(["per_feature", "per_channel"]),
                "weights_normalization": self.random.choice(["relu", "softmax"]),
            }
            keys |= weighted if self.is_alexeyab else {"alpha": 0.5, "beta": -1.25}
        return "shortcut", keys, (c, h, w)

    def product(self, c: int, h: int, w: int) -> Drawn:
        source = self.random.choice(
            [i for i, shape in enumerate(self.shapes) if shape == (c, h, w)]
        )
        return "sam", {"from": source}, (c, h, w)

    def upsample(self, c: int, h: int, w: int) -> Drawn:
        stride = self.random.choice([2, 3, -2] if h % 2 == w % 2 == 0 else [2, 3])
        shape = (c, h * stride, w * stride) if stride > 0 else (c, h // 2, w // 2)
        return "upsample", {"stride": stride, "scale": self.random.choice([1, 0.5])}, shape

    def reorg(self, c: int, h: int, w: int) -> Drawn | None:
        if c % 4:
            keys = {"flatten": 1, "reverse": self.random.randint(0, 1)}
            return None if self.is_alexeyab else ("reorg", keys, (c, h, w))
        if h % 2 or w % 2:
            return "reorg", {"stride": 2, "reverse": 1}, (c // 4, h * 2, w * 2)
        return "reorg", {"stride": 2}, (c * 4, h // 2, w // 2)

    def crop(self, c: int, h: int, w: int) -> Drawn:
        rows, columns = self.random.randint(h // 2 + 1, h), self.random.randint(w // 2 + 1, w)
        keys = {"crop_height": rows, "crop_width": columns, "noadjust": self.random.randint(0, 1)}
        return "crop", keys, (c, rows, columns)

    def pointwise(self, c: int, h: int, w: int) -> Drawn:
        choices = [("activation", {"activation": self.activation()}), ("dropout", {})]
        if c > 2:
            choices.append(("normalization", {"size": self.random.randint(1, 5), "alpha": 0.001}))
        return *self.random.choice(choices), (c, h, w)

    def local(self, c: int, h: int, w: int) -> Drawn | None:
        # darknet reserves a quarter of the scratch memory that [local] uses, so an earlier
        # convolution has to have asked for enough.
        reserved = self.layers[0][1]["size"] ** 2 * np.prod(self.shapes[0][1:])
        if 9 * c * h * w > reserved:
            return None
        filters, stride = self.random.randint(1, 3), self.random.randint(1, 2)
        keys = {"filters": filters, "size": 3, "stride": stride, "pad": 1, "activation": "leaky"}
        return ("local", keys, (filters, (h - 1) // stride + 1, (w - 1) // stride + 1))

    def classifier(self) -> None:
        if self.random.random() < 0.5:
            self.layers.append(("avgpool", {}))
        keys = {"output": 6, "batch_normalize": self.random.randint(0, 1)}
        self.layers.append(("connected", keys | {"activation": self.activation()}))
        self.layers.append(("softmax", {"groups": self.random.choice([1, 2]), "temperature": 2}))

    def detector(self) -> None:
        self.layers.append(("convolutional", {"filters": 16, "size": 1, "activation": "linear"}))
        keys = {"classes": 3, "num": 2, "anchors": "1,2,3,4"}
        if self.is_alexeyab:
            self.layers.append(("yolo", keys | {"scale_x_y": 1.1}))
        else:
            region = "region", keys | {"softmax": self.random.randint(0, 1)}
            self.layers.append(self.random.choice([("yolo", keys), region]))


def write_net(seed: int, folder: Path, dialect: str = "pjreddie") -> tuple[Path, Path]:
    """Write a random cfg and weights for it."""
    chain, cfg, weights = Chain(seed, dialect), folder / "net.cfg", folder / "net.weights"
    net = dict(zip(("channels", "height", "width"), chain.input, strict=True))
    cfg.write_text("\n".join(format_section(*layer) for layer in [("net", net), *chain.layers]))
    random, numbers = np.random.default_rng(seed), []
    # Only the sizes and ranges come from our reading: a wrong order would put numbers elsewhere
    # in darknet, and show.
    for name, parameter in ir_convert.load(cfg, dialect=dialect).parameters.items():
        if parameter.kind != "constant":
            spread = np.sqrt(3 / parameter.data[0].size) if parameter.data.ndim > 1 else 0.5
            centre = name.endswith(("variance", "gain"))
            numbers.append(centre + random.uniform(-spread, spread, parameter.data.size))
    header = np.array([*DIALECTS[dialect].version, 0, 0], "<i4")
    weights.write_bytes(header.tobytes() + np.concatenate(numbers).astype("<f4").tobytes())
    return cfg, weights


def disagreement(seed: int, folder: Path) -> tuple[float, str]:
    """The worst layer's largest difference from darknet, as a share of its largest value."""
    from ir_convert.originals import darknet

    files = write_net(seed, folder, darknet.fork())
    layers = [x for x in ir_convert.load(*files).shapes if x.removeprefix("layer_").isdigit()]
    model = ir_convert.load(*files, outputs=layers)
    x = np.random.default_rng(seed).uniform(-1, 1, (2, *model.inputs["data"][1:]))
    ours, theirs = ir_convert.Session(model).run(x), darknet.run(*files, {"data": x})
    gaps = {
        name: np.abs(ours[name].ravel() - theirs[name].ravel()).max()
        / max(np.abs(theirs[name]).max(), 1e-3)
        for name in layers
    }
    return max((float(np.nan_to_num(gap, nan=np.inf)), name) for name, gap in gaps.items())


if __name__ == "__main__":
    sys.exit(survey(disagreement, *map(int, sys.argv[1:])))
