"""Selects the rows of a table by their values, and notices a column that looks meant for that."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from lethe_ray.data.names import folded, parts_of_path
from lethe_ray.data.tables import Table, as_typed
from lethe_ray.errors import counted, show, some_of

Where = Mapping[str, Sequence[str]]
"""The values that a row may have, by column. A row must satisfy every column."""
_TO_KEEP = re.compile(
    r"keep|kept|retain(ed)?|skip(ped)?|ignored?|rejected|denied|withdrawn|cancell?ed|legal hold"
    r"|.*\b(do not|don't) (delete|forget|remove|erase)( these| them)?"
)
_DECISION = re.compile(r"deleted?|forget|removed?|erased?|yes|no|y|n|true|false|approved|pending")
_DECIDING_HEADER = re.compile(
    r"(?<![a-z])(status|action|decision|delete|forget|remove|erase|keep|retain|consent|flag)(?![a-z])"
)
_FEW_VALUES = 4


def select(table: Table, where: Where, notes: list[str]) -> Table:
    """Return the rows that have these values. Raise `ValueError` if a value selects none, or seems to miss some."""
    rows = range(len(table.columns[0]))
    chosen = set(rows)
    for name, given in where.items():
        cells, values = [as_typed(cell) for cell in table.cells(name)], {as_typed(value) for value in given}
        present, loose = set(cells), set(map(_loosely, values))
        near = sorted(one for one in present - values if loose & {_loosely(part) for part in re.split("[,;|]", one)})
        for value in sorted(values - present):
            others = some_of([show(one) for one in near or sorted(present)])
            raise ValueError(f"no row has {name} = {show(value)}. That column has {others or 'no rows'}")
        if near:
            missed = sum(map(set(near).__contains__, cells))
            raise ValueError(
                f"{counted(missed, 'row')} would be left out whose {name} looks alike: "
                f"{some_of(list(map(show, near)))}. Select those values too, or list the paths that are meant"
            )
        if not _DECIDING_HEADER.search(name.casefold()) and (heading := _heading_blanks(cells, values)):
            raise ValueError(
                f"its column {name} has each value once, and blanks below {show(heading)}, which may mean the same. "
                "Give every row a value, such as none"
            )
        chosen &= {row for row in rows if cells[row] in values}
    wording = " and ".join(f"{name} is {' or '.join(map(show, given))}" for name, given in where.items())
    if not chosen:
        raise ValueError(f"there is no row in which {wording}")
    notes.append(f"the rows in which {wording} are {len(chosen):,} of {len(rows):,}.")
    return table.take(sorted(chosen))


def says_to_keep(text: str) -> bool:
    return bool(_TO_KEEP.fullmatch(text.casefold().rstrip(".!")))


def unread_columns(table: Table, read: int, where: Where) -> Iterator[tuple[bool, str]]:
    """Describe each other column that divides the rows, and say whether it seems to tell which of them to forget."""
    filtered = {table.index(name) for name in where}
    for index, column in enumerate(table.columns):
        counts = Counter(cell.strip() for cell in column)
        if index == read or index in filtered or _repeats_the_path(column, table.columns[read]):
            continue
        header, words = table.names[index].casefold() if table.names else "", {one.casefold() for one in counts}
        decides = bool(_DECIDING_HEADER.search(header)) or sum(bool(_DECISION.fullmatch(one)) for one in words) > 0
        keeps = any(says_to_keep(word) or word.startswith(("do not ", "don't ")) for word in words)
        if (doubt := keeps or (len(words) > 1 and decides)) or (1 < len(words) <= min(_FEW_VALUES, len(column) - 1)):
            values = some_of([f"{show(value, 30)} in {counted(count, 'row')}" for value, count in counts.most_common()])
            yield doubt, f"{table.title(index)} has {values}"


def _repeats_the_path(column: list[str], paths: list[str]) -> bool:
    """Return whether the column holds the class or the split. Classes may well be named yes and no."""
    pairs = zip(column, paths, strict=True)
    return all(cell.strip().casefold() in folded(parts_of_path(path.replace("\\", "/"))) for cell, path in pairs)


def _heading_blanks(cells: list[str], values: set[str]) -> str | None:
    """Return a selected value that stands above blanks, if the column looks like a pivot table's."""
    filled = [cell for cell in cells if cell]
    if not cells[0] or len(set(filled)) < len(filled):
        return None
    return next((cell for cell, below in pairwise(cells) if cell in values and not below), None)


def _loosely(value: str) -> str:
    return re.sub(r"^0+(?=\d)", "", unicodedata.normalize("NFKC", value).casefold().strip().rstrip(".!"))
