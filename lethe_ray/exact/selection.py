"""Finds the learned images that a request names, and refuses any that cannot be subtracted."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lethe_ray.data.catalog import Catalog
from lethe_ray.data.matching import ListSpec, Matches, match, match_file
from lethe_ray.data.names import Names, Parts, folded, parts_of_path
from lethe_ray.data.tables import Table
from lethe_ray.errors import BadValue, InputError, listed, one_line, some_of
from lethe_ray.exact.private import Index
from lethe_ray.scenarios.deletion.ledger import Earlier
from lethe_ray.scenarios.deletion.survey import manifest_rows
from lethe_ray.storage.receipts import file_sha256

Forget = ListSpec | Sequence[str]
"""A list in a file, a condition on the manifest, or the names themselves."""


@dataclass
class Selection:
    rows: list[int] = field(default_factory=list)
    """The rows to subtract, which include every copy of a listed image."""
    named: dict[str, str] = field(default_factory=dict)
    """By its hash, the path under which each image was listed."""
    present: dict[str, str] = field(default_factory=dict)
    """By its hash, the path of each listed image whose file is there."""
    listed: set[str] = field(default_factory=set)
    never_learned: dict[str, str | None] = field(default_factory=dict)
    """The hash of each selected file that the model lacks, if the file is there."""
    notes: list[str] = field(default_factory=list)


def select(index: Index, forget: Forget, catalog: Catalog | None) -> Selection:
    """A named image must be in the model. Of a folder or a manifest's rows, those that are not are only noted."""
    learned, earlier = {one.path: one.sha256 for one in index.images}, Earlier(index.deleted)
    splits = {file.path: split for split, files in catalog.splits.items() for file in files} if catalog else {}
    paths = list(learned | splits)
    matches, problems = _matches(paths, forget, catalog, earlier)
    is_condition = isinstance(forget, ListSpec) and not forget.file
    swept = matches.rows if is_condition else {row for rows in matches.folders.values() for row in rows}
    found, contents, deleted = Selection(notes=matches.notes), set(learned.values()), list[str]()
    problems += _namesakes(matches, paths, learned, forget, catalog)
    for row in sorted(matches.rows):
        path = paths[row]
        now = _sha256(catalog, path)
        if path in learned and now not in (None, learned[path]):
            by_name = ", or leave out --data to delete what was learned under that name" * index.keeps_features
            problems.append(f"{path} has changed since it was learned. Restore it{by_name}")
        elif (sha256 := learned.get(path, now)) in contents and sha256:
            found.named.setdefault(sha256, path)
            found.present |= {sha256: path} if now else {}
            found.listed.add(path)
        elif earlier.has(path, now or ""):
            deleted.append(path)
            problems += [] if row in swept else [_deleted(path)]
        elif row in swept and (now or splits[path] in ("val", "test")):
            found.never_learned[path] = now
        else:
            problems.append(f"{path} was never added to the model")
    if not (problems or found.named):
        problems = [*map(_deleted, deleted), *(f"{one} was never added to the model" for one in found.never_learned)]
    if problems:
        raise InputError(f"nothing is deleted: {listed(problems)}.")
    found.rows = [row for row, one in enumerate(index.images) if one.sha256 in found.named]
    found.listed |= {  # the data may start at another folder than when it was learned
        one.path
        for one in (index.images[row] for row in found.rows)
        if f"/{(named := found.named[one.sha256])}".endswith(f"/{one.path}") or one.path.endswith(f"/{named}")
    }
    copies = [index.images[row].path for row in found.rows if index.images[row].path not in found.listed]
    for note, some in (
        ("forgotten too, as byte-identical copies of listed files", copies),
        ("an earlier request has already deleted these", deleted),
        ("the model never learned these", list(found.never_learned)),
    ):
        found.notes += [f"{note}: {some_of(some)}."] * bool(some)
    return found


def _matches(paths: list[str], forget: Forget, catalog: Catalog | None, earlier: Earlier) -> tuple[Matches, list[str]]:
    gone: dict[str, None] = {}

    def is_deleted(entry: Parts) -> bool:
        gone.update({"/".join(entry): None} if (known := earlier.knows(entry)) else {})
        return known

    try:
        if not isinstance(forget, ListSpec):
            found = match(Names(paths), [Table([list(forget)], ["names"])], is_deleted)
        elif forget.file:
            found = match_file(Names(paths), forget, is_deleted)
        else:
            assert catalog
            found = manifest_rows(catalog, paths, forget)
    except BadValue as error:
        flag = f"--forget {forget.file}" if isinstance(forget, ListSpec) and forget.file else "--forget-where"
        raise InputError(f"{flag}: {error.problem}") from error
    problems = [
        one.replace("matches no image", "matches no image that was added to the model") for one in found.problems
    ]
    return found, problems + ([*map(_deleted, gone)] if found.gone else [])


def _namesakes(
    matches: Matches, paths: list[str], learned: dict[str, str], forget: Forget, catalog: Catalog | None
) -> list[str]:
    """Return a problem for each path that ends like a learned one, but leads to another file. Cameras reuse names."""
    starts = [Path.cwd(), *([Path(forget.file).parent] if isinstance(forget, ListSpec) and forget.file else [])]
    starts += [Path(catalog.location.address), Path(catalog.location.address).parent] if catalog else []
    problems, unchecked = [], []
    for entry, rows in matches.longer.items():
        for path in (paths[row] for row in rows if paths[row] in learned):
            parts, given = parts_of_path(path), folded(parts_of_path(entry))
            shared = max(size for size in range(len(parts) + 1) if not size or given[-size:] == folded(parts[:size]))
            named = os.path.join(os.path.expanduser(entry), *parts[shared:])  # noqa: PTH111, PTH118
            file = next(filter(os.path.isfile, (start / named for start in starts)), None)
            if file is None:
                unchecked.append(path)
            elif file_sha256(file) != learned[path]:
                problems.append(
                    f"{named} was never added to the model, or has changed: it is not the image that was learned as "
                    f"{path}. To delete that one, list it as {path}"
                )
    if unchecked:
        ends = some_of(unchecked)
        matches.notes.append(f"some listed paths do not exist here, and are matched by their ends alone: {ends}.")
    return problems


def _deleted(path: str) -> str:
    return f"{path} was already deleted by an earlier request"


def _sha256(catalog: Catalog | None, path: str) -> str | None:
    try:
        return hashlib.sha256(catalog.location.read(path)).hexdigest() if catalog else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"--data: {some_of([path])} cannot be read ({one_line(error)}).") from error
