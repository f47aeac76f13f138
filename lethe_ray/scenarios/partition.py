"""Splits the training images into those for validation and those that a scenario learns, forgets and retains."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from lethe_ray.data.arrays import Images, Integers, class_number, stratified_rows, validation_rows
from lethe_ray.data.matching import Names
from lethe_ray.data.spec import Selection
from lethe_ray.data.tasks import Tasks
from lethe_ray.errors import BadValue, listed, under
from lethe_ray.options import InputPath, Number, Options
from lethe_ray.storage.records import FORMAT_VERSION
from lethe_ray.training.seeds import derive_seed


class ForgetSpec(Options):
    fraction: Number | None = None
    classes: Annotated[list[Any], Field(min_length=1)] | None = None
    file: Annotated[str | None, InputPath("file")] = Field(default=None, min_length=1)

    @field_validator("fraction")
    @classmethod
    def _between_0_and_1(cls, fraction: float | None) -> float | None:
        if fraction is not None and not 0 < fraction < 1:
            empty = "forget" if fraction <= 0 else "retain"
            raise ValueError(f"leaves the {empty} set empty. Use a share between 0 and 1, such as 0.1 for 10%.")
        return fraction

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if [self.fraction, self.classes, self.file].count(None) != 2:
            problem = "needs exactly one of `fraction`, `classes` and `file`, as in {fraction: 0.1}."
            raise BadValue((), f"{problem} In --set, null removes one.")
        return self

    def class_numbers(self, names: Sequence[str]) -> list[int]:
        numbers = set()
        for index, given in enumerate(self.classes or ()):
            with under("classes", index):
                numbers.add(class_number(given, names))
        return sorted(numbers)


@dataclass(frozen=True)
class Partition:
    """The split of a one-shot or deletion scenario. All but `judged_test` are rows of the training images."""

    trained: Integers
    """The rows that the Original learns from: forget and retain together."""
    validation: Integers
    judged_validation: Integers
    judged_test: Integers
    """The held-out rows that are evaluated. Both omit forgotten classes, since Retrain cannot know them."""
    fixed: Integers | None
    """The rows to forget, or `None` if each seed draws its own."""
    forget_count: int
    whole_classes: bool
    """Whether no class of the forget set is retained."""

    @classmethod
    def of(cls, selection: Selection, forget: ForgetSpec, notes: list[str]) -> Self:
        labels, validation = selection.train_labels, validation_rows(selection.train_labels)
        fixed, gone = None, []
        if forget.file:
            with under("forget", "file"):
                matches = Names(selection.train_ids).match_file(Path(forget.file))
                if matches.problems:
                    raise BadValue((), f"among the training images, {listed(matches.problems)}.")
            notes += matches.notes
            fixed = np.array(sorted(matches.rows), np.int64)
            validation = np.setdiff1d(validation, fixed)  # only what was learned can be forgotten
        trained = np.setdiff1d(np.arange(len(labels)), validation)
        if forget.classes:
            with under("forget"):
                gone = forget.class_numbers(selection.source.class_names)
            fixed = trained[np.isin(labels[trained], gone)]
        key = ("forget", "file" if forget.file else "classes" if forget.classes else "fraction")
        for number in gone:
            if number not in labels[trained]:
                raise BadValue(key, f"class {number} has no training images, so its forget set is empty. Remove it.")
        request = round((forget.fraction or 0) * len(trained)) if fixed is None else fixed
        with under(*key):
            return cls.checked(labels, selection.test_labels, trained, validation, request)

    @classmethod
    def checked(
        cls, labels: Integers, test_labels: Integers, trained: Integers, validation: Integers, forget: Integers | int
    ) -> Self:
        """Build a partition and check that no part is empty. `forget` is the rows, or how many each seed draws."""
        fixed, count = (None, forget) if isinstance(forget, int) else (forget, len(forget))
        if count == 0:
            raise BadValue((), f"leaves the forget set empty, out of {len(trained)} training images. Raise it.")
        if count == len(trained):
            raise BadValue((), f"leaves the retain set empty, out of {len(trained)} training images. Forget less.")
        gone = np.empty(0) if fixed is None else np.setdiff1d(labels[fixed], labels[np.setdiff1d(trained, fixed)])
        judged_validation = validation[~np.isin(labels[validation], gone)]
        judged_test = np.flatnonzero(~np.isin(test_labels, gone))
        if not (len(judged_validation) and len(judged_test)):
            raise BadValue((), "leaves no validation or no test image of a retained class. Use more data.")
        whole = fixed is not None and bool(np.isin(labels[fixed], gone).all())
        return cls(trained, validation, judged_validation, judged_test, fixed, count, whole)

    def forget(self, seed: int) -> Integers:
        """Return the rows to forget, drawn uniformly as in SalUn. A larger fraction contains a smaller one."""
        if self.fixed is not None:
            return self.fixed
        shuffled = np.random.RandomState(derive_seed(seed, "forget")).permutation(self.trained)
        return np.sort(shuffled[: self.forget_count])

    def retain(self, seed: int) -> Integers:
        return np.setdiff1d(self.trained, self.forget(seed))


@dataclass(frozen=True)
class TaskPartition:
    """The split of a continual scenario's training images, as rows."""

    validation: Integers
    encoder: Integers
    tasks: Integers

    @classmethod
    def of(cls, labels: Integers, encoder_share: float) -> Self:
        validation = validation_rows(labels)
        rest = np.setdiff1d(np.arange(len(labels)), validation)
        encoder = rest[stratified_rows(labels[rest], round(encoder_share * len(rest)), seed=2)]
        if encoder_share and len(encoder) < 2:
            raise BadValue(("encoder", "training", "share"), "leaves the encoder fewer than two images. Raise it.")
        return cls(validation, encoder, np.setdiff1d(rest, encoder))

    def check(self, tasks: Tasks, labels: Integers, test_labels: Integers) -> None:
        """Raise `BadValue` with a task's index as its key if one of its classes is missing from a part."""
        parts = {"training": labels[self.tasks], "validation": labels[self.validation], "test": test_labels}
        for part, present in parts.items():
            for index, task in enumerate(tasks):
                if len(missing := np.setdiff1d(task.classes, present)):
                    problem = f"class {missing[0]} of task {index + 1} has no {part} image."
                    raise BadValue((index,), f"{problem} Use more data, or leave it out.")


def of_classes(rows: Integers, labels: Integers, classes: Sequence[int]) -> Integers:
    return rows[np.isin(labels[rows], classes)]


def split_file(images: Images, seed: int, parts: Mapping[str, Integers]) -> bytes:
    """Return an export's `split.json`, which lists each part's images by their ids in the source."""
    ids = {name: [images.ids[row] for row in rows] for name, rows in parts.items()}
    return json.dumps({"format_version": FORMAT_VERSION, "seed": seed, **ids}).encode()
