"""An index of a source's images by their paths, which finds what one entry of a deletion list names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from lethe_ray.data.tables import looks_like_an_image

Parts = tuple[str, ...]


def parts_of_path(text: str) -> Parts:
    return tuple(part for part in unicodedata.normalize("NFC", text).split("/") if part not in ("", "."))


def folded(parts: Parts) -> Parts:
    return tuple(part.casefold() for part in parts)


def folders_of(parts: Parts) -> list[Parts]:
    """Return the folders above a file that an entry may name: its class folder, and any below that."""
    return [parts[:depth] for depth in range(2, len(parts))]


class Names:
    """The images of a source, by their relative paths or their row numbers."""

    def __init__(self, ids: Sequence[int | str]) -> None:
        self.ids = [str(one) for one in ids]
        self._exact = {name: row for row, name in enumerate(self.ids)}
        self._numbered = bool(ids) and isinstance(ids[0], int)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_parent: dict[str, dict[Parts, list[int]]] = {}
        self._folders: dict[Parts, dict[Parts, list[int]]] = defaultdict(dict)
        by_folder: dict[str, list[int]] = defaultdict(list)
        for path, row in () if self._numbered else self._exact.items():
            folder, _, name = path.rpartition("/")
            self._by_name[unicodedata.normalize("NFC", name).casefold()].append(row)
            by_folder[folder].append(row)
        self._folder_names = {part for folder in by_folder for part in folded(parts_of_path(folder))}
        for folder, rows in by_folder.items():
            for above in folders_of((*parts_of_path(folder), "")):
                self._folders[folded(above)].setdefault(above, []).extend(rows)

    def files(self, entry: str) -> list[int]:
        """Return the rows that a path matches from its end. Letter case counts unless nothing else matches."""
        if entry in self._exact or self._numbered:
            return [self._exact[entry]] if entry in self._exact else []
        wanted = parts_of_path(entry)
        alike = [(parts_of_path(self.ids[row]), row) for row in self._ending_like(folded(wanted))]
        for fold in (tuple, folded):
            if rows := [row for parts, row in alike if fold(parts[-len(wanted) :]) == fold(wanted[-len(parts) :])]:
                return rows
        return []

    def folder(self, entry: str) -> list[int]:
        parts = parts_of_path(entry)
        for start in range(len(parts)):
            if alike := self._folders.get(folded(parts[start:])):
                return next(iter(alike.values())) if len(alike) == 1 else alike.get(parts[start:], [])
        return []

    def is_all_path(self, entry: str, rows: list[int]) -> bool:
        """Return whether the entry starts inside the top folder, so that no part of it is ignored."""
        if not rows or self._numbered:
            return bool(rows)
        parts, path = folded(parts_of_path(entry)), folded(parts_of_path(self.ids[rows[0]]))
        return parts in (path[: len(parts)], path[-len(parts) :])

    def has_several(self, entry: str) -> bool:
        *before, last = re.split(r"[\s,;|]+", entry)
        return "/" in last and any(looks_like_an_image(one) or self.folder(one) for one in before)

    def resembles(self, entry: str) -> bool:
        """Return whether an entry that matches nothing was probably meant to name images."""
        parts = folded(parts_of_path(entry))
        return looks_like_an_image(entry) or (len(parts) > 1 and not self._folder_names.isdisjoint(parts))

    def stems(self, rows: Sequence[int]) -> set[str]:
        return {PurePosixPath(self.ids[row]).stem.casefold() for row in rows}

    def _ending_like(self, wanted: Parts) -> list[int]:
        """Narrow the rows by the last two parts, since every class may use the same file names."""
        rows = self._by_name.get(wanted[-1], []) if wanted else []
        if len(wanted) < 2 or len(rows) < 2:
            return rows
        if wanted[-1] not in self._by_parent:
            by_parent = self._by_parent[wanted[-1]] = {}
            for row in rows:
                by_parent.setdefault(folded(parts_of_path(self.ids[row])[-2:-1]), []).append(row)
        by_parent = self._by_parent[wanted[-1]]
        return by_parent.get(wanted[-2:-1], []) + by_parent.get((), [])
