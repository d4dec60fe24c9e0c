"""Lay Fashion-MNIST out as a folder for each class.

apt install dataset-fashion-mnist
python examples/fashion_mnist/make_dataset.py FOLDER
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

NAMES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle-boot",
)
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_idx(path: Path) -> np.ndarray:
    """An array of bytes in MNIST's format: a rank, big-endian sizes, then the values."""
    data = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def make_dataset(source: Path, folder: Path) -> None:
    for split, prefix in {"train": "train", "test": "t10k"}.items():
        images = read_idx(source / f"{prefix}-images-idx3-ubyte.gz")
        labels = read_idx(source / f"{prefix}-labels-idx1-ubyte.gz")
        for name in NAMES:
            (folder / split / name).mkdir(parents=True)
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            Image.fromarray(image).save(folder / split / NAMES[label] / f"{number:05}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--source", type=Path, default=DEBIAN_FOLDER, help="the four .gz files")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists already")
    if not arguments.source.is_dir():
        parser.error(f"{arguments.source} is missing: install dataset-fashion-mnist")
    make_dataset(arguments.source, arguments.folder)
    print(arguments.folder)
