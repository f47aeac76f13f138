"""Finds image files, and decodes them."""

import os
import struct
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from lethe_ray.data import cache
from lethe_ray.data.arrays import Pixels, Size
from lethe_ray.errors import listed

Transform = Callable[[Image.Image], Pixels]
"""A function from an image to its pixels, as CHW."""
SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The transpose for each EXIF orientation. Pillow's `exif_transpose` fails if another tag is malformed."""
_TURNED = {5, 6, 7, 8}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)
_THREADS = min(8, os.cpu_count() or 1)


class BadFiles(ValueError):
    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(listed(problems))
        self.problems = list(problems)


@dataclass(frozen=True)
class ImageFile:
    path: str
    """The path relative to the data set's top folder."""
    class_name: str
    size: Size
    grey: bool


def parts_of(root: Path) -> dict[str, Path]:
    """Return the subfolders by their lower-case names. `valid` and `validation` also count as `val`."""
    parts = {path.name.lower(): path for path in _visible(root) if path.is_dir()}
    other = parts.get("valid") or parts.get("validation")
    return ({"val": other} if other else {}) | parts


def survey(root: Path, part: Path, problems: list[str], most_pixels: float = float("inf")) -> list[ImageFile]:
    """List the images from their headers. An unusable file gets the size (0, 0) and an entry in `problems`."""
    files = []
    for folder in (folder for folder in _visible(part) if folder.is_dir()):
        for path in sorted(folder.rglob("*")):
            if path.suffix.lower() in SUFFIXES and not path.is_dir() and "/." not in f"/{path.relative_to(folder)}":
                name, size, grey = path.relative_to(root).as_posix(), (0, 0), False
                try:
                    size, grey = _header(path, name, most_pixels)
                except BadFiles as error:
                    problems += error.problems
                files.append(ImageFile(name, folder.name, size, grey))
    if not files:
        raise BadFiles([f"{part} has no class folders with images in them"])
    return files


def decode(root: Path, files: Sequence[ImageFile], shape: tuple[int, int, int], transform: Transform) -> Pixels:
    pixels = cache.allocate((len(files), *shape))

    def fill(row: int) -> str | None:
        try:
            pixels[row] = transform(_upright(root / files[row].path, shape[0]))
        except _DAMAGE:
            return _unreadable(files[row].path)
        return None

    # Pillow warns about large images and odd metadata, without naming the file.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as threads:
        if problems := list(filter(None, threads.map(fill, range(len(files))))):
            raise BadFiles(problems)
    return pixels


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _header(path: Path, name: str, most_pixels: float) -> tuple[Size, bool]:
    if name.encode(errors="replace").decode() != name:
        raise BadFiles([f"the name {name!a} is not valid text. Rename it"])
    if not path.is_file():
        raise BadFiles([_unreadable(name)])  # opening a pipe would wait for ever
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            width, height = image.size
            if width * height > most_pixels:
                raise Image.DecompressionBombError
            turned = _orientation(image) in _TURNED
            return (width, height) if turned else (height, width), image.mode in _GREY
    except Image.DecompressionBombError as error:
        most = min(most_pixels, 2 * (Image.MAX_IMAGE_PIXELS or most_pixels))
        raise BadFiles([f"{name} has more than {most // 1e6:.0f} million pixels. Scale it down"]) from error
    except _DAMAGE as error:
        raise BadFiles([_unreadable(name)]) from error


def _upright(path: Path, channels: int) -> Image.Image:
    with Image.open(path) as stored:
        stored.load()
        turn = _TO_UPRIGHT.get(_orientation(stored))
        image = stored.copy() if turn is None else stored.transpose(turn)
    if image.mode.startswith("I;16") or (image.mode, stored.format) == ("I", "PPM"):  # converting would cut it at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("L" if channels == 1 else "RGB")


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 for a TIFF, which Pillow rotates itself."""
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and image.format != "TIFF" else 1


def _unreadable(name: str) -> str:
    return f"{name} is not a readable image"
