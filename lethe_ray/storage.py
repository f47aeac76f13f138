"""A folder or an S3 prefix behind one small interface, in which a file appears whole or not at all."""

import hashlib
import json
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from lethe_ray.errors import InputError, one_line

_PARTIAL = ".partial"


@dataclass(frozen=True)
class Folder:
    """Holds only its address, so it can be sent to a worker and never carries a credential."""

    location: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        """The folder that a user means: `~` is expanded, and a relative path starts at the working directory."""
        text = os.fspath(location).removeprefix("file://")
        if text.startswith("s3://"):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise InputError(f"{text} is neither a folder nor an s3://bucket/prefix address. Use one of those.")
        return cls(str(local_path(text, Path.cwd())))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path(name))

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    @property
    def filesystem(self) -> Any:
        return fsspec.filesystem("file") if self.is_local else fsspec.filesystem("s3", use_listings_cache=False)

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.exists(self.path(name)))

    def read(self, name: str) -> bytes:
        return bytes(self.filesystem.cat_file(self.path(name)))

    def write(self, name: str, content: bytes) -> None:
        if not self.is_local:
            self.filesystem.pipe_file(self.path(name), content)
            return
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, (json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode())

    def files(self) -> list[str]:
        """Every file below this folder, as sorted relative paths."""
        prefix = self.filesystem._strip_protocol(self.location) + "/"
        found = (path.removeprefix(prefix) for path in self.filesystem.find(self.location) if path.startswith(prefix))
        return sorted(name for name in found if not name.endswith(_PARTIAL))

    def remove(self, name: str) -> None:
        """Removes a file, if it is there, and the folders below this one that it leaves empty."""
        # fsspec's `rm` would read the brackets and stars in a user's path as a pattern.
        if self.exists(name):
            self.filesystem.rm_file(self.path(name))
        if self.is_local:
            for parent in Path(name).parents[:-1]:
                folder = Path(self.location, parent)
                if folder.is_dir() and not any(folder.iterdir()):
                    folder.rmdir()

    def remove_folder(self, name: str) -> None:
        for file in (self / name).files():
            self.remove(f"{name}/{file}")

    def check_usable(self) -> None:
        """Looks without writing, so that a dry run leaves no trace and no bucket is ever created."""
        if self.is_local:
            nearest = next(path for path in (Path(self.location), *Path(self.location).parents) if os.path.exists(path))  # noqa: PTH110
            if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
                raise InputError(f"{nearest} is not a folder that you can write to. Choose another.")
            return
        bucket = self.location.removeprefix("s3://").partition("/")[0]
        try:
            self.filesystem.call_s3("list_objects_v2", Bucket=bucket, MaxKeys=1)
        except Exception as error:  # botocore's errors share no base class with OSError
            raise InputError(
                f"the bucket {bucket} cannot be reached ({one_line(error)}). Check its name and your credentials."
            ) from error


def local_path(text: str, base: Path) -> Path:
    """An absolute path, with `~` expanded and a relative path starting at `base`."""
    return (base / os.path.expanduser(text)).resolve()  # noqa: PTH111 (pathlib raises on an unknown ~user)


def digest(value: Any) -> str:
    """A name for JSON-like content. Stored results are found by it, so its output must never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:20]


def file_name(label: str) -> str:
    """A label as one harmless path component. Different labels give different names."""
    name = re.sub(r"[^\w.,=+ -]", "_", label).strip(". ").encode()[:100].decode(errors="ignore")
    return name if name and name == label else f"{name}-{digest(label)[:8]}"
