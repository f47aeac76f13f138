"""Labelled images, as an array or as a stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lethe_ray.data import cache
from lethe_ray.data.streamed import Extended, Streamed
from lethe_ray.errors import BadValue, show, suggest
from lethe_ray.storage import digest, hash_array

Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]
Size = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Listing:
    """One split, with its labels read and its pixels decoded on demand, so that checking a sweep is quick."""

    labels: Integers
    read: Callable[[Integers], Pixels | Streamed]
    """A function that returns the images of these rows, as NCHW."""
    count_channels: Callable[[], int]
    ids: Sequence[int | str] | None = None
    """Each image's id. The default is its row number."""

    @classmethod
    def of_array(cls, images: Pixels, labels: Integers) -> "Listing":
        """Return the listing of an NHW or NHWC array."""
        planes = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)

        def read(rows: Integers) -> Pixels:
            pixels = cache.allocate((len(rows), *planes.shape[1:]))
            for start in range(0, len(rows), 1024):
                pixels[start : start + 1024] = planes[rows[start : start + 1024]]
            return pixels

        return cls(labels.astype(np.int64), read, lambda: planes.shape[1])

    @property
    def channels(self) -> int:
        return self.count_channels()

    def take(self, rows: Integers) -> "Images":
        ids: list[int | str] = rows.tolist() if self.ids is None else [self.ids[row] for row in rows]
        return Images(self.read(rows), self.labels[rows], ids)


@dataclass(frozen=True)
class Source:
    train: Listing
    test: Listing
    class_names: Sequence[str]
    for_model: "Callable[[Size], Source] | None" = None
    """Where images may be large or of mixed sizes, this returns the source as decoded for a model's input size."""
    files: int = 0
    """The number of files that have to be opened to learn more than the labels."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about it. Reading the images may add to this."""


@dataclass(frozen=True)
class Images:
    pixels: Pixels | Streamed
    labels: Integers
    ids: list[int | str]
    """Each image's row number or relative path in its source."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Images, (cache.for_workers(self.pixels), self.labels, self.ids)

    def fingerprint(self) -> str:
        content = self.pixels.sha256 if isinstance(self.pixels, Streamed) else hash_array(self.pixels)
        return digest([self.pixels.shape, content, hash_array(self.labels)])

    def followed_by(self, other: "Images", rows: Integers) -> "Images":
        pixels: Pixels | Streamed
        if isinstance(self.pixels, Streamed):
            pixels = Streamed(Extended(self.pixels.reader, other.pixels[rows]))
        else:
            pixels = cache.allocate((len(self.labels) + len(rows), *self.pixels.shape[1:]))
            np.concatenate([self.pixels, other.pixels[rows]], out=pixels)
        ids = self.ids + [other.ids[row] for row in rows]
        return Images(pixels, np.concatenate([self.labels, other.labels[rows]]), ids)


def stratified_rows(labels: Integers, count: int, seed: int) -> Integers:
    """Return `count` sorted row numbers, drawn so that every class keeps its share as nearly as possible."""
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    return np.sort(shuffled[np.argsort(places_in_class(labels[shuffled]), kind="stable")[:count]]).astype(np.int64)


def places_in_class(labels: Integers) -> NDArray[np.float64]:
    """Return how far through its class each row lies, from 0 to 1."""
    order = np.argsort(labels, kind="stable")
    first, after = (labels[order].searchsorted(labels[order], side) for side in ("left", "right"))
    places = np.empty(len(labels))
    places[order] = (np.arange(len(labels)) - first + 0.5) / (after - first)
    return places


def validation_rows(labels: Integers) -> Integers:
    """Return the tenth of the training rows that no model learns from."""
    if len(labels) < 10:
        raise BadValue(("data",), f"{len(labels)} train images leave none for validation. Use 10 or more.")
    return stratified_rows(labels, len(labels) // 10, seed=1)


def class_number(given: object, names: Sequence[str]) -> int:
    """Return the number of a class that a user gave by name or by number. A number may not be another's name."""
    if isinstance(given, str) and given in names:
        return names.index(given)
    if type(given) is int:
        alike = [name for name in names if name.isdecimal() and int(name) == given]
        if 0 <= given < len(names) and (not alike or names[given] in alike):
            return given
        if alike and 0 <= given < len(names):
            problem = (
                f"could mean the class named {show(alike[0])}, or class number {given}, which is {show(names[given])}"
            )
            raise BadValue((), f"{given} {problem}. Write the name, in quotes.")
        if alike:
            raise BadValue((), f"there is no class number {given}. For the class {show(alike[0])}, write it in quotes.")
    hint = suggest(given, names) if isinstance(given, str) else f"Use a number from 0 to {len(names) - 1}."
    raise BadValue((), f"the data has no such class. {hint}")


def class_title(number: int, names: Sequence[str]) -> str:
    return f"class {number}" + ("" if names[number] == str(number) else f" ({show(names[number])})")
