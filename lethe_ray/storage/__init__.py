"""A folder or an S3 prefix behind one small interface, in which a file appears whole or not at all."""

import hashlib
import json
import os
import re
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lethe_ray.errors import InputError
from lethe_ray.storage.disk import Disk
from lethe_ray.storage.s3 import Bucket


@dataclass(frozen=True)
class Folder:
    """A local folder or an S3 prefix. It holds only its address and no credentials, so it can be sent to a worker.

    Reading a file that is not there raises `FileNotFoundError`, and every other fault is a `StorageError`.
    """

    location: str
    retries: bool = True
    """Whether calls wait for an S3 outage to end."""
    failing_since: dict[str, float] = field(default_factory=dict, compare=False, repr=False)
    """When each bucket's outage began. Subfolders share it, so the clean-up after an outage does not wait again."""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        """Return the folder that a user named. `~` is expanded, and a relative path starts at the working directory."""
        text = os.fspath(location).removeprefix("file://")
        if text.startswith("s3://"):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise InputError(f"{text} is neither a folder nor an s3://bucket/prefix address. Use one of those.")
        return cls(str(local_path(text, Path.cwd())))

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, location=self.path(name))

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    @property
    def without_retries(self) -> "Folder":
        return replace(self, retries=False)

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self, name: str) -> bool:
        return self._medium.exists(name)

    def read(self, name: str) -> bytes:
        return self._medium.read(name)

    def write(self, name: str, content: bytes) -> None:
        self._medium.write(name, content)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file only if it does not exist, and return whether it did. Of concurrent calls, one succeeds."""
        return self._medium.create(name, content)

    def make_private(self, name: str) -> None:
        """Make a subfolder that only its owner may open. A bucket has its own policy."""
        if self.is_local:
            Path(self.path(name)).mkdir(mode=0o700, parents=True, exist_ok=True)

    def files(self) -> list[str]:
        """Return every file below this folder, as sorted relative paths."""
        return sorted(self._medium.files())

    def remove(self, name: str) -> None:
        """Remove a file, if it is there, and the folders below this one that it leaves empty."""
        self._medium.remove(name)

    def remove_folder(self, name: str) -> None:
        for file in (self / name).files():
            self.remove(f"{name}/{file}")

    def remove_partial_files(self, older_than: float = 0) -> None:
        """Remove the temporary files of killed writers that are at least `older_than` seconds old."""
        self._medium.remove_partial_files(older_than)

    def try_writing(self) -> None:
        """Write, read and remove an empty file, so that a fault shows now."""
        self.write(name := f".check-{uuid.uuid4().hex}", b"")
        self.read(name)
        self.remove(name)

    def check_usable(self, *, write: bool = False) -> None:
        """Raise `InputError` promptly if the folder is unusable. Only `write` tests the right to write to a bucket."""
        self.without_retries._medium.check(write=write)

    @property
    def _medium(self) -> Disk | Bucket:
        return Disk(self.location) if self.is_local else Bucket(self.location, self.retries, self.failing_since)


def local_path(text: str, base: Path) -> Path:
    """Return an absolute path, with `~` expanded and a relative path starting at `base`."""
    return (base / os.path.expanduser(text)).resolve()  # noqa: PTH111 (pathlib raises on an unknown ~user)


def digest(value: Any) -> str:
    """Return a short hash of JSON-like content. Stored results are found by it, so its output must never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:20]


def file_name(label: str) -> str:
    """Turn a label into one safe path component. Different labels give different names."""
    name = re.sub(r"[^\w.,=+ -]", "_", label).strip(". ").encode()[:100].decode(errors="ignore")
    return name if name and name == label else f"{name}-{digest(label)[:8]}"


def hash_array(array: NDArray[np.generic]) -> str:
    """Return the SHA-256 of an array's bytes."""
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def display_path(location: str) -> str:
    """Return a path for a message: relative to the working directory, if it lies below it."""
    inside = location.removeprefix(f"{Path.cwd()}{os.sep}")
    return f"./{inside}" if inside.startswith(("-", "~")) else inside
