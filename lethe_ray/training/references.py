"""Trained reference models under `<storage>/references/`, shared by every sweep and named by their content key."""

import hashlib
from typing import Any

from lethe_ray.records import Curves, Damaged, Stored
from lethe_ray.storage import Folder

_ENTRY = "reference.json"
_WEIGHTS = "model.safetensors"


class ReferenceEntry(Stored):
    inputs: dict[str, Any]
    """What the key was made from."""
    seconds: float
    curves: Curves
    sha256: str | None = None
    diverged: str | None = None
    """Why there are no weights."""


class ReferenceCache:
    FOLDER = "references"

    def __init__(self, storage: Folder) -> None:
        self._root = storage / self.FOLDER

    def save(self, key: str, entry: ReferenceEntry, weights: bytes | None) -> None:
        """The entry is written last, so weights without one are never trusted."""
        if weights is not None:
            (self._root / key).write(_WEIGHTS, weights)
            entry = entry.model_copy(update={"sha256": hashlib.sha256(weights).hexdigest()})
        entry.save(self._root / key, _ENTRY)

    def entry(self, key: str) -> ReferenceEntry | None:
        folder = self._root / key
        return ReferenceEntry.load(folder, _ENTRY) if folder.exists(_ENTRY) else None

    def load(self, key: str) -> tuple[ReferenceEntry, bytes]:
        folder = self._root / key
        entry = ReferenceEntry.load(folder, _ENTRY)
        weights = folder.read(_WEIGHTS) if folder.exists(_WEIGHTS) else b""
        if hashlib.sha256(weights).hexdigest() != entry.sha256:
            raise Damaged(f"{folder.path(_WEIGHTS)} is damaged (its checksum differs)")
        return entry, weights
