"""Splits the training images into those for validation and those that a scenario learns, forgets and retains."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from lethe_ray.data.arrays import (
    Images,
    Integers,
    class_number,
    class_title,
    places_in_class,
    stratified_rows,
    validation_rows,
)
from lethe_ray.data.matching import ListSpec, match_file
from lethe_ray.data.names import Names
from lethe_ray.data.spec import Selection
from lethe_ray.data.tasks import Tasks
from lethe_ray.errors import BadValue, counted, listed, under
from lethe_ray.options import Integer, Number
from lethe_ray.storage.records import FORMAT_VERSION
from lethe_ray.training.seeds import derive_seed


class ForgetSpec(ListSpec):
    fraction: Number | None = None
    classes: Annotated[list[Any], Field(min_length=1)] | None = None
    pick: Literal["memorised", "easiest"] | None = None
    """Which images `fraction` takes. Without it, each seed draws its own."""
    requests: Annotated[Integer, Field(ge=2, le=100)] | None = None
    """The number of requests, one after another, into which the forget set is divided."""

    @field_validator("pick", mode="before")
    @classmethod
    def _spellings(cls, pick: Any) -> Any:
        return None if pick == "random" else "memorised" if pick == "memorized" else pick

    @field_validator("requests", mode="before")
    @classmethod
    def _one_is_no_sequence(cls, requests: Any) -> Any:
        return None if type(requests) is int and requests == 1 else requests

    @field_validator("fraction")
    @classmethod
    def _between_0_and_1(cls, fraction: float | None) -> float | None:
        if fraction is not None and not 0 < fraction < 1:
            empty = "forget" if fraction <= 0 else "retain"
            raise ValueError(f"leaves the {empty} set empty. Use a share between 0 and 1, such as 0.1 for 10%.")
        return fraction

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.file is None) == (self.fraction is None and self.classes is None):
            problem = "needs `fraction`, `classes` or both, or else `file` alone, as in {fraction: 0.1}."
            raise BadValue((), f"{problem} In --set, null removes one.")
        if self.pick and self.fraction is None:
            raise BadValue(("pick",), "chooses the images of a `fraction`. Add one, or remove it.")
        if self.file is None and (self.column or self.where):
            raise BadValue(("column" if self.column else "where",), "goes with a `file`, which may be the manifest.")
        return self

    @property
    def as_list(self) -> ListSpec:
        return ListSpec(file=self.file, column=self.column, where=self.where)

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
    candidates: Integers | None = None
    """The rows from which the forget set is drawn, if those are not all that were trained on."""
    requests: int = 1

    @classmethod
    def of(
        cls, selection: Selection, forget: ForgetSpec, notes: list[str], other_lists: Sequence[ListSpec] = ()
    ) -> Self:
        """Divide the images. Those on `other_lists` are trained on too, so that every list shares one Original."""
        labels, validation = selection.train_labels, validation_rows(selection.train_labels)
        names, fixed, candidates = Names(selection.train_ids) if forget.file or other_lists else None, None, None
        usual = len(validation)
        if names and forget.file:
            with under("forget", "file"):
                fixed = _listed_rows(names, forget, notes)
            validation = np.setdiff1d(validation, fixed)  # only what was learned can be forgotten
        for index, other in enumerate(other_lists):
            assert names is not None
            with under("other_lists", index):
                validation = np.setdiff1d(validation, _listed_rows(names, other, []))
        if moved := usual - len(validation):
            notes.append(
                f"the Original also learns {counted(moved, 'listed image')} from the usual validation set, so a sweep "
                "without these lists has another Original. To compare forget sets, put them in one matrix."
            )
        trained = np.setdiff1d(np.arange(len(labels)), validation)
        key = ("forget", "file" if forget.file else "fraction" if forget.fraction else "classes")
        if forget.classes:
            with under("forget"):
                chosen = forget.class_numbers(selection.source.class_names)
            for number in np.setdiff1d(chosen, labels[trained]):
                problem = f"class {number} has no training images, so its forget set is empty. Remove it."
                raise BadValue(("forget", "classes"), problem)
            candidates = of_classes(trained, labels, chosen)
            fixed, candidates = (None, candidates) if forget.fraction else (candidates, None)
            titles = ", ".join(class_title(number, selection.source.class_names) for number in chosen)
            notes.append(f"the forget set is {'part' if forget.fraction else 'all'} of {titles}.")
        drawn = round((forget.fraction or 0) * len(trained if candidates is None else candidates))
        with under(*key):
            whole = cls.checked(labels, selection.test_labels, trained, validation, drawn if fixed is None else fixed)
        units = len(np.unique(labels[whole.forget(0)])) if whole.whole_classes else whole.forget_count
        if (forget.requests or 1) > units:
            what = "classes" if whole.whole_classes else "images"
            raise BadValue(
                ("forget", "requests"), f"each needs one of the {what} to forget, of which there are {units}."
            )
        return replace(whole, candidates=candidates, requests=forget.requests or 1)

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
        shuffled = np.random.RandomState(derive_seed(seed, "forget")).permutation(self.pool)
        return np.sort(shuffled[: self.forget_count])

    def retain(self, seed: int) -> Integers:
        return np.setdiff1d(self.trained, self.forget(seed))

    @property
    def pool(self) -> Integers:
        return self.trained if self.candidates is None else self.candidates

    def picked(self, labels: Integers, scores: NDArray[np.float64]) -> Self:
        """Fix the forget set as the lowest `scores` in each class. Classes keep their shares, as in a random set."""
        rows = self.pool[np.argsort(scores[self.pool], kind="stable")]
        first = np.argsort(places_in_class(labels[rows]), kind="stable")[: self.forget_count]
        return replace(self, fixed=np.sort(rows[first]))

    def halves(self, labels: Integers) -> tuple[Integers, Integers]:
        """Return the validation rows that a method may steer by, and those on which its trials are then judged."""
        rows = self.judged_validation[np.argsort(labels[self.judged_validation], kind="stable")]
        steers = (np.arange(len(rows)) - labels[rows].searchsorted(labels[rows])) % 2 == 1
        if steers.mean() < 0.25:  # most classes have one image, so not all can stay in the judged half
            steers = np.arange(len(rows)) % 2 == 1
        return np.sort(rows[steers]), np.sort(rows[~steers])


def _listed_rows(names: Names, spec: ListSpec, notes: list[str]) -> Integers:
    matches = match_file(names, spec)
    if matches.problems:
        raise BadValue((), f"among the training images, {listed(matches.problems)}.")
    notes += matches.notes
    return np.array(sorted(matches.rows), np.int64)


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
