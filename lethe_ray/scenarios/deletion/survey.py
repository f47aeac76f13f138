"""Finds the image files of a deletion request, and which of them are to be forgotten."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from lethe_ray.data.arrays import Size
from lethe_ray.data.catalog import Catalog, ImageFile
from lethe_ray.data.files import Examined, depth_problems, examine
from lethe_ray.data.manifest import manifest_path
from lethe_ray.data.matching import ListSpec, Matches, match_file
from lethe_ray.data.names import Names
from lethe_ray.data.registry import CATALOGS
from lethe_ray.data.row_filter import select
from lethe_ray.errors import BadValue, under
from lethe_ray.options import InputPath, Options, Positive, check_paths
from lethe_ray.scenarios.deletion.ledger import Earlier

MOST_PIXELS = 89_478_485
"""The size at which Pillow starts to suspect a decompression bomb."""
_SKIMMED = 2000
_LARGEST_INPUT = 512


class ImageFiles(Options):
    folder: Annotated[str | None, InputPath("folder", s3=True)] = Field(default=None, min_length=1)
    manifest: Annotated[str | None, InputPath("file", s3=True)] = Field(default=None, min_length=1)
    white: Positive | None = None
    """The value that is white in images of more than 8 bits."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.folder is None) == (self.manifest is None):
            raise BadValue((), "needs either `folder` or `manifest`.")
        return self

    @property
    def key(self) -> str:
        return "folder" if self.folder else "manifest"

    @property
    def address(self) -> str:
        return self.folder or self.manifest or ""

    def catalog(self) -> Catalog:
        check_paths(self)
        if "train" not in (catalog := CATALOGS[self.key](self.address)).splits:
            raise self.needs_unseen()
        return catalog

    def needs_unseen(self) -> BadValue:
        train, held_out = ("train/", "val/ or test/") if self.folder else ("the split train", "val or test")
        return BadValue(
            (self.key,),
            f"needs {train} with the images that the model learned from, and {held_out} with some that it never "
            f"saw. Images taken out of {train} now would not do, since the model knows them.",
        )


@dataclass(frozen=True)
class Survey:
    """A request's files with what opening them showed. A skimming one has opened only the listed ones and a sample."""

    train: list[ImageFile]
    held_out: list[list[ImageFile]]
    listed: set[str]
    examined: dict[str, Examined]
    problems: list[str]
    notes: list[str]

    @classmethod
    def take(cls, catalog: Catalog, forget: ListSpec, earlier: Earlier, white: float | None, *, skim: bool) -> Self:
        parts = [catalog.splits[name] for name in ("train", "val", "test") if name in catalog.splits]
        paths = [file.path for part in parts for file in part]
        with under("forget", "file" if forget.file else "where"):
            matches = (
                match_file(Names(paths), forget, earlier.knows)
                if forget.file
                else manifest_rows(catalog, paths, forget)
            )
        listed, notes = {paths[row] for row in matches.rows}, catalog.notes + matches.notes
        if matches.gone:
            notes.append(f"entries of the list that an earlier request deleted, and that are gone: {matches.gone:,}.")
        if skim or matches.problems:
            paths = list(dict.fromkeys(_sample(paths, _SKIMMED) + sorted(listed)))
        examined = examine(catalog.location, paths, unusable := list[str](), MOST_PIXELS)
        # A manifest may still have the rows of files that were deleted after an earlier request.
        problems = dict(zip((path for path in paths if path not in examined), unusable, strict=True))
        if deleted := {path for path in problems if earlier.has(path, "")}:
            parts = [[file for file in part if file.path not in deleted] for part in parts]
        found = [f"{Path(forget.file or '').name}: {problem}" for problem in matches.problems]
        found += [problem for path, problem in problems.items() if path not in deleted]
        return cls(
            parts[0], parts[1:], listed - deleted, examined, found + list(depth_problems(examined, white)), notes
        )

    def sha256(self, path: str) -> str:
        """Return a file's hash. One that was not opened gets its path, so that it is a copy of no other."""
        return found.sha256 if (found := self.examined.get(path)) else path


def shared_size(catalog: Catalog) -> Size | None:
    """Return the size of the training images, if a sample shares one that a network might take."""
    examined = examine(catalog.location, _sample([file.path for file in catalog.splits["train"]], 32), [])
    sizes = {(file.header.height, file.header.width) for file in examined.values()}
    sizes -= {file.header[:2] for file in examined.values() if file.header.rotated and len(sizes) > 1}
    return sizes.pop() if len(sizes) == 1 and math.prod(*sizes) <= _LARGEST_INPUT**2 else None


def _sample(paths: list[str], count: int) -> list[str]:
    return [paths[row] for row in np.sort(np.random.RandomState(0).permutation(len(paths))[:count])]


def manifest_rows(catalog: Catalog, paths: list[str], forget: ListSpec) -> Matches:
    """Return the images that have a row of the manifest with these values."""
    assert catalog.manifest
    found = Matches()
    try:
        table = select(catalog.manifest, forget.where or {}, found.notes)
    except ValueError as error:
        raise BadValue((), f"in the manifest, {error}.") from error
    chosen = set(map(manifest_path, table.cells("path")))
    found.rows.update(row for row, path in enumerate(paths) if path in chosen)
    return found
