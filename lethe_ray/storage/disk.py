"""Files on a disk. Each is written under another name and then moved into place."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lethe_ray.errors import InputError, StorageError

_PARTIAL = ".partial"


class Disk:
    def __init__(self, location: str) -> None:
        self._root = Path(location)

    def exists(self, name: str) -> bool:
        with self._as_storage_error("read", name), suppress(FileNotFoundError, NotADirectoryError):
            return bool((self._root / name).stat())
        return False

    def read(self, name: str) -> bytes:
        with self._as_storage_error("read", name):
            return (self._root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        with self._staged(name, content) as partial:
            partial.replace(self._root / name)

    def create(self, name: str, content: bytes) -> bool:
        target = self._root / name
        with self._staged(name, content) as partial:
            try:
                target.hardlink_to(partial)
            except OSError:
                if target.exists():
                    return False
                partial.replace(target)  # this file system has no links
        return True

    def files(self) -> list[str]:
        return [str(path.relative_to(self._root)) for path in self._walk() if not path.name.endswith(_PARTIAL)]

    def remove(self, name: str) -> None:
        with self._as_storage_error("remove", name):
            (self._root / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (self._root / parent).rmdir()  # only if it is empty

    def remove_partial_files(self, older_than: float) -> None:
        for path in self._walk():
            with suppress(OSError):
                if path.name.endswith(_PARTIAL) and time.time() - path.stat().st_mtime >= older_than:
                    self.remove(str(path.relative_to(self._root)))

    def check(self, *, write: bool) -> None:
        nearest = next(path for path in (self._root, *self._root.parents) if os.path.exists(path))  # noqa: PTH110
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise InputError(f"{nearest} is not a folder that you can write to. Choose another.")

    def _walk(self) -> list[Path]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error  # a folder that cannot be listed must not pass for an empty one

        with self._as_storage_error("list", ""):
            return [Path(folder, name) for folder, _, names in os.walk(self._root, onerror=refuse) for name in names]

    @contextmanager
    def _staged(self, name: str, content: bytes) -> Iterator[Path]:
        partial = (self._root / name).with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
        with self._as_storage_error("write", name):
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                yield partial
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _as_storage_error(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if action == "read" and isinstance(error, FileNotFoundError):
                raise
            raise StorageError(f"cannot {action} {self._root / name}: {error.strerror or error}") from error
