"""Turn dataset images into training samples at random, as darknet does.

Every choice comes from the `Random` that is passed in, so a seed settles a sample.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from math import cos, radians, sin
from random import Random

import numpy as np
from PIL import Image, ImageFilter

from ir_convert.graph import Array
from ir_convert.training.data.chance import below, coin, factor
from ir_convert.training.data.dataset import Dataset
from ir_convert.training.data.labels import Label
from ir_convert.training.data.pixels import Rectangle, distort, mean_colour, warp
from ir_convert.training.data.recipe import ClassifierRecipe, DetectorRecipe, Mix, Recipe

_BLACK, _GREY = 0.0, 0.5


def _whole(canvas: Array) -> Rectangle:
    return 0, 0, canvas.shape[2], canvas.shape[1]


def _quarters(canvas: Array, random: Random) -> list[Rectangle]:
    """A mosaic's tiles, in reading order."""
    _, height, width = canvas.shape
    x, y = (int(size * random.uniform(0.2, 0.8)) for size in (width, height))
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def _recolour(canvas: Array, area: Rectangle, recipe: Recipe, random: Random) -> None:
    if (recipe.hue, recipe.saturation, recipe.exposure) != (0, 1, 1):
        hue = random.uniform(-recipe.hue, recipe.hue)
        saturation, exposure = factor(recipe.saturation, random), factor(recipe.exposure, random)
        distort(canvas, area, hue, saturation, exposure)


def _part(canvas: Array, area: Rectangle) -> Array:
    return canvas[:, area[1] : area[3], area[0] : area[2]]


