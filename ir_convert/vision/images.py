"""Find and read images."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ir_convert.errors import ModelError, require
from ir_convert.files import StrPath, os_faults, staged

Pixels = NDArray[np.uint8]
"""An image as (height, width, channels): grey, RGB or RGBA."""
ImageLike = StrPath | Image.Image | Pixels

# Pillow knows more, but hands some of those to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "TGA")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "bmp gif jfif jpeg jpg pbm pgm png pnm ppm tga tif tiff webp".split()  # noqa: SIM905
)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow remarks on large images and on odd metadata. `catch_warnings` is not safe among threads.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|JpegImagePlugin|TiffImagePlugin)")


def find_images(paths: Iterable[StrPath]) -> list[Path]:
    """The files named, with each folder replaced by the images directly in it, in name order."""
    found = []
    for path in map(Path, paths):
        with os_faults(path):
            if not path.is_dir():
                path.stat()
                found.append(path)
                continue
            inside = [file for file in sorted(path.iterdir()) if is_image(file)]
        require(inside, f"{path} holds no images")
        found += inside
    return found


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()


def read_image(image: ImageLike, channels: int = 3, *, at_least: int | None = None) -> Pixels:
    """A file, a Pillow image or a uint8 array, upright and with that many channels.

    Transparency is dropped, not blended, as in darknet and Caffe. A large JPEG file may be decoded
    smaller, which is quicker, as long as both sides keep `at_least` pixels.
    """
    require(channels in _MODES, f"an image has 1, 3 or 4 channels, not {channels}")
    if isinstance(image, str | os.PathLike):
        return _read_file(Path(image), channels, at_least)
    if isinstance(image, Image.Image):
        return _pixels(_upright(image), channels)
    array = np.asarray(image)
    array = array[..., None] if array.ndim == 2 else array
    require(
        array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] in _MODES and array.size,
        "an image array must be uint8, and (height, width) or (height, width, 1, 3 or 4); found "
        f"{array.dtype} {array.shape}",
    )
    if array.shape[2] == channels:
        return array
    return _pixels(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), channels)


def _read_file(path: Path, channels: int, at_least: int | None) -> Pixels:
    with os_faults(path):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                if at_least:
                    image.draft(None, (at_least, at_least))
                return _pixels(_upright(image), channels)
        except UnidentifiedImageError:
            raise ModelError(f"{path} is not an image in {', '.join(_FORMATS)} format") from None
        except OSError, MemoryError:
            raise
        except Exception as fault:  # on a damaged file, each of Pillow's readers fails its own way
            raise ModelError(f"{path}: {fault}") from None


def _upright(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, this does not rewrite the EXIF, which fails on odd tags."""
    image.load()  # a TIFF turns itself here, and drops its tag
    try:
        turn = _TURNS[image.getexif()[ExifTags.Base.Orientation]]
    except Exception:  # the tag is absent or upright, or the EXIF is damaged, which viewers ignore
        return image
    return image.transpose(turn)


def _pixels(image: Image.Image, channels: int) -> Pixels:
    require(image.mode != "F", "floating-point images have no known range: save it as 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, where decoders scale
        wide = np.asarray(image)
        require(0 <= wide.min() <= wide.max() < 1 << 16, "the image has more than 16 bits")
        image = Image.fromarray((wide >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    return np.asarray(image).reshape(image.height, image.width, channels)


def write_image(image: Image.Image, path: StrPath) -> None:
    """Write an image whole or not at all, in the format of its suffix."""
    with staged(path) as stand_in:
        try:
            image.save(stand_in, quality=92)
        except ValueError as fault:  # some formats limit the size
            raise ModelError(f"{path}: {fault}") from None
