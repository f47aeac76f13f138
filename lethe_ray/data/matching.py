"""Finds the images that a deletion list names. No entry is dropped silently, and none selects more than it says."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import BeforeValidator, Field

from lethe_ray.data.names import Names, Parts, parts_of_path
from lethe_ray.data.row_filter import Where, says_to_keep, select, unread_columns
from lethe_ray.data.tables import MAX_TITLE_ROWS, Table, looks_like_an_image, read_file, read_tables
from lethe_ray.errors import BadValue, counted, one_line, require_path, some_of
from lethe_ray.options import InputPath, Options

Known = Callable[[Parts], bool]
"""Says whether an entry may match nothing, because an earlier request deleted its file."""
_HEADER = re.compile(r"[^\W\d][^\d.\\]*")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_REMARK = re.compile(r"reason|why|note|comment|status|action|date|time|ticket|request|who", re.IGNORECASE)
_MOST_PROBLEMS = 1000
_NAME_THE_COLUMN = "name it with --column, or forget.column in a sweep"


def _as_texts(value: Any) -> Any:
    return [str(one) if isinstance(one, bool) else one for one in (value if isinstance(value, list) else [value])]


class ListSpec(Options):
    file: Annotated[str | None, InputPath("file")] = Field(default=None, min_length=1)
    column: str | None = Field(default=None, min_length=1)
    """The column of `file` that names the images, by its header or its number from 1."""
    where: dict[str, Annotated[list[str], BeforeValidator(_as_texts), Field(min_length=1)]] | None = None
    """The values that a row must have to count."""


@dataclass
class Matches:
    rows: set[int] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gone: int = 0
    """The number of entries whose file is gone because an earlier request deleted it."""
    understood: int = 0
    folders: dict[str, list[int]] = field(default_factory=dict)
    """The rows of each entry that names a folder."""
    longer: dict[str, list[int]] = field(default_factory=dict)
    """The rows of each entry whose start was ignored, as it lies above the top folder."""


@dataclass(frozen=True)
class _Reading:
    """One column of one table, without the rows above its first entry, and what it matches."""

    table: Table
    index: int
    found: Matches
    skipped: list[str]

    @property
    def title(self) -> str:
        return self.table.title(self.index)

    @property
    def entries(self) -> list[str]:
        return self.table.columns[self.index]


def match_file(names: Names, spec: ListSpec, known: Known = lambda parts: False) -> Matches:
    path = require_path("file", spec.file or "")
    try:
        return match(names, read_tables(read_file(path)), known, spec.column, spec.where or {})
    except (OSError, ValueError) as error:
        raise BadValue((), f"cannot be read: {one_line(error)}.") from error
    except MemoryError as error:
        raise BadValue((), "does not fit in the free memory. Keep only the rows and columns that count.") from error


def match(
    names: Names,
    tables: Sequence[Table],
    known: Known = lambda parts: False,
    column: str | None = None,
    where: Where | None = None,
) -> Matches:
    """Return the matches of the column that finds the most, or of `column`, in the rows that satisfy `where`."""
    notes: list[str] = []
    tables = _narrowed(names, tables, column, where or {}, notes)
    readings = [_read(names, table, index, known) for table in tables for index in _indices(table, column)]
    if not readings:
        return Matches(problems=["the list is empty"])
    chosen = max(readings, key=lambda reading: _merit(names, reading))
    found = chosen.found
    for other in readings:
        alongside = other is not chosen and other.table.document == chosen.table.document and not found.problems
        if other.found.rows - found.rows or (alongside and _names_others(names, other, found.rows, known)):
            problem = f"both {chosen.title} and {other.title} name images, and not the same ones"
            remedy = f", or {_NAME_THE_COLUMN}" if other.table.sheet == chosen.table.sheet else ""
            return Matches(problems=[f"{problem}. Keep only the one that lists those to forget{remedy}"])
    if not (found.rows or found.gone or found.problems):
        found.problems.append("the list is empty")
    if found.problems:
        return found
    columns = list(unread_columns(chosen.table, chosen.index, where or {}))
    doubts = [*_folder_doubts(names, chosen, column), *(_row_doubt(text) for doubt, text in columns if doubt)]
    if doubts := doubts + list(_section_doubts(tables)):
        return Matches(problems=doubts)
    found.notes = [
        *notes,
        *_describe(chosen),
        *(f"every row of the list counts, though {text}." for _, text in columns),
    ]
    return found


def _narrowed(names: Names, tables: Sequence[Table], column: str | None, where: Where, notes: list[str]) -> list[Table]:
    """Return the tables that have the columns which the user named, with the rows that `where` selects."""
    headers = [*where, *([column] if column and not column.isdecimal() else [])]
    if not (headers or column):
        plain = tables and tables[0].is_lines and all(_is_one_name(names, line) for line in tables[0].columns[0])
        return list(tables[:1] if plain else tables)
    real = [table for table in tables if not table.is_lines]
    if not headers:
        return real
    if not (headed := [one for table in real if (one := table.headed_by(*headers))]):
        widest = max(real, key=lambda table: len(table.columns), default=Table([[""]])).with_header(0)
        has = some_of(widest.names or [], 20) or "none"
        raise ValueError(f"it needs a header with {some_of(headers)}, and has {has}")
    return [select(table, where, notes) for table in headed] if where else headed


def _indices(table: Table, column: str | None) -> list[int]:
    every = list(range(len(table.columns)))
    if column is None:
        return every
    return [index for index in every if index == int(column) - 1] if column.isdecimal() else [table.index(column)]


def _read(names: Names, table: Table, index: int, known: Known) -> _Reading:
    top = _rows_above_entries(names, table.columns[index], known) if table.names is None else 0
    skipped = [entry for entry in map(_tidied, table.columns[index][:top]) if entry and not _is_comment(entry)]
    table, found = table.with_header(top - 1) if top else table, Matches()
    seen = set()
    for raw in table.columns[index]:
        if raw not in seen:
            seen.add(raw)
            _add_entry(names, found, raw, known, table.title(index))
        if len(found.problems) == _MOST_PROBLEMS:
            found.problems.insert(0, f"the list was read only as far as its first {_MOST_PROBLEMS:,} problems")
            break
    return _Reading(table, index, found, skipped)


def _rows_above_entries(names: Names, column: list[str], known: Known) -> int:
    """Count the rows down to the header: plain words, above which there may be a title but nothing like a path."""
    top = 0
    for row, raw in enumerate(column[:MAX_TITLE_ROWS]):
        entry = _tidied(raw)
        if _is_comment(entry) and not names.files(entry):
            continue
        if names.files(raw) or names.files(entry) or names.folder(entry) or known(parts_of_path(entry)):
            return top
        if names.resembles(entry):
            break
        if _HEADER.fullmatch(entry):
            top = row + 1
        elif entry and " " not in entry:
            break
    else:  # it names no image, so only its first row can be told from its entries
        return int(bool(column and _HEADER.fullmatch(_tidied(column[0]))))
    return top


def _add_entry(names: Names, found: Matches, raw: str, known: Known, title: str) -> None:
    entry = _tidied(raw)
    files, folder = names.files(raw) or names.files(entry), names.folder(entry)
    # What is before a path is ignored, so it must not hide a comment or another name.
    loose = not names.is_all_path(entry, files or folder)
    if loose and _is_comment(entry):
        return
    if loose and entry.startswith("#"):
        files = folder = []
    if loose and names.has_several(entry):
        found.problems.append(f"{raw.strip()} has several names. Give each a line of its own")
    elif len(files) > 1:
        some = ", ".join(names.ids[row] for row in files[:3]) + ", ..." * (len(files) > 3)
        found.problems.append(f"{raw.strip()} matches {counted(len(files), 'file')} ({some}). Give its path")
    elif files or folder or known(parts_of_path(entry)):
        found.rows.update(files or folder)
        found.folders |= {} if files or not folder else {raw: folder}
        found.longer |= {entry: files or folder} if loose and (files or folder) else {}
        found.gone += not (files or folder)
        found.understood += 1
    else:
        found.problems.append(f"{raw.strip()} matches no image" if entry else f"{title} has a blank")


def _merit(names: Names, reading: _Reading) -> tuple[int, ...]:
    """Rank by the entries understood. If there are none, the column most like paths is the one to complain about."""
    found, first = reading.found, [_tidied(entry) for entry in reading.entries[:100]]
    like_paths = 0 if found.understood else sum(names.resembles(entry) or "/" in entry for entry in first)
    return found.understood, like_paths, -len(found.problems), len(reading.table.columns)


def _names_others(names: Names, reading: _Reading, rows: set[int], known: Known) -> bool:
    """Return whether a second column names images other than `rows`, and is not just, say, their bare names."""
    entries = [entry for entry in map(_tidied, dict.fromkeys(reading.entries)) if not _is_comment(entry)]
    named: set[int] = set()
    for entry in entries:
        if not ((files := names.files(entry)) or looks_like_an_image(entry)):
            continue
        if rows.isdisjoint(files) and not known(parts_of_path(entry)):
            return True
        named |= rows.intersection(files)
    return bool(named) and named != rows


def _folder_doubts(names: Names, chosen: _Reading, column: str | None) -> Iterator[str]:
    """Doubt a folder in a table, unless the other columns are plainly remarks. One of them may name a file in it."""
    table, folders = chosen.table, chosen.found.folders
    stems = {entry: names.stems(rows) for entry, rows in folders.items()} if column is None else {}
    for index, cells in enumerate(table.columns):
        remark = table.names and _REMARK.search(table.names[index])
        for entry, cell in zip(chosen.entries, cells, strict=True) if stems and index != chosen.index else ():
            if entry in stems and cell.strip() and (not remark or cell.strip().casefold() in stems[entry]):
                yield (
                    f"{entry.strip()} is a folder of {counted(len(folders[entry]), 'image')}, but {table.title(index)} "
                    f"has {cell.strip()}, which may mean only some of them. Give each file's whole path in one column. "
                    f"If {chosen.title} does list whole folders, {_NAME_THE_COLUMN}"
                )
                return


def _section_doubts(tables: Sequence[Table]) -> Iterator[str]:
    """Doubt the entries below a comment such as `# keep`."""
    for lines in (table.columns[0] for table in tables if table.is_lines):
        for line, below in pairwise(lines):
            if line.startswith("#") and says_to_keep(line.strip("#:=- ")) and not _is_comment(below):
                yield f"{below.strip()} stands under the comment {line.strip()}. Delete the rows that are not meant"


def _row_doubt(column: str) -> str:
    return (
        f"{column}, so some rows may not be meant. Delete those, or select the others with "
        "--forget-where COLUMN=VALUE, or forget.where in a sweep"
    )


def _describe(chosen: _Reading) -> Iterator[str]:
    if len(chosen.table.columns) > 1 or chosen.table.document == "json":
        yield f"the list is read from {chosen.title}."
    if len(chosen.skipped) > 1:
        yield f"the list's first rows, {some_of(list(map(ascii, chosen.skipped)))}, are taken for a title and a header."
    elif chosen.skipped and len(chosen.table.columns) == 1:
        yield f"the list's first entry, {chosen.skipped[0]!a}, is taken for a header."
    if folders := [f"{entry.strip()} ({counted(len(rows), 'image')})" for entry, rows in chosen.found.folders.items()]:
        yield f"the list names whole folders: {some_of(folders, 20)}."


def _is_one_name(names: Names, line: str) -> bool:
    """Return whether the line names one file, and any delimiters in it belong to that name."""
    rows = names.files(_tidied(line))
    return len(rows) == 1 and all(line.count(mark) <= names.ids[rows[0]].count(mark) for mark in ",;\t")


def _is_comment(entry: str) -> bool:
    return entry.startswith("#") and (entry[1:2].isspace() or not looks_like_an_image(entry))


def _tidied(entry: str) -> str:
    entry = entry.strip()
    if len(entry) > 1 and entry[0] + entry[-1] in _QUOTES:
        entry = entry[1:-1].strip()
    if entry.startswith("file://"):
        entry = unquote(entry.removeprefix("file://"))
    return entry.replace("\\", "/")
