"""Reads text, JSON or an Excel workbook as tables of text. The caller picks the one that makes sense."""

import codecs
import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lethe_ray.data.location import SUFFIXES
from lethe_ray.errors import one_line, some_of

MAX_BYTES = 256 * 2**20
MAX_TITLE_ROWS = 20
_MAX_WORKBOOK_BYTES = 64 * 2**20
_BOMS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_SURELY_JSON = re.compile(r'[\s[{]+"')  # a file's name may start with a bracket too
_PREAMBLE = re.compile(r"\A(sep=.|#TYPE .*)\n")  # from Excel and PowerShell


@dataclass(frozen=True)
class Table:
    """Columns of equal length. Without `names`, the first rows may be a title and a header."""

    columns: list[list[str]]
    names: list[str] | None = None
    document: str = ""
    """A tag shared by the tables that are all part of one reading of the file, as its sheets or JSON fields are."""
    is_lines: bool = False
    sheet: str = ""
    """Its name in a workbook of several sheets."""

    def title(self, index: int) -> str:
        if self.is_lines:
            return "its lines"
        where = f" of the sheet {self.sheet}" if self.sheet else ""
        if self.names and self.names[index]:
            return f"the {'field' if self.document == 'json' else 'column'} {self.names[index]}{where}"
        return "its entries" if self.document == "json" else f"column {index + 1}{where}"

    def with_header(self, row: int) -> "Table":
        """Return the table without the rows down to `row`, which names the columns."""
        if self.names is not None:
            return self
        names = [column[row].strip() if column else "" for column in self.columns]
        return replace(self, columns=[column[row + 1 :] for column in self.columns], names=names)

    def headed_by(self, *names: str) -> "Table | None":
        """Return the table under the first row that has all these names, if there is one."""
        tops = [self.names] if self.names else zip(*(column[:MAX_TITLE_ROWS] for column in self.columns), strict=True)
        rows = (row for row, top in enumerate(tops) if all(any(_is_named(a, b) for a in top) for b in names))
        return None if (row := next(rows, None)) is None else self.with_header(row)

    def index(self, name: str) -> int:
        """Return the number of the column with this name, or raise `ValueError`."""
        found = [index for index, own in enumerate(self.names or ()) if _is_named(own, name)]
        if len(found) != 1:
            has = some_of(self.names or [], 20)
            raise ValueError(
                f"it has {'several columns' if found else 'no column'} named {name}. Its columns are {has}"
            )
        return found[0]

    def cells(self, name: str) -> list[str]:
        return self.columns[self.index(name)]

    def take(self, rows: Sequence[int]) -> "Table":
        return replace(self, columns=[[column[row] for row in rows] for column in self.columns])


def read_file(path: str | Path) -> bytes:
    if (file := Path(path)).stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    return file.read_bytes()


def read_tables(content: bytes) -> list[Table]:
    """Return each way to read a file: as lines and with each delimiter, or as its sheets, or as its JSON fields."""
    if content.startswith(b"PK\3\4"):
        return _sheets(content)
    text = _PREAMBLE.sub("", re.sub(r"\r\n?", "\n", _decoded(content)))
    lines = text.split("\n")
    del text
    filled = [line for line in lines if line.strip()]
    if filled and filled[0].lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return _fields(filled)
        try:
            return _fields([text := "\n".join(lines)])
        except (ValueError, RecursionError) as error:
            if _SURELY_JSON.match(text):
                raise ValueError(f"it is not valid JSON ({error})") from error
    used = [delimiter for delimiter in ",;\t" if delimiter == "," or any(delimiter in line for line in filled)]
    return [Table([filled], is_lines=True), *filter(None, (_delimited(lines, delimiter) for delimiter in used))]


def as_typed(cell: str) -> str:
    """Return a cell as it was typed. pandas writes the whole numbers of a column with blanks as 17.0."""
    cell = unicodedata.normalize("NFC", cell.strip())
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell


def looks_like_an_image(entry: str) -> bool:
    return entry.rstrip(" \t'\"\u2019\u201d").lower().endswith(SUFFIXES)


def _is_named(cell: str, name: str) -> bool:
    own, wanted = cell.strip().casefold(), name.strip().casefold()
    return own == wanted or own.endswith(f".{wanted}")  # a JSON field has its parents before it


