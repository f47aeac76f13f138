"""A file system through which TensorBoard reads event files on S3, in place of its own two clients.

With either of those, one unexpected error ends TensorBoard's loading for good, and its page gives no sign of that. The
boto3 client raises one when an event file is deleted, and both do in an outage. The fsspec client also caches listings
for ever. This one answers from a recent listing of the whole logdir, so a run that has not changed costs no request.
"""

import fnmatch
import glob
import logging
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from tensorboard.compat.tensorflow_stub import errors
from tensorboard.compat.tensorflow_stub.io import gfile

from lethe_ray.errors import StorageError
from lethe_ray.report.plugin.listing import list_s3, read_range

logger = logging.getLogger(__name__)
FileName = str | bytes
_LEAST_AGE_SECONDS = 1.0
_LISTING_SHARE = 0.2


def read_through_listings(logdirs: Sequence[str]) -> None:
    """Make this process's TensorBoard read these s3:// addresses through `EventFiles`."""
    if endpoint := os.environ.get("S3_ENDPOINT"):  # TensorBoard's own name for it
        os.environ["AWS_ENDPOINT_URL_S3"] = endpoint
    gfile.register_filesystem("s3", EventFiles(logdirs, gfile.get_filesystem(logdirs[0])))


class Tree:
    """The files and folders below one logdir, as last listed. In an outage it stays as it was."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.sizes: dict[str, int] = {}
        self.children: dict[str, set[str]] = {}
        self.found: set[str] = set()
        """The folders that TensorBoard's latest search found. It would stop if one were gone before it opened it."""
        self._expires = 0.0
        self._problem: str | None = None
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """List the logdir again if that is due. While one thread lists, the others use the previous listing."""
        if time.monotonic() < self._expires or not self._lock.acquire(blocking=not self._expires):
            return
        began = time.monotonic()
        try:
            self._list()
            self._problem = None
        except StorageError as error:
            if str(error) != self._problem:
                logger.warning("TensorBoard %s. It keeps trying.", error)
            self._problem = str(error)
        finally:
            ended = time.monotonic()
            self._expires = ended + max(_LEAST_AGE_SECONDS, min(60, (ended - began) / _LISTING_SHARE))
            self._lock.release()

    def glob(self, pattern: str) -> list[str]:
        """Return the paths that match a pattern below the root."""
        self.refresh()
        paths, children = [self.root], self.children
        for part in pattern.split("/"):
            paths = [f"{path}/{name}" for path in paths for name in fnmatch.filter(children.get(path, ()), part)]
        if pattern == "*":  # each search begins with this
            self.found = set()
        self.found.update(path.rpartition("/")[0] for path in paths)
        return sorted(paths)

    def _list(self) -> None:
        sizes = {f"{self.root}/{name}": stamp.size for name, stamp in list_s3(self.root).files.items()}
        children: dict[str, set[str]] = {}
        for path in sizes:
            while path != self.root:
                path, _, name = path.rpartition("/")
                children.setdefault(path, set()).add(name)
        self.sizes, self.children = sizes, children


class EventFiles:
    """A file system for TensorBoard's `gfile`. Writing, and any path outside the logdirs, is left to `fallback`."""

    def __init__(self, logdirs: Sequence[str], fallback: Any) -> None:
        self._trees = [Tree(logdir.rstrip("/")) for logdir in logdirs]
        self._fallback = fallback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fallback, name)

    def exists(self, filename: FileName) -> bool:
        tree, path = self._locate(filename)
        if tree is None:
            return bool(self._fallback.exists(filename))
        return path in tree.sizes or path in tree.children or path in tree.found

    def isdir(self, dirname: FileName) -> bool:
        tree, path = self._locate(dirname)
        # The logdir itself counts, as TensorBoard gives up if it is emptied between `exists` and this call.
        return (path in tree.children or path == tree.root) if tree else bool(self._fallback.isdir(dirname))

    def listdir(self, dirname: FileName) -> list[str]:
        tree, path = self._locate(dirname)
        if tree is None:
            return list(self._fallback.listdir(dirname))
        if (names := tree.children.get(path)) is None:
            raise errors.NotFoundError(None, None, f"{path} is not there")  # which makes TensorBoard drop the run
        return sorted(names)

    def stat(self, filename: FileName) -> Any:
        tree, path = self._locate(filename)
        if tree is None:
            return self._fallback.stat(filename)
        if (size := tree.sizes.get(path)) is None:
            raise errors.NotFoundError(None, None, f"{path} is not there")
        return gfile.StatData(size)

    def glob(self, filename: FileName) -> list[str]:
        pattern = os.fsdecode(filename)
        for tree in self._trees:
            for root in (tree.root, glob.escape(tree.root)):
                if pattern.startswith(f"{root}/"):
                    return tree.glob(pattern.removeprefix(f"{root}/"))
        return list(self._fallback.glob(filename))

    def read(
        self, filename: FileName, binary_mode: bool = False, size: int | None = None, continue_from: Any = None
    ) -> Any:
        """Return the next bytes and the offset after them. A deleted file reads as if it had ended."""
        tree, path = self._locate(filename)
        if tree is None or not binary_mode or "tfevents" not in path.rpartition("/")[2]:
            return self._fallback.read(filename, binary_mode, size, continue_from)
        start, length = continue_from or 0, tree.sizes.get(path, 0)
        end = length if size is None else min(length, start + size)
        try:
            content = read_range(path, start, end) if start < end else b""
        except StorageError as error:
            logger.warning("TensorBoard %s. It keeps trying.", error)
            raise errors.UnavailableError(None, None, str(error)) from error  # its next reload comes back to this run
        return content, start + len(content)

    def _locate(self, filename: FileName) -> tuple[Tree | None, str]:
        path = os.fsdecode(filename).rstrip("/")
        tree = next((tree for tree in self._trees if f"{path}/".startswith(f"{tree.root}/")), None)
        if tree is not None:
            tree.refresh()
        return tree, path
