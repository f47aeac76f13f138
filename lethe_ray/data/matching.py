"""Finds the images that the entries of a deletion list name. No entry is dropped silently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from lethe_ray.data.lists import Reading, looks_like_an_image, read_list
from lethe_ray.errors import BadValue, counted, one_line, require_path

Parts = tuple[str, ...]
_HEADER = re.compile(r"[^\W\d][^\d./\\]*")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")


@dataclass
class Matches:
    rows: set[int] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gone: int = 0
    """The number of entries whose file is gone because an earlier request deleted it."""
    understood: int = 0


def parts_of_path(text: str) -> Parts:
    return tuple(part for part in unicodedata.normalize("NFC", text).split("/") if part not in ("", "."))


def folded(parts: Parts) -> Parts:
    return tuple(part.casefold() for part in parts)


def folders_of(parts: Parts) -> list[Parts]:
    """Return the folders above a file that an entry may name: its class folder, and any below that."""
    return [parts[:depth] for depth in range(2, len(parts))]


class Names:
    """An index of the images of a source, by their relative paths or their row numbers."""

    def __init__(self, ids: Sequence[int | str]) -> None:
        self._ids = [str(one) for one in ids]
        self._exact = {name: row for row, name in enumerate(self._ids)}
        self._numbered = bool(ids) and isinstance(ids[0], int)
        self._by_last: dict[str, list[tuple[Parts, int]]] = defaultdict(list)
        self._folders: dict[Parts, dict[Parts, list[int]]] = defaultdict(dict)
        for row, name in enumerate(() if self._numbered else self._ids):
            parts = parts_of_path(name)
            self._by_last[parts[-1].casefold()].append((parts, row))
            for folder in folders_of(parts):
                self._folders[folded(folder)].setdefault(folder, []).append(row)

    def match_file(
        self, path: Path, known: Callable[[Parts], bool] = lambda parts: False, column: str | None = None
    ) -> Matches:
        require_path("file", path)
        try:
            return self.match(read_list(path), known)
        except (OSError, ValueError) as error:
            raise BadValue((), f"cannot be read: {one_line(error)}.") from error

    def match(self, readings: Sequence[Reading], known: Callable[[Parts], bool] = lambda parts: False) -> Matches:
        """Return the matches of the reading that finds the most. An entry for which `known` holds may match nothing."""
        if readings and readings[0].may_have_header and all(map(self._is_one_name, readings[0].entries)):
            readings = readings[:1]
        tried = [(reading, self._match(reading, known)) for reading in readings]
        if not tried:
            return Matches(problems=["the list is empty"])
        chosen, best = max(tried, key=lambda pair: (pair[1].understood, -len(pair[1].problems)))
        for reading, other in tried:
            same_table = reading is not chosen and reading.table == chosen.table and not best.problems
            if other.rows - best.rows or (same_table and self._names_others(reading, best.rows, known)):
                problem = f"both {chosen.title} and {reading.title} name images, and not the same ones"
                return Matches(problems=[f"{problem}. Keep only the column or field that lists those to forget"])
        if not (best.rows or best.gone or best.problems):
            best.problems.append("the list is empty")
        return best

    def _match(self, reading: Reading, known: Callable[[Parts], bool]) -> Matches:
        found, first = Matches(), reading.may_have_header
        for raw in dict.fromkeys(reading.entries):
            entry = _tidied(raw)
            files, folder = self._files(raw) or self._files(entry), self._folder(parts_of_path(entry))
            # What is before a path is ignored, so it must not hide a comment or another name.
            loose = not self._is_all_path(parts_of_path(entry), files or folder)
            if loose and _is_comment(entry):
                continue
            if loose and self._has_several(entry):
                found.problems.append(f"{raw.strip()} has several names. Give each a line of its own")
                continue
            if loose and entry.startswith("#"):
                files = folder = []
            if len(files) > 1:
                some = ", ".join(self._ids[row] for row in files[:3]) + ", ..." * (len(files) > 3)
                found.problems.append(f"{raw.strip()} matches {counted(len(files), 'file')} ({some}). Give its path")
            elif files or folder or known(parts_of_path(entry)):
                found.rows.update(files or folder)
                found.gone += not (files or folder)
                found.understood += 1
            else:
                _add_unmatched(found, raw, reading, first=first)
            first = False
        return found

    def _names_others(self, reading: Reading, rows: set[int], known: Callable[[Parts], bool]) -> bool:
        """Return whether a second column names images other than `rows`, and is not just, say, their bare names."""
        entries = [entry for entry in map(_tidied, reading.entries) if not _is_comment(entry)]
        meant = [
            set(files)
            for entry in entries
            if (files := self._files(entry)) or looks_like_an_image(entry)
            if rows.intersection(files) or not known(parts_of_path(entry))
        ]
        return bool(meant) and (any(map(rows.isdisjoint, meant)) or not rows <= set().union(*meant))

    def _is_all_path(self, parts: Parts, rows: list[int]) -> bool:
        """Return whether the entry starts inside the top folder, so that no part of it is ignored."""
        if not rows or self._numbered:
            return bool(rows)
        path = folded(parts_of_path(self._ids[rows[0]]))
        return folded(parts) in (path[: len(parts)], path[-len(parts) :])

    def _has_several(self, entry: str) -> bool:
        *before, last = re.split(r"[\s,;|]+", entry)
        return "/" in last and any(looks_like_an_image(one) or self._folder(parts_of_path(one)) for one in before)

    def _folder(self, parts: Parts) -> list[int]:
        for start in range(len(parts)):
            if alike := self._folders.get(folded(parts[start:])):
                return next(iter(alike.values())) if len(alike) == 1 else alike.get(parts[start:], [])
        return []

    def _is_one_name(self, line: str) -> bool:
        """Return whether the line names one file, and any delimiters in it belong to that name."""
        rows = self._files(_tidied(line))
        return len(rows) == 1 and all(line.count(mark) <= self._ids[rows[0]].count(mark) for mark in ",;\t")

    def _files(self, entry: str) -> list[int]:
        """Return the rows that a path matches from its end. Letter case counts unless nothing else matches."""
        if entry in self._exact or self._numbered:
            return [self._exact[entry]] if entry in self._exact else []
        wanted = parts_of_path(entry)
        alike = self._by_last.get(wanted[-1].casefold(), []) if wanted else []
        for fold in (tuple, folded):
            if rows := [row for parts, row in alike if fold(parts[-len(wanted) :]) == fold(wanted[-len(parts) :])]:
                return rows
        return []


def _add_unmatched(found: Matches, raw: str, reading: Reading, *, first: bool) -> None:
    entry = _tidied(raw)
    like_a_header = reading.may_have_header and not found.understood and _HEADER.fullmatch(entry)
    if like_a_header and first:
        found.notes.append(f"the list's first entry, {entry!a}, is taken for a header.")
    elif like_a_header:
        found.problems.append(f"{raw.strip()} matches no image. If it is the header, remove the rows above it")
    else:
        found.problems.append(f"{raw.strip()} matches no image" if entry else f"{reading.title} has a blank")


def _is_comment(entry: str) -> bool:
    return entry.startswith("#") and (entry[1:2].isspace() or not looks_like_an_image(entry))


def _tidied(entry: str) -> str:
    entry = entry.strip()
    if len(entry) > 1 and entry[0] + entry[-1] in _QUOTES:
        entry = entry[1:-1].strip()
    if entry.startswith("file://"):
        entry = unquote(entry.removeprefix("file://"))
    return entry.replace("\\", "/")
