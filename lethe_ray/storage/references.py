"""Trained reference models under `<storage>/references/`, shared by every sweep and named by their content key."""

import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field

from lethe_ray.errors import CorruptFileError
from lethe_ray.storage import Folder, digest, hash_array
from lethe_ray.storage.records import FORMAT_VERSION, Curves, VersionedModel

_ENTRY = "reference.json"
_WEIGHTS = "model.safetensors"


class ReferenceEntry(VersionedModel):
    """The description that is stored with a reference model's weights."""

    inputs: dict[str, Any]
    """The inputs from which the key was computed."""
    seconds: float
    curves: Curves
    sha256: str | None = None
    diverged: str | None = None
    """How training diverged, if it did. There are then no weights."""
    file: Annotated[str, Field(pattern=r"^[\w-]+\.safetensors$")] = _WEIGHTS
    """The name of the weights file. It differs from the default only if another job had taken that name."""


class ReferenceCache:
    FOLDER = "references"

    def __init__(self, storage: Folder) -> None:
        self._root = storage / self.FOLDER

    def save(self, key: str, entry: ReferenceEntry, weights: bytes | None) -> None:
        """Store a model unless the key has one already, against which another sweep may have been evaluated.

        The entry is written last, so weights without one are never trusted.
        """
        folder = self._root / key
        try:
            if (earlier := self.entry(key)) is not None and (earlier.diverged or self.load(key)):
                return
        except CorruptFileError:
            self._root.remove_folder(key)
        if weights is not None:
            file = _WEIGHTS
            if not folder.create(file, weights):
                folder.write(file := f"model-{uuid.uuid4().hex[:8]}.safetensors", weights)
            entry = entry.model_copy(update={"sha256": hashlib.sha256(weights).hexdigest(), "file": file})
        if not folder.create(_ENTRY, entry.serialise()) and ReferenceEntry.load(folder, _ENTRY).file != entry.file:
            folder.remove(entry.file)

    def tidy(self) -> None:
        self._root.remove_partial_files(older_than=3600)  # a younger one may be another sweep's

    def has(self, key: str) -> bool:
        return (self._root / key).exists(_ENTRY)

    def entry(self, key: str) -> ReferenceEntry | None:
        folder = self._root / key
        return ReferenceEntry.load(folder, _ENTRY) if folder.exists(_ENTRY) else None

    def load(self, key: str) -> tuple[ReferenceEntry, bytes]:
        folder = self._root / key
        entry = ReferenceEntry.load(folder, _ENTRY)
        weights = folder.read(entry.file) if folder.exists(entry.file) else b""
        if hashlib.sha256(weights).hexdigest() != entry.sha256:
            raise CorruptFileError(f"{folder.path(entry.file)} is damaged (its checksum differs)")
        return entry, weights

    def logits(self, key: str, images: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return a model's logits on the images that `images` stands for, computing them if absent or damaged.

        The file's name covers the weights and the format version, so no other model's or release's logits are read.
        """
        folder = self._root / key / "logits"
        name = digest([FORMAT_VERSION, ReferenceEntry.load(self._root / key, _ENTRY).sha256, images]) + ".safetensors"
        if folder.exists(name):
            with suppress(safetensors.SafetensorError, KeyError):
                stored = safetensors.numpy.load(folder.read(name))
                return stored[_checksum(next(iter(stored.values())))]
        logits = compute()
        folder.write(name, safetensors.numpy.save({_checksum(logits): logits}, {"format_version": str(FORMAT_VERSION)}))
        return logits


def _checksum(logits: NDArray[Any]) -> str:
    """Return a hash of the logits, which is stored as the tensor's name."""
    return digest([logits.shape, hash_array(logits)])
