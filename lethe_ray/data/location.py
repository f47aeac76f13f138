"""Where image files lie, in a folder or under an S3 prefix, and how they are listed."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lethe_ray.storage.s3 import Bucket

SUFFIXES = ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"
_SETTLED_SECONDS = 2
"""A file that changed more recently could change again without a new timestamp."""
_Identity = tuple[int, int]


@dataclass(frozen=True)
class Location:
    """The top folder of some images. Paths are relative to it."""

    address: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self.address,)

    @property
    def is_local(self) -> bool:
        return not self.address.startswith("s3://")

    @property
    def threads(self) -> int:
        return min(8, len(os.sched_getaffinity(0))) if self.is_local else 16

    def read(self, path: str) -> bytes:
        if not self.is_local:
            return self._bucket.read(path)
        if not (file := Path(self.address, path)).is_file():  # opening a pipe would wait for ever
            raise FileNotFoundError(f"there is no file {file}")
        return file.read_bytes()

    def stamp(self, path: str) -> str | None:
        """Return a text that changes whenever the file does, or `None` if there is none to rely on."""
        if not self.is_local:
            return f"{self.address}/{path} {tag}" if (tag := self._tags.get(path)) else None
        try:
            facts = os.stat(os.path.join(self.address, path))  # noqa: PTH116, PTH118 (pathlib takes thrice the time)
        except (OSError, ValueError):
            return None
        settled = facts.st_ctime < time.time() - _SETTLED_SECONDS
        return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}" if settled else None

    def subfolders(self) -> list[str]:
        if self.is_local:
            names = {path.name for path in Path(self.address).iterdir() if path.is_dir()}
        else:
            self._bucket.check(write=False)
            names = {path.partition("/")[0] for path in self._tags if "/" in path}
        return sorted(name for name in names if not name.startswith((".", "__MACOSX")))

    def images(self, folder: str, notes: list[str]) -> Iterator[str]:
        """Yield the images below a folder, sorted part by part. Links are followed, as timm and torchvision do."""
        if self.is_local:
            above = [Path(self.address, folder).parent, Path(self.address)]
            yield from self._walk(folder, tuple(map(_identity, above)), notes)
        else:
            inside = (path for path in self._tags if path.startswith(f"{folder}/") and "/." not in path)
            yield from sorted((one for one in inside if one.lower().endswith(SUFFIXES)), key=lambda one: one.split("/"))

    def _walk(self, folder: str, above: tuple[_Identity, ...], notes: list[str]) -> Iterator[str]:
        if (identity := _identity(Path(self.address, folder))) in above:
            notes.append(f"the link {folder} leads to a folder above it, and is not followed.")
            return
        with os.scandir(Path(self.address, folder)) as found:
            entries = sorted((entry for entry in found if not entry.name.startswith(".")), key=lambda one: one.name)
        for entry in entries:
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                yield from self._walk(f"{folder}/{entry.name}", (*above, identity), notes)
            elif entry.name.lower().endswith(SUFFIXES):
                yield f"{folder}/{entry.name}"
            elif entry.is_symlink() and not Path(entry.path).exists():
                notes.append(f"the link {folder}/{entry.name} leads nowhere, so any images behind it are missing.")

    @property
    def _bucket(self) -> Bucket:
        return Bucket(self.address.rstrip("/"), retries=True, failing_since={})

    @cached_property
    def _tags(self) -> dict[str, str]:
        return self._bucket.tags()


def _identity(folder: Path) -> _Identity:
    facts = folder.stat()
    return facts.st_dev, facts.st_ino
