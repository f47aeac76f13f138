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

    @classmethod
    def take(
        cls,
        train: list[ImageFile],
        held_out: list[list[ImageFile]],
        on_list: set[str],
        sha256: Callable[[str], str],
        ledger: Ledger,
    ) -> Self:
        unwanted = {sha256(path): path for path in sorted(on_list, reverse=True)}
        earlier, notes = Earlier(ledger.files), []

        def without(part: list[ImageFile], rule: Callable[[str], bool], why: str) -> list[ImageFile]:
            if not (dropped := dict.fromkeys(file.path for file in part if rule(file.path))):
                return part
            notes.append(f"{why}: {some_of([*dropped])}.")
            return [file for file in part if file.path not in dropped]

        def deleted_before(path: str) -> bool:
            return earlier.has(path, sha256(path)) and not (path in on_list and sha256(path) not in before)

        before, seen = {file.sha256 for file in ledger.files}, {sha256(file.path) for file in train}
        train = without(train, deleted_before, "kept out of training, because an earlier request deleted them")
        forget = [file for file in train if sha256(file.path) in unwanted]
        retain = [file for file in train if sha256(file.path) not in unwanted]
        copies = {file.path: unwanted[sha256(file.path)] for file in forget if file.path not in on_list}
        if copies:
            notes.append(f"forgotten too, as byte-identical copies of listed files: {some_of([*copies])}.")
        if not forget:
            cause = "an earlier request has not deleted" if ledger.files else "the model was trained on"
            raise BadValue((), f"names no image in train/ that {cause}, so there is nothing to forget.")
        never_trained = [file.path for part in held_out for file in part if sha256(file.path) in unwanted]
        for rule, why in (
            (set(never_trained).__contains__, "held-out images that are to be deleted, and so are not used"),
            (deleted_before, "held-out images that an earlier request deleted, and so are not used"),
            (lambda path: sha256(path) in seen, "not used as held-out images, since train/ has the same bytes"),
        ):
            held_out = [without(part, rule, why) for part in held_out]
        retained, names = {file.class_name for file in retain}, list(classes_of(*held_out))
        spelt = dict(zip(names, spelt_as_in(classes_of(train), names), strict=True))
        validation, test = _validation_and_test(
            [[one for one in part if spelt[one.class_name] in retained] for part in held_out]
        )
        return cls(forget, retain, validation, test, sha256, copies, never_trained, ledger, notes)

    @cached_property
    def trained(self) -> list[ImageFile]:
        """The images that the model learned from, in the order of the scenario's rows. Validation follows them."""
        return sorted(self.forget + self.retain, key=lambda file: file.path)

    def partition(self, labels: Integers, test_labels: Integers) -> Partition:
        forgotten = {file.path for file in self.forget}
        fixed = np.flatnonzero([file.path in forgotten for file in self.trained])
        trained, validation = np.split(np.arange(len(labels)), [len(self.trained)])
        return Partition.checked(labels, test_labels, trained, validation, fixed)

    def ledger(self, labels: list[str], options: dict[str, Any]) -> Ledger:
        """Return the ledger with this request added."""
        paths, retained = [file.path for file in self.forget] + self.never_trained, classes_of(self.retain)
        files = self.earlier.files + [Forgotten.of(path, self.sha256(path)) for path in paths]
        gone = [name for name in labels if name not in retained]
        return Ledger(labels=labels, forgotten_classes=gone, files=files, options=options)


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
    files = [file for part in held_out for file in part]
    first = set(stratified_rows(class_numbers(files, sorted(classes_of(files))), len(files) // 2, seed=3).tolist())
    validation, test = ([file for row, file in enumerate(files) if (row in first) == side] for side in (True, False))
    return validation, test