def _blur(part: Array, kernel: int) -> None:
    """A Gaussian as wide as OpenCV makes it for this kernel size."""
    if kernel > 1 and part.size:
        gaussian = ImageFilter.GaussianBlur(0.3 * (kernel // 2 - 1) + 0.8)
        for plane in part:
            levels = Image.fromarray((plane * 255 + 0.5).astype(np.uint8))
            np.divide(np.asarray(levels.filter(gaussian)), np.float32(255), out=plane)


@dataclass(frozen=True)
class ClassifierSamples:
    dataset: Dataset
    recipe: ClassifierRecipe

    @property
    def truth_shape(self) -> tuple[int, ...]:
        return (len(self.dataset.names),)

    def draw(self, index: int, canvas: Array, truth: Array, random: Random) -> None:
        """Fill the canvas from image `index`, and the zeroed truth with each class's share."""
        recipe = self.recipe
        if recipe.mix and coin(random):
            shares = self._mixed(recipe.mix[below(len(recipe.mix), random)], index, canvas, random)
        else:
            self._paint(index, canvas, _whole(canvas), random)
            shares = [(index, 1.0)]
        for image, share in shares:
            truth[self.dataset.categories[image]] += share
        if smoothing := recipe.label_smooth_eps:
            truth[:] = truth * (1 - smoothing) + (1 - truth) * smoothing / max(len(truth) - 1, 1)
        if recipe.blur and random.random() < 0.25:
            _blur(canvas, 15 if recipe.blur == 1 else recipe.blur)

    def _mixed(
        self, mix: Mix, index: int, canvas: Array, random: Random
    ) -> list[tuple[int, float]]:
        """Paint the image together with others, and return each with its share of the canvas."""
        whole = _whole(canvas)
        if mix == "mixup":
            self._paint(index, canvas, whole, random)
            other, second = below(len(self.dataset), random), np.empty_like(canvas)
            self._paint(other, second, whole, random)
            canvas[:] = (canvas + second) / 2
            return [(index, 0.5), (other, 0.5)]
        areas = _quarters(canvas, random) if mix == "mosaic" else [whole, _patch(canvas, random)]
        images = [index, *(below(len(self.dataset), random) for _ in areas[1:])]
        for image, area in zip(images, areas, strict=True):
            self._paint(image, canvas, area, random)
        shares = [_part(canvas, area).size / canvas.size for area in areas[1:]]
        return list(zip(images, [1 - sum(shares), *shares], strict=True))

    def _paint(self, index: int, canvas: Array, area: Rectangle, random: Random) -> None:
        """A square of the image, zoomed, turned and shifted, and stretched to the canvas."""
        recipe, pixels = self.recipe, self.dataset.pixels(index)
        (rows, columns, channels), (_, height, width) = pixels.shape, canvas.shape
        aspect = factor(recipe.aspect, random)
        tall = min(rows, columns * aspect) / random.uniform(recipe.min_ratio, recipe.max_ratio)
        wide, corner = tall * aspect, []
        for size, taken in ((columns, wide), (rows, tall)):
            slack = (size - taken) / 2 if recipe.pjreddie else max(size - taken, 0) / 2
            corner.append(random.uniform(-slack, slack) - taken / 2)
        (x, y), step_x, step_y = corner, wide / width, tall / height
        if recipe.flip and coin(random):
            x, step_x = x + wide, -step_x
        angle = radians(random.uniform(-recipe.angle, recipe.angle))
        cosine, sine = cos(angle), sin(angle)
        to_x = cosine * step_x, -sine * step_y, cosine * x - sine * y + columns / 2
        to_y = sine * step_x, cosine * step_y, sine * x + cosine * y + rows / 2
        warp(pixels, canvas, area, (*to_x, *to_y), (_BLACK,) * channels)
        _recolour(canvas, area, recipe, random)


def _patch(canvas: Array, random: Random) -> Rectangle:
    _, height, width = canvas.shape
    w, h = (int(size * random.uniform(0.3, 0.8)) for size in (width, height))
    x, y = below(width - w, random), below(height - h, random)
    return x, y, x + w, y + h


@dataclass(slots=True)
class _Span:
    """Along one axis, where an image's two edges land, in shares of the canvas."""

    start: float
    end: float

    def shifted(self, cut: float, *, before: bool) -> _Span:
        """Moved so that what is in view ends at a mosaic's cut, or begins there."""
        edges = self.start, self.end
        shift = cut - (min(max(edges), 1) if before else max(min(edges), 0))
        return _Span(self.start + shift, self.end + shift)

    def to_source(self, canvas_size: int, source_size: int) -> tuple[float, float]:
        """The source's pixels for each of the canvas's, and where in them the canvas starts."""
        step = source_size / (self.end - self.start)
        return step / canvas_size, -self.start * step

    def clipped(self, centre: float, size: float, low: float, high: float) -> tuple[float, float]:
        """A box's centre and size on the canvas, within the image and within the bounds."""
        length = self.end - self.start
        first = self.start + max(centre - size / 2, 0) * length
        last = self.start + min(centre + size / 2, 1) * length
        if length < 0:  # mirrored
            first, last = last, first
        first, last = max(first, low), min(last, high)
        return (first + last) / 2, last - first


@dataclass(frozen=True)
class DetectorSamples:
    dataset: Dataset
    recipe: DetectorRecipe

    @property
    def truth_shape(self) -> tuple[int, ...]:
        return self.recipe.max_boxes, 5

    def draw(self, index: int, canvas: Array, truth: Array, random: Random) -> None:
        """Fill the canvas from image `index`, and the first rows of the zeroed truth."""
        mix = self.recipe.mix[0] if self.recipe.mix and coin(random) else None
        boxes = []
        if mix == "mosaic":
            for tile, area in enumerate(_quarters(canvas, random)):
                image = below(len(self.dataset), random) if tile else index
                boxes += self._paint(image, canvas, area, random, tile)
        else:
            boxes += self._paint(index, canvas, _whole(canvas), random)
        if mix == "mixup":
            second = np.empty_like(canvas)
            boxes += self._paint(below(len(self.dataset), random), second, _whole(canvas), random)
            canvas[:] = (canvas + second) / 2
        # Order matters: later boxes take a slot from earlier ones, and spare ones are dropped.
        boxes.sort(key=lambda _: random.random())
        numbers = list(chain.from_iterable(boxes[: len(truth)]))
        truth.flat[: len(numbers)] = numbers

    def _paint(
        self, index: int, canvas: Array, area: Rectangle, random: Random, tile: int | None = None
    ) -> list[Label]:
        """Paint one image, and return its boxes. `tile` is the area's number in a mosaic."""
        recipe, pixels = self.recipe, self.dataset.pixels(index)
        (rows, columns, channels), (_, height, width) = pixels.shape, canvas.shape
        wider = columns * height / (rows * width)  # the image's aspect over the canvas's
        if recipe.pjreddie and not recipe.letter_box:
            (xs, ys), fill = self._placed(wider, random), (_GREY,) * channels
        else:
            (xs, ys), fill = self._cropped(wider, random), mean_colour(pixels)
        if recipe.flip and coin(random):
            xs = _Span(1 - xs.start, 1 - xs.end)
        left, right = area[0] / width, area[2] / width
        top, bottom = area[1] / height, area[3] / height
        if tile is not None:
            is_left, is_top = tile % 2 == 0, tile < 2
            xs = xs.shifted(right if is_left else left, before=is_left)
            ys = ys.shifted(bottom if is_top else top, before=is_top)
        step_x, start_x = xs.to_source(width, columns)
        step_y, start_y = ys.to_source(height, rows)
        warp(pixels, canvas, area, (step_x, 0.0, start_x, 0.0, step_y, start_y), fill)
        _recolour(canvas, area, recipe, random)

        boxes = []
        least_w, least_h = (0.001, 0.001) if recipe.pjreddie else (1 / width, 1 / height)
        for x, y, w, h, category in self.dataset.boxes[index].tolist():
            (x, w), (y, h) = xs.clipped(x, w, left, right), ys.clipped(y, h, top, bottom)
            if w >= least_w and h >= least_h:
                boxes.append(Label(x, y, w, h, category))
        if recipe.blur:
            self._blur_some(canvas, area, boxes, random)
        if recipe.gaussian_noise and coin(random):
            _add_noise(_part(canvas, area), recipe.gaussian_noise / 255, random)
        return boxes

    def _placed(self, wider: float, random: Random) -> tuple[_Span, _Span]:
        """pjreddie's jitter: the whole image, with its aspect changed, anywhere that it fits."""
        jitter, scale = self.recipe.jitter, self._zoom(random)
        wider *= (1 + random.uniform(-jitter, jitter)) / (1 + random.uniform(-jitter, jitter))
        w, h = scale * min(wider, 1), scale * min(1 / wider, 1)
        x, y = random.uniform(0, 1 - w), random.uniform(0, 1 - h)
        return _Span(x, x + w), _Span(y, y + h)

    def _zoom(self, random: Random) -> float:
        return 1 / (1 - 2 * self._margin(random))

    def _margin(self, random: Random) -> float:
        """What `resize` cuts from one edge, or adds to it. Below 1 it only shrinks the image."""
        resize = self.recipe.resize
        return random.uniform((1 - max(resize, 1 / resize)) / 2, max(1 - 1 / resize, 0) / 2)

    def _cropped(self, wider: float, random: Random) -> tuple[_Span, _Span]:
        """AlexeyAB's jitter: each edge moves in or out, and what they enclose is stretched."""
        recipe, margins, spans = self.recipe, (self._margin(random), self._margin(random)), []
        for room in (1 / wider, wider):
            padding = max(room - 1, 0) / 2 if recipe.letter_box else 0
            near, far = (x - padding + random.uniform(-1, 1) * recipe.jitter for x in margins)
            if max(near, far, near + far) > 0.95:  # next to nothing of the image would be left
                near = far = -padding
            spans.append(_Span(-near / (1 - near - far), (1 - near) / (1 - near - far)))
        return spans[0], spans[1]

    def _blur_some(
        self, canvas: Array, area: Rectangle, boxes: list[Label], random: Random
    ) -> None:
        _, height, width = canvas.shape
        kernel = (0, 1, self.recipe.blur)[below(3, random)]
        if kernel == 1:  # only the background
            sharp = canvas.copy()
            _blur(_part(canvas, area), 17)
            for box in _in_pixels(boxes, width, height):
                _part(canvas, box)[:] = _part(sharp, box)
        elif kernel:  # never so much that the smallest object is lost
            sides = (min(box.w * width, box.h * height) for box in boxes)
            _blur(_part(canvas, area), min([kernel, *(int(side / 8) for side in sides)]))


def _add_noise(part: Array, deviation: float, random: Random) -> None:
    generator = np.random.default_rng(below(2**53, random))
    part += generator.standard_normal(part.shape, np.float32) * deviation
    part.clip(0, 1, out=part)


def _in_pixels(boxes: Iterable[Label], width: int, height: int) -> Iterable[Rectangle]:
    for x, y, w, h, _ in boxes:
        left, right = round((x - w / 2) * width), round((x + w / 2) * width)
        yield left, round((y - h / 2) * height), right, round((y + h / 2) * height)
