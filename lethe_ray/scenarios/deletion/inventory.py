"""Sorts a user's images into forget, retain, validation and test."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from lethe_ray.data.arrays import Integers, stratified_rows
from lethe_ray.data.catalog import ImageFile
from lethe_ray.errors import BadValue, some_of
from lethe_ray.scenarios.deletion.labels import spelt_as_in
from lethe_ray.scenarios.deletion.ledger import Earlier, Forgotten, Ledger
from lethe_ray.scenarios.partition import Partition


@dataclass(frozen=True)
class Coverage:
    """What the user has said about how much of the retained data is there."""

    classes: int
    """The number of the model's classes."""
    sample: bool = False
    keep_classes: bool = False

    def whole_classes(self, listed: set[str], retained: set[str]) -> set[str]:
        """Return the classes to forget whole. In incomplete data, a class may lack retained images by chance."""
        if self.keep_classes:
            return set()
        if retained and not self.sample:
            return listed - retained
        return listed if listed.isdisjoint(retained) and 2 * len(listed) <= self.classes else set()


@dataclass(frozen=True)
class Inventory:
    """The images of one deletion request by role. Those from Python have made-up paths, such as `forget/3`."""

    forget: list[ImageFile]
    retain: list[ImageFile]
    validation: list[ImageFile]
    test: list[ImageFile]
    sha256: Callable[[str], str]
    copies: dict[str, str]
    """For each forgotten file that is not on the list, the listed one with the same bytes."""
    never_trained: list[str]
    """Held-out files that are on the list, or are copies of those that are."""
    earlier: Ledger
    notes: list[str]
    whole_classes: set[str]
    unseen_of_whole_classes: list[ImageFile]
    """Held-out files of the classes that are forgotten whole, which are in neither `validation` nor `test`."""
    deleted_earlier: list[ImageFile]
    """The training files of earlier requests that are still there, and that this one does not redo."""
    is_redo: bool
    """Whether the list names only files of earlier requests."""
    is_partial: bool
    """Whether some or all of the retained images are missing."""

    @classmethod
    def take(
        cls,
        train: list[ImageFile],
        held_out: list[list[ImageFile]],
        on_list: set[str],
        sha256: Callable[[str], str],
        ledger: Ledger,
        coverage: Coverage,
    ) -> Self:
        unwanted = {sha256(path): path for path in sorted(on_list, reverse=True)}
        earlier, notes = Earlier(ledger.files), []
        before, seen = {file.sha256 for file in ledger.files}, {sha256(file.path) for file in train}
        is_redo = bool(listed := seen & unwanted.keys()) and listed <= before

        def without(part: list[ImageFile], rule: Callable[[str], bool], why: str) -> list[ImageFile]:
            if not (dropped := dict.fromkeys(file.path for file in part if rule(file.path))):
                return part
            notes.append(f"{why}: {some_of([*dropped])}.")
            return [file for file in part if file.path not in dropped]

        def deleted_before(path: str) -> bool:
            again = sha256(path) in unwanted if is_redo else path in on_list and sha256(path) not in before
            return earlier.has(path, sha256(path)) and not again

        deleted = [file for file in train if sha256(file.path) in before and deleted_before(file.path)]
        train = without(train, deleted_before, "kept out of training, because an earlier request deleted them")
        forget = [file for file in train if sha256(file.path) in unwanted]
        retain = [file for file in train if sha256(file.path) not in unwanted]
        copies = {file.path: unwanted[sha256(file.path)] for file in forget if file.path not in on_list}
        if copies:
            notes.append(f"forgotten too, as byte-identical copies of listed files: {some_of([*copies])}.")
        if not forget:
            cause = "is still there" if ledger.files else "the model was trained on"
            raise BadValue((), f"names no image in train/ that {cause}, so there is nothing to forget.")
        if is_redo:
            notes.append("an earlier request deleted every listed image, so that request is done again.")
        never_trained = [file.path for part in held_out for file in part if sha256(file.path) in unwanted]
        for rule, why in (
            (set(never_trained).__contains__, "held-out images that are to be deleted, and so are not used"),
            (deleted_before, "held-out images that an earlier request deleted, and so are not used"),
            (lambda path: sha256(path) in seen, "not used as held-out images, since train/ has the same bytes"),
        ):
            held_out = [without(part, rule, why) for part in held_out]
        names, is_partial = list(classes_of(*held_out)), coverage.sample or coverage.keep_classes or not retain
        spelt = dict(zip(names, spelt_as_in(classes_of(train), names), strict=True))
        whole = coverage.whole_classes(classes_of(forget), classes_of(retain))
        kept = {*spelt.values()} - whole - {*ledger.forgotten_classes} if is_partial else classes_of(retain)
        if is_partial and (lacking := sorted(classes_of(forget) - classes_of(retain))):
            fate = "forgotten whole. To keep them, run it again with --keep-classes" if whole else "kept"
            notes.append(f"the listed classes without a retained image ({some_of(lacking, 20)}) are {fate}.")
        judged = _validation_and_test([[one for one in part if spelt[one.class_name] in kept] for part in held_out])
        of_whole = [file for part in held_out for file in part if spelt[file.class_name] in whole]
        roles = forget, retain, *judged, sha256, copies, never_trained
        return cls(*roles, ledger, notes, whole, of_whole, deleted, is_redo, is_partial)

    @cached_property
    def trained(self) -> list[ImageFile]:
        """The images that the model learned from, in the order of the scenario's rows. Validation follows them."""
        return sorted(self.forget + self.retain, key=lambda file: file.path)

    @property
    def is_of_whole_classes(self) -> bool:
        return classes_of(self.forget) == self.whole_classes

    @property
    def lacks(self) -> str | None:
        """What a search would need, and is not there."""
        if not (self.validation and self.test):
            return "held-out images of the retained classes"
        if not self.retain or classes_of(self.forget) - self.whole_classes - classes_of(self.retain):
            return "retained images of every class that stays"
        return None

    def partition(self, labels: Integers, test_labels: Integers) -> Partition:
        forgotten = {file.path for file in self.forget}
        fixed = np.flatnonzero([file.path in forgotten for file in self.trained])
        trained, validation = np.split(np.arange(len(labels)), [len(self.trained)])
        if self.lacks and (self.is_of_whole_classes or (self.validation and self.test)):
            judged = validation, np.arange(len(test_labels))
            return Partition(trained, validation, *judged, fixed, len(fixed), self.is_of_whole_classes)
        if self.lacks:
            raise BadValue((), "leaves no validation or no test image of a retained class. Use more data.")
        return Partition.checked(labels, test_labels, trained, validation, fixed)

    def ledger(self, labels: list[str], options: dict[str, Any]) -> Ledger:
        """Return the ledger with this request added."""
        paths = {file.path: True for file in self.forget} | dict.fromkeys(self.never_trained, False)
        new, earlier = {} if self.is_redo else paths, self.earlier
        added = [Forgotten.of(path, self.sha256(path), trained=trained) for path, trained in new.items()]
        gone = {*labels} - classes_of(self.retain)
        gone = self.whole_classes | {*earlier.forgotten_classes} if self.is_partial else gone
        return Ledger(
            labels=labels,
            forgotten_classes=[name for name in labels if name in gone],
            files=earlier.files + added,
            requests=earlier.requests + [len(added)] * bool(added),
            options=options,
        )


def classes_of(*parts: list[ImageFile]) -> set[str]:
    return {file.class_name for part in parts for file in part}


def class_numbers(files: list[ImageFile], labels: list[str]) -> Integers:
    names, place = list(classes_of(files)), {label: number for number, label in enumerate(labels)}
    number = {name: place[spelt] for name, spelt in zip(names, spelt_as_in(labels, names), strict=True)}
    return np.array([number[file.class_name] for file in files], np.int64)


def _validation_and_test(held_out: list[list[ImageFile]]) -> tuple[list[ImageFile], list[ImageFile]]:
    """Return the validation and test files. A single held-out folder is halved, class by class."""
    if len(held_out) == 2 and all(held_out):
        return held_out[0], held_out[1]
    if not (files := [file for part in held_out for file in part]):
        return [], []
    first = set(stratified_rows(class_numbers(files, sorted(classes_of(files))), len(files) // 2, seed=3).tolist())
    validation, test = ([file for row, file in enumerate(files) if (row in first) == side] for side in (True, False))
    return validation, test
