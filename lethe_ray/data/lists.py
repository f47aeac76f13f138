"""Reads a deletion list as lines, as a table or as JSON. The matcher picks one of the readings."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lethe_ray.data.files import SUFFIXES

MAX_BYTES = 256 * 2**20
_BOMS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_SURELY_JSON = re.compile(r'[\s[{]+"')  # a file's name may start with a bracket too
_PREAMBLE = re.compile(r"\A(sep=.|#TYPE .*)\n")  # from Excel and PowerShell


@dataclass(frozen=True)
class Reading:
    """One interpretation of a list: its lines, one of its columns, or one of its JSON fields."""

    title: str
    entries: list[str]
    may_have_header: bool = True
    table: str = ""
    """A tag shared by the columns of one table, or the fields of one document."""


def read_list(path: Path) -> list[Reading]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    return readings(content)


def readings(content: bytes) -> list[Reading]:
    text = _PREAMBLE.sub("", re.sub(r"\r\n?", "\n", _decoded(content)))
    lines = [line for line in text.split("\n") if line.strip()]
    if text.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return _fields(lines)
        try:
            return _fields([text])
        except (ValueError, RecursionError) as error:
            if _SURELY_JSON.match(text):
                raise ValueError(f"it is not valid JSON ({error})") from error
    return [Reading("its lines", lines), *(column for delimiter in ",;\t" for column in _columns(text, delimiter))]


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


def _fields(documents: list[str]) -> list[Reading]:
    fields: dict[str, list[str]] = {}
    for path, value in _leaves([json.loads(one) for one in documents], ""):
        fields.setdefault(path, []).append(value)
    return [Reading(f"the field {path or '(top)'}", values, False, "json") for path, values in fields.items()]


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list):
        for part in value:
            yield from _leaves(part, path)
    else:
        yield path, "" if value is None else str(value)


def _columns(text: str, delimiter: str) -> list[Reading]:
    try:
        table = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [row for row in table if any(cell.strip() for cell in row) and not _is_commented_out(row[0])]
    except csv.Error:
        return []
    width = max(map(len, rows), default=0)
    if width * len(rows) > 2 * len(text) + 100:
        return []  # a few long rows among short ones make no table
    return [
        Reading(f"column {index + 1}", [row[index] if index < len(row) else "" for row in rows], table=delimiter)
        for index in range(width if width > 1 or delimiter == "," else 0)
    ]


def _is_commented_out(first_cell: str) -> bool:
    """Return whether a row is surely a comment. A cell like `# 1.png` may be a name, so the matcher decides that."""
    return re.match(r"#\s", first_cell) is not None and not looks_like_an_image(first_cell)


def looks_like_an_image(entry: str) -> bool:
    return entry.rstrip(" \t'\"\u2019\u201d").lower().endswith(tuple(SUFFIXES))
