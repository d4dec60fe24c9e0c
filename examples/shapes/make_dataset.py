"""Draw circles, squares and triangles on cluttered backgrounds, as a darknet dataset.

python examples/shapes/make_dataset.py FOLDER
"""

import argparse
from colorsys import hsv_to_rgb
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

NAMES = ("circle", "square", "triangle")
Box = tuple[int, int, int, int]


def colour(random: Random, darkest: float, brightest: float) -> tuple[int, ...]:
    rgb = hsv_to_rgb(random.random(), random.uniform(0, 0.9), random.uniform(darkest, brightest))
    return tuple(int(255 * value) for value in rgb)


def overlap(a: Box, b: Box) -> bool:
    return a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


def scene(random: Random, width: int = 128, height: int = 96) -> tuple[Image.Image, str]:
    """A picture of one to four shapes, and the text of its label file."""
    image = Image.new("RGB", (width, height), colour(random, 0.05, 0.4))
    draw = ImageDraw.Draw(image)
    for _ in range(8):
        ends = [random.uniform(0, size) for size in (width, height, width, height)]
        draw.line(ends, colour(random, 0.1, 0.6), width=1 + height // 128)
    boxes: list[Box] = []
    labels = ""
    for _ in range(4):
        side = int(min(width, height) * random.uniform(0.2, 0.5))
        left, top = random.randrange(width - side), random.randrange(height - side)
        box = _, _, right, bottom = left, top, left + side - 1, top + side - 1
        if any(overlap(box, other) for other in boxes):
            continue
        boxes.append(box)
        kind, fill = random.randrange(len(NAMES)), colour(random, 0.7, 1)
        if NAMES[kind] == "triangle":
            draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
        else:
            (draw.ellipse if NAMES[kind] == "circle" else draw.rectangle)(box, fill)
        x, y = (left + side / 2) / width, (top + side / 2) / height
        labels += f"{kind} {x:.6f} {y:.6f} {side / width:.6f} {side / height:.6f}\n"
    return image, labels


def make_dataset(folder: Path, train: int, valid: int) -> Path:
    """Write the images, labels and lists into a new folder, and return the .data file."""
    folder.mkdir(parents=True)
    for part in ("images", "labels"):
        (folder / part).mkdir()
    for split, count in {"train": train, "valid": valid}.items():
        stems = [f"{split}_{number:05}" for number in range(count)]
        for stem in stems:
            image, labels = scene(Random(stem))
            image.save(folder / "images" / f"{stem}.png")
            (folder / "labels" / f"{stem}.txt").write_text(labels)
        (folder / f"{split}.txt").write_text("".join(f"images/{stem}.png\n" for stem in stems))
    (folder / "shapes.names").write_text("\n".join(NAMES) + "\n")
    settings = {
        "classes": len(NAMES),
        "train": "train.txt",
        "valid": "valid.txt",
        "names": "shapes.names",
        "backup": "backup",
    }
    data = folder / "shapes.data"
    data.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    return data


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--train", type=int, default=4000, help="images to train on")
    parser.add_argument("--valid", type=int, default=500, help="images to evaluate on")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists already")
    print(make_dataset(arguments.folder, arguments.train, arguments.valid))
