"""Turns the bytes of an image file into pixels."""

import io
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from lethe_ray.data.arrays import Pixels, Size

Transform = Callable[[Image.Image], Pixels]
"""A function from an image to its pixels, as CHW. Its `repr` says all that the result depends on."""
SIXTEEN_BIT, DEEP_COLOUR = "16-bit", "16-bit colour"
_DEPTHS = {"I": "32-bit", "F": "floating-point"}
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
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
_LARGE = 2**24
_one_large_image = threading.Lock()
_END_OF_JPEG = b"\xff\xd9"


class BadImage(Exception):
    """A file cannot be used. The message follows its name."""


class Header(NamedTuple):
    """What is known of an image before it is decoded. The size is that after EXIF rotation."""

    height: int
    width: int
    grey: bool
    rotated: bool
    depth: str
    """Empty for 8 bits."""
    peak: float
    """The largest value of a deeper image."""

    @classmethod
    def of(cls, content: bytes) -> "Header":
        with _opened(content) as image:
            depth, peak = _depth(image), 0.0
            if image.format == "PNG" and b"eXIf" in content:
                _loaded(image, content)
            orientation = _orientation(image)
            if depth:
                peak = float(np.nanmax(np.asarray(_loaded(image, content)[0]))) * (257 if depth == DEEP_COLOUR else 1)
            height, width = image.size if orientation in _TURNED else image.size[::-1]
            return cls(height, width, image.mode in _GREY, orientation in _TO_UPRIGHT, depth, peak)


@dataclass(frozen=True)
class Decoding:
    shape: tuple[int, int, int]
    transform: Transform
    exif: bool = True
    """Whether to rotate an image as its EXIF tag says."""
    bgr: bool = False
    white: float | None = None
    """The value that is white in a grey image of more than 8 bits."""

    def __call__(self, content: bytes) -> tuple[Pixels, bool]:
        """Return the pixels and whether the file is truncated, or raise `BadImage`."""
        with _opened(content) as stored:
            depth, (image, truncated) = _depth(stored), _loaded(stored, content)
            if self.exif and (turn := _TO_UPRIGHT.get(_orientation(stored))) is not None:
                image = image.transpose(turn)
            if self.white and depth not in ("", DEEP_COLOUR):
                scaled = np.nan_to_num(np.asarray(image, np.float32) * (255 / self.white))
                image = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
            elif depth == SIXTEEN_BIT:  # converting would cut it at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            mode = "L" if self.shape[0] == 1 else "RGB"
            pixels = self.transform(image if image.mode == mode else image.convert(mode))
        return pixels[::-1] if self.bgr else pixels, truncated


@dataclass(frozen=True)
class Squash:
    size: Size

    def __call__(self, image: Image.Image) -> Pixels:
        resized = np.asarray(image.resize(self.size[::-1], Image.Resampling.BILINEAR))
        return resized.reshape(*self.size, -1).transpose(2, 0, 1)


@contextmanager
def _opened(content: bytes) -> Iterator[ImageFile.ImageFile]:
    """Yield the unloaded image. Threads take turns at large ones, each of which can need a third of a gigabyte."""
    try:
        image = Image.open(io.BytesIO(content))
        with _one_large_image if image.width * image.height > _LARGE else nullcontext():
            try:
                yield image
            finally:
                image.close()
    except Image.DecompressionBombError as error:
        raise BadImage(too_large(2 * (Image.MAX_IMAGE_PIXELS or 0))) from error
    except MemoryError as error:
        raise BadImage("does not fit in the free memory. Scale it down") from error
    except _DAMAGE as error:
        raise BadImage(
            "is truncated too early to read" if _is_truncation(error) else "is not a readable image"
        ) from error


def too_large(most_pixels: float) -> str:
    return f"has more than {most_pixels // 1e6:.0f} million pixels. Scale it down"


def _loaded(image: ImageFile.ImageFile, content: bytes) -> tuple[Image.Image, bool]:
    """Load the image. Of a truncated one, keep what Pillow's process-wide `LOAD_TRUNCATED_IMAGES` would."""
    try:
        image.load()
    except OSError as error:
        if not _is_truncation(error):
            raise
        if image.format in ("JPEG", "MPO"):
            return Image.open(io.BytesIO(content + _END_OF_JPEG)), True
        image.tile = []
        return image, True
    return image, False


def _is_truncation(error: Exception) -> bool:
    return "truncated" in str(error).lower()


def _depth(image: ImageFile.ImageFile) -> str:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return SIXTEEN_BIT
    deep_colour = any(mode in str(tile[3]) for tile in image.tile[:1] for mode in (";16B", ";16L", ";16N"))
    return _DEPTHS.get(image.mode) or (DEEP_COLOUR if deep_colour else "")


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 for a TIFF, which Pillow rotates itself."""
    # A PNG's own `getexif` decodes it, to look for tags behind the pixels. `Header.of` does that only where needed.
    value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and image.format != "TIFF" else 1
