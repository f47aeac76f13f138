"""The official files of a named data set: where they may lie under a root, and how to download them."""

import hashlib
import http.client
import logging
import urllib.request
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lethe_ray.data.arrays import Source
from lethe_ray.data.cache import cache_folder
from lethe_ray.errors import NotDownloadedYet, NotThereYet, one_line

logger = logging.getLogger(__name__)
_UNPACKED_MARKS = ("wnids.txt", "batches.meta", "meta")


@dataclass(frozen=True)
class File:
    name: str
    md5: str
    unpacked: str | None = None
    """The name of the unpacked file or folder, which is accepted too."""


@dataclass(frozen=True)
class Distribution:
    site: str
    files: tuple[File, ...]
    folders: tuple[str, ...]
    """Where other tools put these files under a shared root. The first is where we download to."""
    read: Callable[[list[Path]], Source]
    classes: int = 10

    def open(self, name: str, root: str | None, *, download: bool) -> Source:
        """Read the data set under `root`. Without a root it is kept in the cache, and downloaded if that is allowed."""
        folder = Path(root) if root else cache_folder()
        if download and not root and not self.find(folder):
            self.download(folder)
        if files := self.find(folder):
            return self.read(files)
        if not root:
            raise NotDownloadedYet(("name",), f"is not there yet. The sweep will download it to {folder}.")
        advice = f"{self.where_to_put(folder)}, or remove `root` to have it downloaded."
        raise NotThereYet(("root",), f"{name} is not in {folder}. {advice}")

    def find(self, root: Path) -> list[Path] | None:
        """Return the files if all are there. `root` is a shared root, the data set's folder, or its one archive."""
        if len(self.files) == 1 and (root.is_file() or any((root / mark).is_file() for mark in _UNPACKED_MARKS)):
            return [root]
        for folder in (*(root / name for name in self.folders), root, root / "raw"):
            found = [path for file in self.files if (path := _present(folder, file))]
            if len(found) == len(self.files):
                return found
        return None

    def where_to_put(self, root: Path) -> str:
        urls = ", ".join(self.site + file.name for file in self.files)
        return f"Fetch {urls} and put {'it' if len(self.files) == 1 else 'them'} in {root / self.folders[0]}"

    def download(self, root: Path) -> None:
        folder = root / self.folders[0]
        for file in self.files:
            if _present(folder, file):
                continue
            logger.info("Downloading %s%s to %s", self.site, file.name, folder)
            try:
                _download(self.site + file.name, folder / file.name, file.md5)
            except (OSError, http.client.HTTPException) as error:
                advice = f"{self.where_to_put(root)}, or set scenario.data.root to a folder that has the data."
                raise NotThereYet(("name",), f"the download failed ({one_line(error)}). {advice}") from error


def _present(folder: Path, file: File) -> Path | None:
    return next((folder / name for name in (file.name, file.unpacked) if name and (folder / name).exists()), None)


def _download(url: str, target: Path, md5: str) -> None:
    # torchvision's downloader has no time limit, and leaves half a file behind when it is interrupted.
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    checksum = hashlib.md5(usedforsecurity=False)
    try:
        with urllib.request.urlopen(url, timeout=20) as response, partial.open("wb") as file:
            while block := response.read(1 << 20):
                checksum.update(block)
                file.write(block)
        if checksum.hexdigest() != md5:
            raise OSError(f"{target.name} arrived with the wrong checksum")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
