"""Sorts a user's image files into forget, retain, validation and test, and matches their folders to the labels."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lethe_ray.data.arrays import stratified_rows
from lethe_ray.data.files import BadFiles, ImageFile, parts_of, survey
from lethe_ray.data.matching import Names
from lethe_ray.errors import BadValue, counted, require_path, under
from lethe_ray.scenarios.deletion.ledger import Earlier, Forgotten, Ledger

MOST_PIXELS = 89_478_485
"""The size at which Pillow starts to suspect a decompression bomb."""
_MAX_LISTED = 5
_GENERIC_LABEL = re.compile(r"LABEL_\d+")


class UnknownClasses(BadFiles):
    """A `BadFiles` in which a problem is a class folder that the model has no output for."""


@dataclass(frozen=True)
class Inventory:
    """The files of one deletion request by role, their hashes by path, and the ledger with this request added."""

    forget: list[ImageFile]
    retain: list[ImageFile]
    validation: list[ImageFile]
    test: list[ImageFile]
    labels: list[str]
    sha256: dict[str, str]
    copies: dict[str, str]
    """For each forgotten file that is not on the list, the listed one with the same bytes."""
    never_trained: list[str]
    """Held-out files that are on the list, or are copies of those that are."""
    ledger: Ledger
    notes: list[str]

    @classmethod
    def take(cls, root: Path, deletions: Path, named: Sequence[str] | None, classes: int, ledger: Ledger) -> Self:
        """Sort the files under `root`. Raise `BadFiles` with every problem that shows without decoding them."""
        problems: list[str] = []
        train, *held_out = _survey(root, problems)
        files = [*train, *(file for part in held_out for file in part)]
        earlier = Earlier(ledger.files)
        with under("forget", "file"):
            matches = Names([file.path for file in files]).match_file(deletions, earlier.knows)
        folders = {file.class_name for file in train}
        labels = _label_order(folders, named, classes, ledger.forgotten_classes, problems)
        for name in sorted({file.class_name for part in held_out for file in part}):
            if spelt_as_in(labels, name) not in labels:
                problems.append(f"the held-out class {name} is not one of the model's")
        if problems := [f"{deletions.name}: {problem}" for problem in matches.problems] + problems:
            raise (BadFiles if folders <= {*labels} else UnknownClasses)(problems)

        sha256 = {file.path: _checksum(root / file.path) for file in files}
        on_list = {files[row].path for row in matches.rows}
        unwanted = {sha256[path]: path for path in sorted(on_list, reverse=True)}
        notes = list(matches.notes)

        def without(part: list[ImageFile], rule: Callable[[str], bool], why: str) -> list[ImageFile]:
            if dropped := [file.path for file in part if rule(file.path)]:
                notes.append(f"{why}: {_list_paths(dropped)}.")
            return [file for file in part if not rule(file.path)]

        def deleted_before(path: str) -> bool:
            return earlier.has(path, sha256[path]) and not (path in on_list and sha256[path] not in before)

        before, seen = {file.sha256 for file in ledger.files}, {sha256[file.path] for file in train}
        train = without(train, deleted_before, "kept out of training, because an earlier request deleted them")
        forget = [file for file in train if sha256[file.path] in unwanted]
        retain = [file for file in train if sha256[file.path] not in unwanted]
        copies = {file.path: unwanted[sha256[file.path]] for file in forget if file.path not in on_list}
        if copies:
            notes.append(f"forgotten too, as byte-identical copies of listed files: {_list_paths([*copies])}.")
        if matches.gone:
            notes.append(f"entries of the list that an earlier request deleted, and that are gone: {matches.gone:,}.")
        if not forget:
            cause = "an earlier request has not deleted" if ledger.files else "the model was trained on"
            raise BadValue(("forget", "file"), f"names no image in train/ that {cause}, so there is nothing to forget.")
        never_trained = [file.path for part in held_out for file in part if sha256[file.path] in unwanted]
        retained = {file.class_name for file in retain}
        for rule, why in (
            (set(never_trained).__contains__, "held-out images that are to be deleted, and so are not used"),
            (deleted_before, "held-out images that an earlier request deleted, and so are not used"),
            (lambda path: sha256[path] in seen, "not used as held-out images, since train/ has the same bytes"),
        ):
            held_out = [without(part, rule, why) for part in held_out]
        held_out = [[file for file in part if spelt_as_in(labels, file.class_name) in retained] for part in held_out]
        validation, test = _validation_and_test(held_out)
        entries = [Forgotten.of(path, sha256[path]) for path in [file.path for file in forget] + never_trained]
        gone = [name for name in labels if name not in retained]
        after = Ledger(labels=labels, forgotten_classes=gone, files=ledger.files + entries)
        return cls(forget, retain, validation, test, labels, sha256, copies, never_trained, after, notes)


def _label_order(
    folders: Collection[str], named: Sequence[str] | None, classes: int, excused: Collection[str], problems: list[str]
) -> list[str]:
    """Return the name of each of the model's outputs, spelt as its folder is. `excused` classes need no folder."""
    if named is None or all(map(_GENERIC_LABEL.fullmatch, named)):
        if len(folders) != classes:
            found = f"train/ has {len(folders)}: {', '.join(sorted(folders))}"
            problems.append(f"the model has {classes} classes and no names for them, but {found}")
        return sorted(folders)
    if len(named) != classes:
        problems.append(f"the model has {classes} classes, but {len(named)} labels")
    order = [spelt_as_in(folders, name) for name in named]
    missing = [name for name in order if name not in {*folders, *excused}]
    problems += [f"the class {name} is in train/, but not in the model" for name in sorted({*folders} - {*order})]
    problems += [f"the model's class {name} has no images in train/" for name in missing]
    problems += [f"the model has several classes named {name}" for name, count in Counter(order).items() if count > 1]
    return order


def spelt_as_in(known: Collection[str], name: str) -> str:
    """Return the one known name that equals `name` up to Unicode form or letter case, or else `name`."""
    if name in known:
        return name
    for fold in (str, str.casefold):
        wanted = fold(unicodedata.normalize("NFC", name))
        if len(alike := [one for one in known if fold(unicodedata.normalize("NFC", one)) == wanted]) == 1:
            return alike[0]
    return name


def _survey(root: Path, problems: list[str]) -> list[list[ImageFile]]:
    require_path("folder", root, "data", "folder")
    parts = parts_of(root)
    if "train" not in parts or not parts.keys() & {"val", "test"}:
        raise BadValue(
            ("data", "folder"),
            "needs train/ with the images that the model learned from, and val/ or test/ with some that it never saw. "
            "Images taken out of train/ now would not do, since the model knows them.",
        )
    return [survey(root, parts[name], problems, MOST_PIXELS) for name in ("train", "val", "test") if name in parts]


def _validation_and_test(held_out: list[list[ImageFile]]) -> tuple[list[ImageFile], list[ImageFile]]:
    """Return the validation and test files. A single held-out folder is halved, class by class."""
    if len(held_out) == 2 and all(held_out):
        return held_out[0], held_out[1]
    files = [file for part in held_out for file in part]
    labels = np.unique([file.class_name for file in files], return_inverse=True)[1]
    first = set(stratified_rows(labels, len(files) // 2, seed=3).tolist())
    validation, test = ([file for row, file in enumerate(files) if (row in first) == side] for side in (True, False))
    return validation, test


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_paths(paths: Sequence[str]) -> str:
    names = ", ".join(path if path.isprintable() else ascii(path) for path in paths[:_MAX_LISTED])
    return names + (f" and {counted(len(paths) - _MAX_LISTED, 'other')}" if len(paths) > _MAX_LISTED else "")