def _decoded(content: bytes) -> str:
    encoding = next((name for name, boms in _BOMS.items() if content.startswith(boms)), None)
    if encoding is None and b"\0" in content:
        if content.count(0) < len(content) / 20:
            raise ValueError("it is not text, for it has a NUL byte. Save it as UTF-8")
        encoding = "utf-16-le" if content[1::2].count(0) >= content[::2].count(0) else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8").replace("\ufeff", "")  # joined files have several BOMs
    except UnicodeDecodeError:
        with suppress(UnicodeDecodeError):
            if encoding is None:
                return content.decode("cp1252")
    raise ValueError("it is not text. Save it as UTF-8")


def _fields(documents: list[str]) -> list[Table]:
    """Return a table for each list of records, and one for each other field."""
    groups: dict[str, list[dict[str, str]]] = {}
    for group, record in _records([json.loads(one) for one in documents], ""):
        groups.setdefault(group, []).append(record)
    tables = []
    for records in groups.values():
        names = list(dict.fromkeys(name for record in records for name in record))
        if len(names) * len(records) > 10 * sum(map(len, records)) + 100:
            raise ValueError("its JSON records have too few fields in common to make a table")
        tables.append(Table([[record.get(name, "") for record in records] for name in names], names, "json"))
    return tables


def _records(value: Any, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the scalars of each object as one record, with the path of the list that it belongs to."""
    if isinstance(value, list):
        for part in value:
            yield from _records(part, path)
    elif not isinstance(value, dict):
        yield f"{path}[]", {path: _text(value)}
    else:
        parts = {f"{path}.{key}".lstrip("."): part for key, part in value.items()}
        if scalars := {name: _text(part) for name, part in parts.items() if not isinstance(part, list | dict)}:
            yield path, scalars
        for name in (name for name in parts if name not in scalars):
            yield from _records(parts[name], name)


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _delimited(lines: list[str], delimiter: str) -> Table | None:
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        columns = _columns(rows, most_cells=2 * sum(map(len, lines)) + 2 * len(lines) + 100)
    except csv.Error:
        return None
    return Table(columns, document=delimiter) if len(columns) > (delimiter != ",") else None


def _columns(rows: Iterable[Sequence[str]], most_cells: int) -> list[list[str]]:
    """Transpose the rows that are neither blank nor comments. A few long rows among short ones make no table."""
    columns: list[list[str]] = []
    shared: dict[str, str] = {}  # keeps a column of a few repeated values small
    filled = (row for row in rows if "".join(row).strip() and not _is_commented_out(row[0]))
    for count, row in enumerate(filled):
        if max(len(row), len(columns)) * (count + 1) > most_cells:
            return []
        columns += [[""] * count for _ in range(len(row) - len(columns))]
        for column, cell in zip(columns, [*row, *[""] * (len(columns) - len(row))], strict=True):
            column.append(shared.setdefault(cell, cell) if len(shared) < 100_000 else shared.get(cell, cell))
    return columns


def _is_commented_out(first_cell: str) -> bool:
    """Return whether a row is surely a comment. A cell like `# 1.png` may be a name, so the matcher decides that."""
    return first_cell[:1] == "#" and first_cell[1:2].isspace() and not looks_like_an_image(first_cell)


def _sheets(content: bytes) -> list[Table]:
    import openpyxl

    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True) if size <= _MAX_WORKBOOK_BYTES else None
    except Exception as error:  # a damaged workbook fails in many ways
        raise ValueError(f"it is an archive, but no .xlsx workbook ({one_line(error)}). Save it as CSV") from error
    if book is None or any(sheet.max_row * sheet.max_column > _MAX_WORKBOOK_BYTES // 8 for sheet in book.worksheets):
        raise ValueError("it is too large for a workbook. Save it as CSV")
    tables = []
    for sheet in book.worksheets:
        if any(row.hidden for row in sheet.row_dimensions.values()):
            raise ValueError(f"the sheet {sheet.title} has hidden or filtered rows. Show them or delete them")
        if struck := next((cell for row in sheet.rows for cell in row if cell.value and cell.font.strike), None):
            raise ValueError(
                f"{struck.coordinate} of the sheet {sheet.title} is struck through. Delete it or clear that"
            )
        rows = [[_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
        for merged in sheet.merged_cells.ranges:  # a cell that spans rows holds for each of them
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        name = sheet.title if len(book.worksheets) > 1 else ""
        tables.append(Table(_columns(rows, _MAX_WORKBOOK_BYTES), document="workbook", sheet=name))
    return [table for table in tables if table.columns]
