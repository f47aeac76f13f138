"""Whose images they are, where a manifest says so."""

from dataclasses import dataclass

import numpy as np

from lethe_ray.data.arrays import Integers
from lethe_ray.data.catalog import Catalog, ImageFile
from lethe_ray.data.manifest import manifest_path
from lethe_ray.data.matching import ListSpec
from lethe_ray.data.tables import Table, as_typed
from lethe_ray.errors import BadValue
from lethe_ray.scenarios.deletion.inventory import Inventory

_USUAL_COLUMNS = "subject", "subject_id"
_LEAST_VALUES = 5
"""A column with fewer values, such as a flag for consent, names no subjects."""


@dataclass(frozen=True)
class Subjects:
    column: str
    number: dict[str, int]
    """The subject of each file, by its path. A file with a blank cell is a subject of its own."""
    seen: set[int]
    """The subjects of the training files."""

    @classmethod
    def of(cls, catalog: Catalog, column: str | None, forget: ListSpec, inventory: Inventory) -> "Subjects | None":
        """Return the subjects if the request removes some whole. Otherwise the model still knows those on the list."""
        table = catalog.manifest
        if column and table is None:
            raise BadValue((), "names a column of a manifest, and the data is a folder. Give a manifest.")
        if table is None or not (column := column or _guessed_column(table, forget)):
            return None
        try:
            cells = zip(map(manifest_path, table.cells("path")), map(as_typed, table.cells(column)), strict=True)
        except ValueError as error:
            raise BadValue((), f"in the manifest, {error}.") from error
        numbers: dict[tuple[str, str], int] = {}
        number = {path: numbers.setdefault((cell, "" if cell else path), len(numbers)) for path, cell in cells}
        subjects = cls(column, number, {number[file.path] for file in catalog.splits["train"]})
        removed = ~np.isin(subjects.numbers(inventory.forget), subjects.numbers(inventory.retain))
        return subjects if removed.mean() > 0.5 else None

    def numbers(self, files: list[ImageFile]) -> Integers:
        return np.array([self.number[file.path] for file in files], np.int64)


def _guessed_column(table: Table, forget: ListSpec) -> str | None:
    selecting = [name for name in forget.where or () if name.casefold() not in ("path", "label", "split")]
    named = (name for name in (*_USUAL_COLUMNS, *selecting) if table.headed_by(name))
    return next((name for name in named if len({*table.cells(name)}) >= _LEAST_VALUES), None)
