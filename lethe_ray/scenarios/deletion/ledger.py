"""The record of what a model has been made to forget. It is stored beside the weights, and holds no file name."""

import hashlib
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

from lethe_ray.data.names import Parts, folded, folders_of, parts_of_path
from lethe_ray.errors import BadValue, CorruptFileError
from lethe_ray.models.spec import LEDGER
from lethe_ray.storage import Folder
from lethe_ray.storage.records import FrozenModel, VersionedModel


class Forgotten(FrozenModel):
    """One forgotten file, as hashes of its content and its path."""

    sha256: str
    endings: list[str]
    """The hashes of its path, and of each suffix of that path down to the bare name."""
    folded_endings: list[str] = []
    """The same hashes for the path in lower case."""
    folders: list[str] = []
    """Hashes of the folders above it that a list may name, in lower case."""
    trained: bool = True
    """Whether the model had learned it. A list may also name held-out files."""

    @classmethod
    def of(cls, path: str, sha256: str, *, trained: bool = True) -> Self:
        parts = parts_of_path(path)
        folders = [_endings(folder)[0] for folder in folders_of(folded(parts))]
        endings = {"endings": _endings(parts), "folded_endings": _endings(folded(parts)), "folders": folders}
        return cls(sha256=sha256, trained=trained, **endings)


class Ledger(VersionedModel):
    labels: list[str] = []
    """The class folders in the order of the model's outputs, including any that have since been deleted."""
    forgotten_classes: list[str] = []
    """The classes of which no image is retained."""
    files: list[Forgotten] = []
    requests: list[int] = []
    """How many of `files` each request added, in order. The first release did not record that."""
    options: dict[str, Any] = {}
    """The keys of `scenario.model` that say how images are prepared, where they are not the model's defaults."""

    def by_request(self) -> list[list[Forgotten]]:
        """Return the files of each request. Those of the first release count as one."""
        counts = filter(None, [len(self.files) - sum(self.requests), *self.requests])
        return [self.files[start:end] for start, end in pairwise([0, *accumulate(counts)])]

    @classmethod
    def beside(cls, folder: Path | None) -> Self:
        try:
            return cls.load(Folder(str(folder)), LEDGER) if folder else cls()
        except FileNotFoundError:
            return cls()
        except CorruptFileError as error:
            raise BadValue(("model",), f"{error}. It lists the earlier deletions, so restore it.") from error


class Earlier:
    """An index of the files that earlier requests deleted."""

    def __init__(self, files: list[Forgotten]) -> None:
        self._contents = {file.sha256 for file in files}
        self._paths = {file.endings[0] for file in files}
        self._endings = {ending for file in files for ending in file.endings + file.folded_endings}
        self._from_top = self._paths.union(*(file.folded_endings[:1] + file.folders for file in files))

    def has(self, path: str, sha256: str) -> bool:
        """Return whether a deleted file had this content or this path."""
        return sha256 in self._contents or (bool(self._paths) and _endings(parts_of_path(path))[0] in self._paths)

    def knows(self, entry: Parts) -> bool:
        """Return whether an entry of a deletion list names a deleted file, or a folder that held one."""
        return bool(entry) and any(
            endings[0] in self._endings or not self._from_top.isdisjoint(endings)
            for endings in (_endings(entry), _endings(folded(entry)))
        )


def _endings(parts: Parts) -> list[str]:
    texts = ("/".join(parts[start:]).encode(errors="replace") for start in range(len(parts)))
    return [hashlib.sha256(text).hexdigest()[:32] for text in texts]
