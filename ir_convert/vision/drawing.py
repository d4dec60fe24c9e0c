"""Draw boxes on an image."""

import colorsys
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from ir_convert.vision.images import ImageLike, read_image
from ir_convert.vision.predictors import Box

_GOLDEN_TURN = 0.618  # keeps the hues of neighbouring classes apart


def draw_boxes(image: ImageLike, boxes: Sequence[Box]) -> Image.Image:
    """An upright RGB copy of the image, with each box and its label."""
    picture = Image.fromarray(read_image(image))
    pen, (width, height) = ImageDraw.Draw(picture), picture.size
    stroke = max(1, round(max(width, height) / 300))
    font = ImageFont.load_default(max(11, 6 * stroke))
    for box in sorted(boxes, key=lambda box: box.score):  # the best ends up on top
        if not all(map(math.isfinite, box[2:])):
            continue
        (left, right), (top, bottom) = _span(box.x, box.w, width), _span(box.y, box.h, height)
        hue = colorsys.hsv_to_rgb(box.class_id * _GOLDEN_TURN % 1, 0.65, 1)
        colour = tuple(round(255 * part) for part in hue)
        pen.rectangle((left, top, right, bottom), outline=colour, width=stroke)
        text = " ".join(f"{box.label[:60]} {box.score:.0%}".split())
        across, down = (n + 2 * stroke for n in pen.textbbox((0, 0), text, font)[2:])
        x, y = max(0, min(left, width - across)), max(0, top - down)
        pen.rectangle((x, y, x + across, y + down), fill=colour)
        pen.text((x + stroke, y + stroke // 2), text, fill="black", font=font)
    return picture


def _span(centre: float, size: float, pixels: int) -> list[int]:
    edges = centre - abs(size) / 2, centre + abs(size) / 2
    return [min(max(round(edge * pixels), 0), pixels - 1) for edge in edges]
