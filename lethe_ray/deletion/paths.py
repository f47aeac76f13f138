"""Keeps this machine's paths out of a receipt, and writes the list of the retained files."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from lethe_ray.data.catalog import ImageFile
from lethe_ray.models.spec import LOCAL
from lethe_ray.scenarios.deletion.inventory import Inventory

_ABSOLUTE = re.compile(rf"^({LOCAL})?(?:/|s3://)(?:.*/)?")


class PortablePaths:
    """The paths of a request's files. Those that a manifest gives in full lose the folder that they all share."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def __call__(self, text: str) -> str:
        """Shorten a path, or the paths in a sentence."""
        return re.sub(rf'(?<![^ "]){re.escape(self._top)}', "", text) if self._top else text

    def hashes(self, files: Iterable[ImageFile]) -> dict[str, str]:
        return {self(file.path): self._inventory.sha256(file.path) for file in files}

    def retained_list(self) -> bytes:
        return checksum_list(self.hashes(self._inventory.retain))

    def changes_since(self, listed: bytes) -> Iterator[tuple[str, list[str]]]:
        """Yield how the retained files differ from an earlier list, and which."""
        then, now = (listed_hashes(content) for content in (listed, self.retained_list()))
        changed = [path for path in then if now.get(path, then[path]) != then[path]]
        kinds = {
            "are gone or listed": sorted(then.keys() - now),
            "are new": sorted(now.keys() - then),
            "have changed": changed,
        }
        return ((kind, paths) for kind, paths in kinds.items() if paths)

    @cached_property
    def _top(self) -> str:
        inventory = self._inventory
        parts = inventory.trained, inventory.validation, inventory.test, inventory.deleted_earlier
        paths = [file.path for part in parts for file in part] + inventory.never_trained
        return shared_folder(paths)


def shared_folder(paths: Iterable[str]) -> str:
    """Return the folder that all the absolute paths share, with its last slash, or nothing."""
    folders = {posixpath.dirname(path) for path in paths if path.startswith("/")}
    return posixpath.commonpath(folders).rstrip("/") + "/" if folders else ""


def checksum_list(hashes: Mapping[str, str]) -> bytes:
    """Return the hashes of these paths as `sha256sum` lists them, with its escapes."""
    lines = []
    for path, sha256 in sorted(hashes.items()):
        escaped = path.replace("\\", "\\\\").replace("\n", "\\n")
        lines.append("\\" * (escaped != path) + f"{sha256}  {escaped}\n")
    return "".join(lines).encode()


def without_folders(value: Any) -> Any:
    """Return a sweep's values with each absolute path cut to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(without_folders, value))
    return _ABSOLUTE.sub(r"\1", value) if isinstance(value, str) else value


def listed_hashes(content: bytes) -> dict[str, str]:
    pairs = (line.partition("  ") for line in content.decode(errors="replace").split("\n") if line)
    return {path: sha256.lstrip("\\") for sha256, _, path in pairs}
