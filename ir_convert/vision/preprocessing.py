"""What a model expects of its input: the resizing, the channel order, the mean and the scale."""

import base64
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.errors import ModelError, require
from ir_convert.files import StrPath
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.graph import Array, Graph
from ir_convert.shapes import describe, pinned
from ir_convert.vision.heads import darknet_heads, dialect_of, is_detector
from ir_convert.vision.resizing import Fit, Resizing

if TYPE_CHECKING:
    from ir_convert.vision.images import ImageLike

Mean = ArrayLike | StrPath
"""One value, one for each channel, a mean image, or a .binaryproto or .npy file of those."""
MARGIN = 127.5
"""The grey of a letterbox."""
_LARGEST = float(np.finfo(np.float32).max)
_FITS: tuple[Fit, ...] = get_args(Fit)


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Resize, put the channels in order, then (pixel - mean) * scale on pixels of 0 to 255."""

    shape: tuple[int, int, int]
    """The input's channels, height and width."""
    resizing: Resizing
    bgr: bool
    mean: Array
    """(channels, 1, 1), or a whole image of `shape`, in the network's channel order."""
    scale: float

    @classmethod
    def of(
        cls,
        model: Graph,
        *,
        letterbox: bool | None = None,
        mean: Mean | None = None,
        scale: float | None = None,
        bgr: bool | None = None,
    ) -> Preprocessing:
        """What the model's own framework does, except where an argument says otherwise."""
        channels, height, width = pinned(model.inputs[image_input(model)][1:])
        require(
            channels in (1, 3, 4), f"the model takes {channels} channels, and images have 1, 3 or 4"
        )
        known = _stated(model)
        if known is None and mean is None and scale is None:
            raise ModelError(
                "the model's files do not say how it wants its pixels: give the mean and the "
                "scale it was trained with (mean=, scale=; --mean, --scale), as in --mean "
                "104,117,123. Give --mean 0 for plain pixels of 0 to 255"
            )
        known = known or {}
        means = _means(_stated_mean(known) if mean is None else mean, channels)
        canvas = None
        if means.shape[1:] not in ((1, 1), (height, width)):
            canvas, means = (means.shape[1], means.shape[2]), _centre(means, height, width)
        scale = float(known.get("scale", 1) if scale is None else scale)
        require(0 < abs(scale) <= _LARGEST, f"the scale cannot be {scale}")
        if bgr is None:
            bgr = bool(known.get("bgr", model.metadata.get("source") == "caffe"))
        fit = choose_fit(model, letterbox)
        as_darknet = dialect_of(model) or known.get("sampling") == "darknet"
        resizing = Resizing(
            fit, "darknet" if as_darknet else "opencv", canvas if fit == "stretch" else None
        )
        return cls((channels, height, width), resizing, bgr and channels > 1, means, scale)

    @property
    def channel_order(self) -> list[int]:
        """For each of the network's channels, which of the image's it is."""
        return ([2, 1, 0, 3] if self.bgr else [0, 1, 2, 3])[: self.shape[0]]

    def __call__(self, images: Iterable[ImageLike]) -> tuple[Array, Array]:
        """A batch for the network, and the height and width of each image."""
        from ir_convert.vision.images import read_image

        batch, sizes = [], []
        for image in images:
            pixels = read_image(image, self.shape[0])
            planes = self.resizing(pixels, *self.shape[1:], MARGIN)[self.channel_order]
            batch.append((planes - self.mean) * np.float32(self.scale))
            sizes.append(pixels.shape[:2])
        require(batch, "no images were given")
        return np.stack(batch), np.array(sizes, np.float32)

    def as_metadata(self) -> dict[str, Any]:
        """The value of the "preprocess" key."""
        facts: dict[str, Any] = {
            "fit": self.resizing.fit,
            "sampling": self.resizing.sampling,
            "bgr": self.bgr,
            "mean": [float(str(value)) for value in self.mean.mean(axis=(1, 2))],
            "scale": self.scale,
        }
        if self.mean.shape[1:] != (1, 1):
            # The margin is cut off again on reading; it only records the size to stretch to.
            spare = np.subtract(self.resizing.canvas or self.shape[1:], self.shape[1:])
            whole = np.pad(self.mean, [(0, 0), *((n // 2, n - n // 2) for n in spare)], "edge")
            data = base64.b64encode(whole.astype("<f4").tobytes()).decode()
            facts["mean_image"] = {"shape": list(whole.shape), "data": data}
        return facts


def image_input(model: Graph) -> str:
    """The name of the one input, which must be a batch of images."""
    if model.metadata.get("deployed"):
        raise ModelError(
            "this model has preprocessing or box decoding built in already: run it as it is, or "
            "give the model that it was made from"
        )
    shapes = list(model.inputs.values())
    if len(shapes) != 1 or len(shapes[0]) != 4:
        found = ", ".join(f"{name} ({describe(shape)})" for name, shape in model.inputs.items())
        raise ModelError(f"the model must take one batch of images, and it takes {found or 'none'}")
    return next(iter(model.inputs))


def choose_fit(model: Graph, letterbox: bool | None) -> Fit:
    """How darknet's `detector test`, `yolo test` or `classifier predict` would fit an image."""
    dialect = dialect_of(model)
    plain: Fit = "crop" if dialect == "alexeyab" and not is_detector(model) else "stretch"
    if letterbox is not None:
        return "letterbox" if letterbox else plain
    for fit in _FITS:
        if fit == (_stated(model) or {}).get("fit"):
            return fit
    if not dialect or any(head.op == "GridDetection" for head in darknet_heads(model)):
        return plain
    net = Section("net", dict(model.metadata["darknet"].get("net", {})))
    boxed = dialect == "pjreddie" or (plain == "stretch" and net.flag("letter_box"))
    return "letterbox" if boxed else plain


def _stated(model: Graph) -> Mapping[str, Any] | None:
    stated = model.metadata.get("preprocess", {"scale": 1 / 255} if dialect_of(model) else None)
    if stated is None or (
        isinstance(stated, dict) and isinstance(stated.get("scale", 1), int | float)
    ):
        return stated
    raise ModelError("the model's preprocess metadata is damaged")


def _stated_mean(known: Mapping[str, Any]) -> Any:
    if not (image := known.get("mean_image")):
        fault = "the model needs its mean file, or a mean for each channel (mean=, --mean)"
        require(known.get("mean", 0) is not None, fault)
        return known.get("mean", 0)
    try:
        return np.frombuffer(base64.b64decode(image["data"]), "<f4").reshape(image["shape"][-3:])
    except KeyError, TypeError, ValueError:
        raise ModelError("the mean image in the model's metadata is damaged") from None


def _read_mean(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        from ir_convert.arrays import read_arrays

        return read_arrays(path)
    from ir_convert.frontends.caffe.preprocess import read_mean

    blob = read_mean(path)
    return blob.values().reshape(blob.shape)


def _means(mean: Mean, channels: int) -> Array:
    if isinstance(mean, str | os.PathLike):
        mean = _read_mean(Path(mean))
    try:
        means = np.asarray(mean, np.float32)
    except TypeError, ValueError:
        raise ModelError("the mean must be numbers") from None
    means = means[0] if means.ndim == 4 and len(means) == 1 else means
    found, means = describe(means.shape), means.reshape(-1, 1, 1) if means.ndim < 2 else means
    require(
        means.ndim == 3 and len(means) in (1, channels),
        f"the mean must be one value, or one value or plane for each of {channels} channels; "
        f"found {found}",
    )
    require(np.isfinite(means).all(), "the mean must be finite")
    return np.broadcast_to(means, (channels, *means.shape[1:]))


def _centre(means: Array, height: int, width: int) -> Array:
    top, left = (means.shape[1] - height) // 2, (means.shape[2] - width) // 2
    require(
        min(top, left) >= 0,
        f"the mean image ({describe(means.shape[1:])}) is smaller than the input "
        f"({height}x{width}): give one mean for each channel (mean=, --mean)",
    )
    return means[:, top : top + height, left : left + width]
