"""Sorts a user's image files into forget, retain, validation and test, and finds all that is wrong with them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lethe_ray.data.arrays import stratified_rows
from lethe_ray.data.files import BadFiles, ImageFile, parts_of, survey
from lethe_ray.data.matching import Names
from lethe_ray.errors import BadValue, counted, require_path, under
from lethe_ray.scenarios.deletion.labels import label_order, spelt_as_in
from lethe_ray.scenarios.deletion.ledger import Earlier, Forgotten, Ledger

MOST_PIXELS = 89_478_485
"""Where Pillow starts to suspect a decompression bomb."""
_NAMED = 5


class UnknownClasses(BadFiles):
    """Among the problems is a class folder for which the model has no output."""


@dataclass(frozen=True)
class Inventory:
    forget: list[ImageFile]
    retain: list[ImageFile]
    validation: list[ImageFile]
    test: list[ImageFile]
    labels: list[str]
    sha256: dict[str, str]
    """By path."""
    copies: dict[str, str]
    """For each forgotten file that is not on the list, the listed one with the same bytes."""
    never_trained: list[str]
    """Held-out files that are on the list, or are copies of those that are."""
    ledger: Ledger
    """With this request in it."""
    notes: list[str]

    @classmethod
    def take(
        cls, root: Path, deletions: Path, named: Sequence[str] | None, classes: int, ledger: Ledger
    ) -> "Inventory":
        """Raises `BadFiles` with every problem that can be seen without decoding."""
        problems: list[str] = []
        train, *held_out = _survey(root, problems)
        files = [*train, *(file for part in held_out for file in part)]
        earlier = Earlier(ledger.files)
        with under("forget", "file"):
            matches = Names([file.path for file in files]).match_file(deletions, earlier.knows)
        labels = label_order({file.class_name for file in train}, named, classes, ledger.forgotten_classes, problems)
        problems += [
            f"the held-out class {name} is not one of the model's"
            for name in sorted({file.class_name for part in held_out for file in part})
            if spelt_as_in(labels, name) not in labels
        ]
        if problems := [f"{deletions.name}: {problem}" for problem in matches.problems] + problems:
            raise (BadFiles if {file.class_name for file in train} <= {*labels} else UnknownClasses)(problems)

        sha256 = {file.path: _checksum(root / file.path) for file in files}
        on_list = {files[row].path for row in matches.rows}
        unwanted = {sha256[path]: path for path in sorted(on_list, reverse=True)}
        notes = list(matches.notes)

        def without(part: list[ImageFile], rule: Callable[[str], bool], why: str) -> list[ImageFile]:
            if dropped := [file.path for file in part if rule(file.path)]:
                notes.append(f"{why}: {_some(dropped)}.")
            return [file for file in part if not rule(file.path)]

        def deleted_before(path: str) -> bool:
            return earlier.has(path, sha256[path]) and not (path in on_list and sha256[path] not in before)

        before, seen = {file.sha256 for file in ledger.files}, {sha256[file.path] for file in train}
        train = without(train, deleted_before, "kept out of training, because an earlier request deleted them")
        forget = [file for file in train if sha256[file.path] in unwanted]
        retain = [file for file in train if sha256[file.path] not in unwanted]
        copies = {file.path: unwanted[sha256[file.path]] for file in forget if file.path not in on_list}
        if copies:
            notes.append(f"forgotten too, as byte-identical copies of listed files: {_some(list(copies))}.")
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
        validation, test = _two_parts(
            [[file for file in part if spelt_as_in(labels, file.class_name) in retained] for part in held_out]
        )
        entries = [Forgotten.of(path, sha256[path]) for path in [file.path for file in forget] + never_trained]
        gone = [name for name in labels if name not in retained]
        after = Ledger(labels=labels, forgotten_classes=gone, files=ledger.files + entries)
        return cls(forget, retain, validation, test, labels, sha256, copies, never_trained, after, notes)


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


def _two_parts(held_out: list[list[ImageFile]]) -> tuple[list[ImageFile], list[ImageFile]]:
    """One picks the winner and the other confirms it. A single folder is halved, class by class."""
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


def _some(paths: Sequence[str]) -> str:
    names = ", ".join(path if path.isprintable() else ascii(path) for path in paths[:_NAMED])
    return names + (f" and {counted(len(paths) - _NAMED, 'other')}" if len(paths) > _NAMED else "")
