"""The images that new tasks learn from, which need have only the new classes."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lethe_ray.data.arrays import Integers, Listing, Pixels
from lethe_ray.data.catalog import UNSPLIT, Catalog
from lethe_ray.data.decoding import Decoding, Squash
from lethe_ray.data.files import BadFiles, FileReader, examine_all
from lethe_ray.data.registry import NAMED_SOURCES
from lethe_ray.data.spec import DataSpec
from lethe_ray.deletion.sources import read_catalog
from lethe_ray.errors import BadValue, InputError
from lethe_ray.storage import local_path


@dataclass(frozen=True)
class Part:
    """The training or the held-out images."""

    names: list[str]
    """The class of each image."""
    read: Callable[[Integers], Pixels]

    def rows_of(self, classes: Collection[str]) -> Integers:
        return np.flatnonzero([name in classes for name in self.names])


def open_data(given: str, shape: tuple[int, int, int]) -> tuple[Part, Part]:
    """Return the training and held-out images of a folder, a manifest, an .npz file or a named data set."""
    path = local_path(given, Path.cwd())
    is_named = given in NAMED_SOURCES and not os.path.exists(path)  # noqa: PTH110
    if not (is_named or path.suffix.lower() == ".npz"):
        catalog = read_catalog(given)
        train, held_out = (_of_files(given, catalog, splits, shape) for splits in (("train", UNSPLIT), ("test", "val")))
        return train, held_out
    try:
        source = DataSpec.parse({"name": given} if is_named else {"npz": str(path)}).open(download=True).source
    except BadValue as error:
        raise InputError(f"--data {given}: {error.problem}") from error
    if source.train.channels not in (1, shape[0]):
        raise InputError(f"--data {given}: has {source.train.channels} channels, and the model takes {shape[0]}.")

    def part(listing: Listing) -> Part:
        names = [source.class_names[label] for label in listing.labels]
        return Part(names, lambda rows: listing.read(rows)[np.arange(len(rows))])

    return part(source.train), part(source.test)


def _of_files(given: str, catalog: Catalog, splits: tuple[str, str], shape: tuple[int, int, int]) -> Part:
    files = catalog.splits.get(splits[0]) or catalog.splits.get(splits[1], [])

    def read(rows: Integers) -> Pixels:
        paths = [files[row].path for row in rows]
        try:
            examine_all(catalog.location, paths)
            return FileReader(catalog.location, paths, Decoding(shape, Squash(shape[1:]))).load_all([])
        except BadFiles as error:
            raise InputError(f"--data {given}: {error}.") from error

    return Part([file.class_name for file in files], read)
