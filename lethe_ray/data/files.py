"""Examines image files, and loads them into memory or as a stream."""

import hashlib
import math
import socket
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import PIL

from lethe_ray.data import cache, known_files
from lethe_ray.data.arrays import Pixels
from lethe_ray.data.decoding import DEEP_COLOUR, SIXTEEN_BIT, BadImage, Decoding, Header, too_large
from lethe_ray.data.location import Location
from lethe_ray.data.progress import with_progress
from lethe_ray.data.streamed import Streamed, hash_images, in_order
from lethe_ray.errors import StorageError, counted, listed, some_of
from lethe_ray.storage import digest

DRY_RUN_FILES = 5000
"""A dry run does not open every file of a larger data set."""
_CHUNK = 8192
_LEAST_16_BIT_PEAK = 2**14


class BadFiles(ValueError):
    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(listed(problems))
        self.problems = list(problems)


class Examined(NamedTuple):
    sha256: str
    header: Header


def examine(
    location: Location, paths: Sequence[str], problems: list[str], most_pixels: float = math.inf
) -> dict[str, Examined]:
    """Return the hash and the header of each file by its path. An unusable file gets an entry in `problems` instead."""
    found: dict[str, Examined] = {}
    headers: dict[Header, Header] = {}  # most files share one
    # Pillow warns about large images and odd metadata, without naming the file.
    with warnings.catch_warnings(action="ignore"):
        for path, result in with_progress(_examined(location, paths), "Checking images", len(paths)):
            if isinstance(result, str):
                problems.append(f"{path} {result}")
            elif result.header.height * result.header.width > most_pixels:
                problems.append(f"{path} {too_large(most_pixels)}")
            else:
                found[path] = Examined(result.sha256, headers.setdefault(result.header, result.header))
    return found


def examine_all(location: Location, paths: Sequence[str]) -> dict[str, str]:
    """Return each file's hash, or raise `BadFiles`. This is for commands that take no value of white."""
    found = examine(location, paths, problems := list[str]())
    if problems := problems + list(depth_problems(found, None, adjustable=False)):
        raise BadFiles(problems)
    return {path: file.sha256 for path, file in found.items()}


def depth_problems(files: Mapping[str, Examined], white: float | None, *, adjustable: bool = True) -> Iterator[str]:
    """Yield a problem for each depth above 8 bits whose values do not show which of them is white."""
    for depth in sorted({file.header.depth for file in files.values()} - {""}):
        peaks = {path: file.header.peak for path, file in files.items() if file.header.depth == depth}
        peak, scalable = max(peaks.values()), adjustable and depth != DEEP_COLOUR
        usual = peak >= _LEAST_16_BIT_PEAK if depth in (SIXTEEN_BIT, DEEP_COLOUR) else 16 < peak <= 255
        if not (usual or (white and scalable)):
            guess = 2 ** math.ceil(math.log2(peak + 1)) - 1 if 2 < peak < math.inf else 1
            option = f", or give the value of white, as in scenario.data.white={guess}" * scalable
            yield (
                f"{counted(len(peaks), 'image')}, such as {next(iter(peaks))}, have {depth} values up to {peak:g}, "
                f"and do not say which is white. Convert them to 8 bits{option}"
            )


@dataclass(frozen=True)
class FileReader:
    """An `ImageReader` of files. It checks each against its hash, if there are any."""

    location: Location
    paths: Sequence[str]
    decoding: Decoding
    sha256: Sequence[str] = ()
    dtype: type[np.generic] = np.uint8

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.paths), *self.decoding.shape

    @property
    def threads(self) -> int:
        return self.location.threads

    @property
    def is_local(self) -> bool:
        return self.location.is_local

    def read(self, row: int) -> Pixels:
        try:
            return self._decoded(row)[0]
        except BadImage as error:
            raise StorageError(
                f"on {socket.gethostname()}, {self.location.address}/{self.paths[row]} {error}. Streamed images must "
                "stay as they are, and be on S3 or at the same path on every node"
            ) from error

    def load(self, notes: list[str]) -> Pixels | Streamed:
        """Check that every file decodes, or raise `BadFiles`. Keep the pixels if they fit in memory."""
        truncated: list[int] = []
        pixels: Pixels | Streamed
        if math.prod(self.shape) <= cache.memory_limit():
            pixels = self.load_all(truncated)
        else:
            key = digest([list(self.sha256), repr(self.decoding), PIL.__version__])
            if (known := known_files.recall([key])[0]) is None:
                known_files.remember({key: (known := (hash_images(self.each(truncated)), truncated))})
            pixels, truncated = Streamed(self, known[0]), known[1]
        if truncated:
            names = some_of([self.paths[row] for row in truncated])
            notes.append(f"these files are truncated, and are used as far as they can be read: {names}.")
        return pixels

    def load_all(self, truncated: list[int]) -> Pixels:
        pixels = cache.allocate(self.shape)
        for row, image in enumerate(self.each(truncated)):
            pixels[row] = image
        return pixels

    def each(self, truncated: list[int]) -> Iterator[Pixels]:
        """Yield the images in order, and then raise `BadFiles` if any was left out."""

        def attempt(row: int) -> tuple[Pixels, bool] | str:
            try:
                return self._decoded(row)
            except BadImage as error:
                return f"{self.paths[row]} {error}"

        problems = []
        with warnings.catch_warnings(action="ignore"):
            results = in_order(attempt, range(len(self.paths)), self.threads)
            for row, result in enumerate(with_progress(results, "Decoding images", len(self.paths))):
                if isinstance(result, str):
                    problems.append(result)
                else:
                    truncated += [row] * result[1]
                    yield result[0]
        if problems:
            raise BadFiles(problems)

    def _decoded(self, row: int) -> tuple[Pixels, bool]:
        content = _content(self.location, self.paths[row])
        if self.sha256 and hashlib.sha256(content).hexdigest() != self.sha256[row]:
            raise BadImage("has changed since this start")
        return self.decoding(content)


def _examined(location: Location, paths: Sequence[str]) -> Iterator[tuple[str, Examined | str]]:
    for start in range(0, len(paths), _CHUNK):
        stamps = [location.stamp(path) for path in paths[start : start + _CHUNK]]
        chunk = list(zip(paths[start : start + _CHUNK], stamps, known_files.recall(stamps), strict=True))
        unknown = [path for path, _, known in chunk if known is None]
        read, new = in_order(partial(_examine, location), unknown, location.threads), {}
        for path, stamp, known in chunk:
            result = next(read) if known is None else Examined(known[0], Header(*known[1]))
            if stamp and known is None and isinstance(result, Examined):
                new[stamp] = result
            yield path, result if path.encode(errors="replace").decode() == path else "is not valid text. Rename it"
        known_files.remember(new)


def _examine(location: Location, path: str) -> Examined | str:
    try:
        content = _content(location, path)
        return Examined(hashlib.sha256(content).hexdigest(), Header.of(content))
    except BadImage as error:
        return str(error)


def _content(location: Location, path: str) -> bytes:
    try:
        return location.read(path)
    except FileNotFoundError as error:
        raise BadImage("is missing, or is not a file") from error
    except MemoryError as error:
        raise BadImage("does not fit in the free memory") from error
    except PermissionError as error:
        raise BadImage("may not be read by this user") from error
