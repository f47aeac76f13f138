"""The `data` section of a sweep file, and the data set that it selects."""

import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from lethe_ray.data.arrays import Images, Integers, Listing, Size, Source, stratified_rows
from lethe_ray.data.cache import cache_folder
from lethe_ray.data.distribution import Distribution
from lethe_ray.data.files import BadFiles
from lethe_ray.data.folder import file_source
from lethe_ray.data.registry import CATALOGS, NAMED_SOURCES, PATH_SOURCES
from lethe_ray.errors import BadValue, one_line, suggest
from lethe_ray.options import Count, InputPath, Options, Positive, check_paths
from lethe_ray.storage import digest

_ARCHIVE_ERRORS = (zlib.error, zipfile.BadZipFile, tarfile.TarError, pickle.UnpicklingError)
_READ_ERRORS = (ValueError, KeyError, IndexError, OSError, EOFError, *_ARCHIVE_ERRORS)


class DataSpec(Options):
    name: str | None = None
    root: Annotated[str | None, InputPath(None)] = None
    npz: Annotated[str | None, InputPath("file")] = None
    folder: Annotated[str | None, InputPath("folder", s3=True)] = None
    manifest: Annotated[str | None, InputPath("file", s3=True)] = None
    white: Positive | None = None
    """The value that is white in image files of more than 8 bits."""
    train_size: Count | None = None
    test_size: Count | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.name is not None and self.name not in NAMED_SOURCES:
            raise BadValue(("name",), f"unknown value. {suggest(self.name, NAMED_SOURCES)}")
        if sum(getattr(self, key) is not None for key in ("name", *PATH_SOURCES, *CATALOGS)) != 1:
            problem = "needs exactly one of `name`, `npz`, `folder` and `manifest`, as in {name: digits}"
            raise BadValue((), f"{problem}. In --set, null removes one.")
        if self.root is not None and not isinstance(NAMED_SOURCES.get(self.name or ""), Distribution):
            raise BadValue(("root",), f"has no effect with {self.name or self._key}. Remove it.")
        if self.white is not None and self._key not in CATALOGS:
            raise BadValue(("white",), "is for a folder or a manifest of image files. Remove it.")
        return self

    @property
    def class_count(self) -> int | None:
        """The number of classes of a named data set, which is known before it is downloaded."""
        return getattr(NAMED_SOURCES[self.name], "classes", 10) if self.name else None

    def open(self, *, download: bool) -> "Selection":
        """Find the data and read its labels. Only a data set without a `root` is ever downloaded."""
        with self.reading():
            source = self._source(download)
        train = _rows(source.train, self.train_size, "train_size")
        return Selection(self, source, train, _rows(source.test, self.test_size, "test_size"))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Re-raise a reader's error as a `BadValue` for the key that named the file."""
        try:
            yield
        except BadValue:
            raise
        except MemoryError as error:
            problem = "does not fit in the free memory. Save it as image files, which are read on demand."
            raise BadValue((self._key,), problem) from error
        except _READ_ERRORS as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
            cause = str(error) if isinstance(error, BadFiles) else cause
            if self.name is None:
                raise BadValue((self._key,), f"cannot be used: {cause}.") from error
            problem = f"cannot read {self.name} from {self.root or cache_folder()}: {cause}"
            key = "root" if self.root else "name"
            raise BadValue((key,), f"{problem}. Replace the files with the official ones.") from error

    @property
    def _key(self) -> str:
        return next(key for key in ("name", *PATH_SOURCES, *CATALOGS) if getattr(self, key) is not None)

    def _source(self, download: bool) -> Source:
        if self.name is None:
            check_paths(self)
            if self._key in CATALOGS:
                return file_source(CATALOGS[self._key](getattr(self, self._key)), self.white)
            return PATH_SOURCES[self._key](Path(getattr(self, self._key)))
        source = NAMED_SOURCES[self.name]
        return source.open(self.name, self.root, download=download) if isinstance(source, Distribution) else source()


def _rows(listing: Listing, size: int | None, key: str) -> Integers:
    available = len(listing.labels)
    if size is not None and size > available:
        raise BadValue((key,), f"there are only {available} images. Use {available} or fewer.")
    return np.arange(available) if size is None else stratified_rows(listing.labels, size, seed=0)


@dataclass(frozen=True)
class Dataset:
    train: Images
    test: Images
    class_names: list[str]
    train_key: str
    test_key: str


@dataclass(frozen=True)
class Selection:
    """The rows of a source that a sweep uses."""

    spec: DataSpec
    source: Source
    train_rows: Integers
    test_rows: Integers

    @property
    def train_labels(self) -> Integers:
        return self.source.train.labels[self.train_rows]

    @property
    def test_labels(self) -> Integers:
        return self.source.test.labels[self.test_rows]

    @property
    def train_ids(self) -> list[int | str]:
        ids = self.source.train.ids
        return [row if ids is None else ids[row] for row in self.train_rows.tolist()]

    @property
    def channels(self) -> int:
        with self.spec.reading():
            return self.source.train.channels

    def for_model(self, size: Size) -> "Selection":
        return replace(self, source=self.source.for_model(size)) if self.source.for_model else self

    @cached_property
    def decoded(self) -> Dataset:
        with self.spec.reading():
            train, test = self.source.train.take(self.train_rows), self.source.test.take(self.test_rows)
        names = list(self.source.class_names)
        return Dataset(train, test, names, digest([train.fingerprint(), len(names)]), test.fingerprint())
