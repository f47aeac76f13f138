"""A manifest: a table with a row for each image, whose columns include `path`, `label` and `split`."""

import posixpath
from collections import defaultdict

from lethe_ray.data.catalog import SPLITS, Catalog, ImageFile
from lethe_ray.data.files import BadFiles
from lethe_ray.data.location import Location
from lethe_ray.data.tables import Table, as_typed, read_file, read_tables
from lethe_ray.errors import show, some_of

_NEEDED = "path", "label", "split"


def manifest_catalog(address: str) -> Catalog:
    """Read a manifest, whose paths start at its own folder. Raise `ValueError` with every problem in it."""
    folder, _, name = address.rpartition("/")
    location = Location(folder or "/")
    table = _with_needed_columns(read_tables(read_file(address) if location.is_local else location.read(name)))
    splits: dict[str, list[ImageFile]] = defaultdict(list)
    seen: dict[str, tuple[str, str]] = {}
    problems, kinds = [], dict[tuple[str, str], tuple[str, str]]()
    for written, label, split in zip(*(table.cells(column) for column in _NEEDED), strict=True):
        path, kind = manifest_path(written), (as_typed(label), SPLITS.get(split.strip().lower(), ""))
        kind = kinds.setdefault(kind, kind)
        if not written.strip() or not kind[0]:
            problems.append(f"{path} has no label" if written.strip() else f"a row of the class {label} has no path")
        elif not kind[1]:
            problems.append(f"{path} has the split {show(split)}. Use train, val or test")
        elif path not in seen:  # a photo of two people may have a row for each
            seen[path] = kind
            splits[kind[1]].append(ImageFile(path, kind[0]))
        elif seen[path] != kind:
            problems.append(f"{path} is listed as {' in '.join(seen[path])}, and again as {' in '.join(kind)}")
    if problems or "train" not in splits:
        raise BadFiles(problems or ["no row has the split train"])
    ordered = {split: sorted(splits[split], key=lambda file: file.path) for split in ("train", "val", "test")}
    return Catalog(location, {split: files for split, files in ordered.items() if files}, manifest=table)


def manifest_path(written: str) -> str:
    return posixpath.normpath(written.strip().replace("\\", "/"))


def _with_needed_columns(tables: list[Table]) -> Table:
    if len(found := [headed for table in tables if (headed := table.headed_by(*_NEEDED))]) == 1:
        return found[0]
    if found:
        raise ValueError("several of its sheets have the columns path, label and split. Keep one")
    widest = max(tables, key=lambda table: len(table.columns), default=Table([]))
    has = some_of(widest.with_header(0).names or [], 10) or "none"
    raise ValueError(f"a manifest needs the columns path, label and split, and it has {has}")
