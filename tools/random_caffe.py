"""Seeded random Caffe networks, and a comparison of every blob with real Caffe.

    CAFFE_PYTHON=... python tools/random_caffe.py [COUNT [FIRST_SEED]]

Shapes come from Caffe's own formulas and weights from a plain generator, so that nothing here
depends on irconv's reading of a net. Each net runs at a batch other than the declared one.
"""

import sys
from collections.abc import Sequence
from math import ceil, prod, sqrt
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from google.protobuf import text_format

import ir_convert
from agreement import survey
from ir_convert.schema import caffe

Shape = tuple[int, ...]
BATCH = 2


class RandomNet:
    """A directed graph of layers that fit. `maps` holds the blobs that later layers may read."""

    def __init__(self, seed: int) -> None:
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.int, self.choice = self.random.randint, self.random.choice
        self.net, self.stored = caffe.NetParameter(), caffe.NetParameter()
        self.maps: dict[str, Shape] = {"data": (self.int(1, 4), self.int(5, 14), self.int(5, 14))}
        self.inputs = {"data": (BATCH, *self.maps["data"])}
        self.unread: set[str] = set()
        self.net.input.append("data")
        self.net.input_dim.extend((1, *self.maps["data"]))
        kinds = [self.convolution, self.pooling, self.activation] * 3
        kinds += [self.deconvolution, self.batch_norm, self.scale, self.eltwise, self.concat]
        kinds += [self.slice, self.crop, self.normalise, self.tile, self.view, self.im2col]
        self.convolution("data")
        for _ in range(self.int(4, 12)):
            self.choice(kinds)(self.source())
        for _ in range(2):
            ends = [self.classifier, self.reduction, self.pyramid, self.ranking, self.recurrent]
            self.choice(ends)(self.source())

    def source(self) -> str:
        return self.choice(list(self.maps)[-3:])

    def chance(self, share: float = 0.5) -> bool:
        return self.random.random() < share

    def real(self, low: float, high: float) -> float:
        return round(self.random.uniform(low, high), 2)

    def add(
        self,
        kind: str,
        bottoms: Sequence[str],
        shapes: Sequence[Shape | None] = (None,),
        blobs: Sequence[Any] = (),
        in_place: bool = False,
        **settings: Any,
    ) -> str:
        """Add a layer. A top whose shape is None is not offered to later layers."""
        name = f"{kind.lower()}{len(self.net.layer)}"
        # Caffe allows a layer in place only on a blob that nothing has read yet.
        in_place = in_place and bottoms[0] in self.unread
        tops = [bottoms[0] if in_place else name, *(f"{name}_{i}" for i in range(1, len(shapes)))]
        self.net.layer.add(name=name, type=kind, bottom=bottoms, top=tops, **settings)
        stored = self.stored.layer.add(name=name)
        for blob in blobs:
            stored.blobs.add(shape={"dim": blob.shape}, data=blob.ravel().tolist())
        self.unread = self.unread.difference(bottoms).union(tops)
        for top, shape in zip(tops, shapes, strict=True):
            if shape and prod(shape) < 6000:
                self.maps[top] = shape
        return tops[0]

    def weights(self, *shape: int, centre: float = 0) -> Any:
        spread = sqrt(3 / prod(shape[1:])) if len(shape) > 1 and not centre else 0.5
        return np.asarray(centre + self.numbers.uniform(-spread, spread, shape))

    def window(self, sizes: Shape) -> tuple[dict[str, Any], Shape, list[Shape]]:
        """Settings, the kernel, and each axis's (size, extent, stride, pad)."""
        dilation = self.choice([1, 1, 2])
        kernel = [self.int(1, min(4, (size - 1) // dilation + 1)) for size in sizes]
        strides, pads = [self.int(1, 2) for _ in sizes], [self.int(0, k // 2) for k in kernel]
        settings: dict[str, Any] = {"kernel_size": kernel, "stride": strides, "pad": pads}
        if self.chance():
            settings = {
                f"{name.removesuffix('_size')}_{axis}": pair[index]
                for name, pair in settings.items()
                for index, axis in enumerate("hw")
            }
        extents = [dilation * (k - 1) + 1 for k in kernel]
        axes: list[Shape] = list(zip(sizes, extents, strides, pads, strict=True))
        return settings | {"dilation": [dilation]}, tuple(kernel), axes

    def convolution(self, x: str, transposed: bool = False) -> None:
        channels, *sizes = self.maps[x]
        settings, kernel, axes = self.window(tuple(sizes))
        groups = self.choice([1, 1, *(g for g in (2, 3, channels) if channels % g == 0)])
        outputs, has_bias = groups * self.int(1, 3), self.chance(0.7)
        if transposed:
            sizes = [s * (n - 1) + k - 2 * p for n, k, s, p in axes]
            blobs = [self.weights(channels, outputs // groups, *kernel)]
        else:
            sizes = [(n + 2 * p - k) // s + 1 for n, k, s, p in axes]
            blobs = [self.weights(outputs, channels // groups, *kernel)]
        blobs += [self.weights(outputs)] * has_bias
        settings |= {"num_output": outputs, "group": groups, "bias_term": has_bias}
        kind = "Deconvolution" if transposed else "Convolution"
        self.add(kind, [x], [(outputs, *sizes)], blobs, convolution_param=settings)

    def deconvolution(self, x: str) -> None:
        self.convolution(x, transposed=True)

    def im2col(self, x: str) -> None:
        settings, kernel, axes = self.window(self.maps[x][1:])
        sizes = [(n + 2 * p - k) // s + 1 for n, k, s, p in axes]
        shape = (self.maps[x][0] * prod(kernel), *sizes)
        self.add("Im2col", [x], [shape if shape[0] < 20 else None], convolution_param=settings)

    def pooling(self, x: str, with_mask: bool = False) -> None:
        channels, *sizes = self.maps[x]
        settings: dict[str, Any] = {"pool": "MAX" if with_mask else self.choice(["MAX", "AVE"])}
        if self.chance(0.1):
            shape, settings["global_pooling"] = (channels, 1, 1), True
            self.add("Pooling", [x], [shape, *[None] * with_mask], pooling_param=settings)
            return
        kernel, strides = [self.int(1, min(n, 4)) for n in sizes], [self.int(1, 3) for _ in sizes]
        pads, counts, is_whole = [self.int(0, k - 1) * self.chance() for k in kernel], [], True
        for axis, n, k, s, p in zip("hw", sizes, kernel, strides, pads, strict=True):
            settings |= {f"kernel_{axis}": k, f"stride_{axis}": s, f"pad_{axis}": p}
            count = ceil((n + 2 * p - k) / s) + 1
            counts.append(count - (any(pads) and (count - 1) * s >= n + p))
            is_whole &= (counts[-1] - 1) * s < n + p
        shape = (channels, *counts) if is_whole else None  # an empty window gives no real number
        self.add("Pooling", [x], [shape, *[None] * with_mask], pooling_param=settings)

    def activation(self, x: str) -> None:
        shape, is_shared = self.maps[x], self.chance()
        slopes = self.weights(*(() if is_shared else shape[:1]))
        kind, blobs, settings = self.choice(
            [
                *((kind, [], {}) for kind in ("ReLU", "Sigmoid", "TanH", "BNLL", "Dropout")),
                ("ReLU", [], {"relu_param": {"negative_slope": self.real(-0.5, 1.5)}}),
                ("ELU", [], {"elu_param": {"alpha": self.real(0.1, 2)}}),
                ("PReLU", [slopes], {"prelu_param": {"channel_shared": is_shared}}),
                ("Power", [], {"power_param": {"power": self.int(0, 2), "scale": 0.5, "shift": 1}}),
                (
                    "Exp",
                    [],
                    {"exp_param": {"base": self.choice([-1, 2]), "scale": 0.2, "shift": 1}},
                ),
            ]
        )
        top = self.add(kind, [x], [shape], blobs, self.chance(0.7), **settings)
        if self.chance(0.15):
            settings = {"base": self.choice([-1, 10]), "scale": 2, "shift": 0.5}
            self.add("Log", [self.add("AbsVal", [top])], [shape], log_param=settings)

    def batch_norm(self, x: str) -> None:
        shape, factor = self.maps[x], self.choice([1, 999.9])
        blobs = self.weights(shape[0]), self.weights(shape[0], centre=1), np.ones(1)
        settings = {"eps": self.choice([1e-5, 0.01])}
        if self.chance(0.2):
            settings = {"eps": 0.01, "use_global_stats": False}
        scaled = [blob * factor for blob in blobs]
        top = self.add("BatchNorm", [x], [shape], scaled, self.chance(), batch_norm_param=settings)
        if self.chance(0.7):
            blobs = self.weights(shape[0], centre=1), self.weights(shape[0])
            self.add("Scale", [top], [shape], blobs, True, scale_param={"bias_term": True})

    def scale(self, x: str) -> None:
        shape, axis = self.maps[x], self.int(1, 3)
        count = self.int(-1, 4 - axis)
        spanned = shape[axis - 1 :][: None if count < 0 else count]
        settings = {"axis": self.choice([axis, axis - 4]), "num_axes": count}
        blobs = [self.weights(*spanned, centre=1)]
        kind = self.choice(["Scale", "Bias"])
        self.add(kind, [x], [shape], blobs, self.chance(), **{f"{kind.lower()}_param": settings})

    def eltwise(self, x: str) -> None:
        alike = [name for name, shape in self.maps.items() if shape == self.maps[x]]
        bottoms = [x, *self.random.choices(alike, k=self.int(1, 2))]
        settings: dict[str, Any] = {"operation": self.choice(["SUM", "SUM", "PROD", "MAX"])}
        if settings["operation"] == "SUM" and self.chance():
            settings["coeff"] = [self.choice([1, 0.5, -0.3, 2]) for _ in bottoms]
        self.add("Eltwise", bottoms, [self.maps[x]], eltwise_param=settings)

    def resized(self, x: str, axis: int, size: int) -> Shape:
        return (*self.maps[x][: axis - 1], size, *self.maps[x][axis:])

    def concat(self, x: str) -> None:
        axis = self.int(1, 3)
        alike = [y for y in self.maps if self.resized(y, axis, 0) == self.resized(x, axis, 0)]
        bottoms = [x, *self.random.choices(alike, k=self.int(0, 2))]
        shape = self.resized(x, axis, sum(self.maps[y][axis - 1] for y in bottoms))
        self.add("Concat", bottoms, [shape], concat_param={"axis": self.choice([axis, axis - 4])})

    def slice(self, x: str) -> None:
        axis = self.int(1, 3)
        size = self.maps[x][axis - 1]
        if size > 1:
            point = self.int(1, size - 1)
            settings = {"axis": axis, "slice_point": [] if 2 * point == size else [point]}
            shapes = [self.resized(x, axis, part) for part in (point, size - point)]
            self.add("Slice", [x], shapes, slice_param=settings)

    def crop(self, x: str) -> None:
        shape, axis = self.maps[x], self.int(1, 3)
        room = {
            name: [a - b for a, b in zip(shape, other, strict=True)][axis - 1 :]
            for name, other in self.maps.items()
        }
        like = self.choice([name for name, spare in room.items() if min(spare) >= 0])
        settings = {"axis": axis, "offset": [self.int(0, spare) for spare in room[like]]}
        result = (*shape[: axis - 1], *self.maps[like][axis - 1 :])
        self.add("Crop", [x, like], [result], crop_param=settings)

    def normalise(self, x: str) -> None:
        lrn = {"local_size": self.choice([1, 3, 5]), "alpha": self.real(0, 2), "k": self.real(1, 2)}
        lrn |= {"beta": self.real(0.3, 1), "norm_region": self.int(0, 1)}
        mvn = {"across_channels": self.chance(), "normalize_variance": self.chance(), "eps": 0.1}
        kind, settings = self.choice(
            [("LRN", lrn), ("MVN", mvn), ("Softmax", {"axis": self.int(1, 3)})]
        )
        self.add(kind, [x], [self.maps[x]], **{f"{kind.lower()}_param": settings})

    def tile(self, x: str) -> None:
        axis, tiles = self.int(1, 3), self.choice([1, 2, 5])
        shape = self.resized(x, axis, self.maps[x][axis - 1] * tiles)
        self.add("Tile", [x], [shape], tile_param={"axis": axis, "tiles": tiles})

    def view(self, x: str) -> None:
        """Layers whose tops share their bottom's memory, which a later one may rewrite."""
        channels, height, width = self.maps[x]
        if x == "data" or self.chance(0.3):
            self.add("Flatten", [x], flatten_param={"axis": 1, "end_axis": self.int(1, 3)})
        elif self.chance():
            self.add("Split", [x], [self.maps[x]] * 2)
        else:
            settings = {"axis": 1, "num_axes": 2, "shape": {"dim": [-1]}}
            merged = self.add("Reshape", [x], reshape_param=settings)
            settings = {"axis": -3, "shape": {"dim": [height, -1, channels]}}
            self.add("Reshape", [merged], [(height, width, channels)], reshape_param=settings)

    def classifier(self, x: str) -> None:
        axis, outputs, transpose = self.int(1, 3), self.int(2, 6), self.chance(0.3)
        matrix = self.weights(outputs, prod(self.maps[x][axis - 1 :]))
        blobs = [matrix.T if transpose else matrix, self.weights(outputs)]
        settings = {"num_output": outputs, "axis": axis, "transpose": transpose}
        self.add(
            "Softmax", [self.add("InnerProduct", [x], blobs=blobs, inner_product_param=settings)]
        )

    def reduction(self, x: str) -> None:
        settings = {"operation": self.int(1, 4), "axis": self.int(0, 3), "coeff": self.real(1, 2)}
        # Sums that cancel would leave only rounding to compare.
        self.add("Reduction", [self.add("Sigmoid", [x])], reduction_param=settings)

    def pyramid(self, x: str) -> None:
        side = min(self.maps[x][1:])
        settings = {"pyramid_height": 1 + (side > 3) + (side > 9), "pool": self.int(0, 1)}
        self.add("SPP", [x], spp_param=settings)

    def ranking(self, _: str) -> None:
        """Layers that rounding could flip, so they read the input, or its ties."""
        x = "data"
        if self.chance():
            x = self.add("Threshold", [x], [self.maps[x]], threshold_param={"threshold": 0.3})
        settings = {"top_k": self.int(1, 3), "out_max_val": self.chance()}
        self.add(
            "ArgMax", [x], argmax_param=settings | self.choice([{}, {"axis": 2}, {"axis": -1}])
        )
        self.pooling(x, with_mask=True)

    def recurrent(self, _: str) -> None:
        """A recurrent layer on inputs of its own, whose batch is their second axis."""
        steps, depth, size = self.int(1, 4), self.int(1, 4), self.int(1, 4)
        kind, is_exposed, has_static = self.choice(["LSTM", "RNN"]), self.chance(), self.chance()
        rows, states = (4 * size, 2) if kind == "LSTM" else (size, 1)
        shapes = [(steps, 3, depth), (steps, 3), *[(3, 5)] * has_static]
        shapes += [(1, 3, size)] * states * is_exposed
        names = [f"sequence{len(self.net.layer)}_{index}" for index in range(len(shapes))]
        self.inputs |= zip(names, shapes, strict=True)
        declared = {"shape": [{"dim": shape} for shape in shapes]}
        self.net.layer.add(name=names[0], type="Input", top=names, input_param=declared)
        blobs = [(rows, depth), (rows,), *[(rows, 5)] * has_static, (rows, size)]
        blobs += [(size, size), (size,)] if kind == "RNN" else []
        settings = {"num_output": size, "expose_hidden": is_exposed}
        tops = [None] * (1 + states * is_exposed)
        self.add(kind, names, tops, [self.weights(*x) for x in blobs], recurrent_param=settings)


def write_net(seed: int, folder: Path) -> tuple[tuple[Path, Path], dict[str, Any], list[str]]:
    """Write a random net. Returns its two files, inputs for it, and the names of all its blobs."""
    made, files = RandomNet(seed), (folder / "net.prototxt", folder / "net.caffemodel")
    files[0].write_text(text_format.MessageToString(made.net))
    files[1].write_bytes(made.stored.SerializeToString())
    inputs = {
        name: made.numbers.uniform(-1, 1, shape).astype(np.float32)
        for name, shape in made.inputs.items()
    }
    tops = (top for layer in made.net.layer for top in layer.top if top not in inputs)
    return files, inputs, list(dict.fromkeys(tops))


def difference(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest value. Empty windows must match as such."""
    is_real = np.abs(expected) < 1e38
    if found.shape != expected.shape or not np.array_equal(np.abs(found) < 1e38, is_real):
        return np.inf
    gaps, sizes = np.abs(found[is_real] - expected[is_real]), np.abs(expected[is_real])
    return float(gaps.max(initial=0) / sizes.max(initial=0.1))


def disagreement(seed: int, folder: Path) -> tuple[float, str]:
    """The blob that differs most from real Caffe's, and by how much."""
    from ir_convert.originals import caffe as original

    files, inputs, blobs = write_net(seed, folder)
    ours = ir_convert.Session(ir_convert.load(*files, outputs=blobs)).run(inputs)
    theirs = original.run(*files, inputs, blobs)
    return max((difference(ours[name], theirs[name]), name) for name in blobs)


if __name__ == "__main__":
    sys.exit(survey(disagreement, *map(int, sys.argv[1:])))
