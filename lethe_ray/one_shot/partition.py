"""Which images are for validation, which are forgotten and which are retained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from lethe_ray.data.arrays import Integers, class_number, validation_rows
from lethe_ray.errors import BadValue, under
from lethe_ray.options import Number, Options
from lethe_ray.training.context import derive_seed


class ForgetSpec(Options):
    fraction: Number | None = None
    classes: Annotated[list[Any], Field(min_length=1)] | None = None

    @field_validator("fraction")
    @classmethod
    def _a_part(cls, fraction: float | None) -> float | None:
        if fraction is not None and not 0 < fraction < 1:
            empty = "forget" if fraction <= 0 else "retain"
            raise ValueError(f"leaves the {empty} set empty. Use a share between 0 and 1, such as 0.1 for 10%.")
        return fraction

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.fraction is None) == (self.classes is None):
            raise BadValue(
                (), "needs exactly one of `fraction` and `classes`, as in {fraction: 0.1}. In --set, null removes one."
            )
        return self

    def class_numbers(self, names: Sequence[str]) -> list[int]:
        numbers = set()
        for place, given in enumerate(self.classes or ()):
            with under("classes", place):
                numbers.add(class_number(given, names))
        return sorted(numbers)


@dataclass(frozen=True)
class Partition:
    """Row numbers into the train images, except for `test`."""

    trained: Integers
    """What the Original learns from: forget and retain together."""
    validation: Integers
    judged_validation: Integers
    judged_test: Integers
    """Held-out images that count. Forgotten classes are left out of both, since Retrain cannot know them."""
    forgotten_classes: Integers | None
    """The rows of the classes to forget, if the request is class-wise."""
    forget_count: int

    @classmethod
    def of(cls, labels: Integers, test_labels: Integers, names: Sequence[str], forget: ForgetSpec) -> "Partition":
        validation = validation_rows(labels)
        trained = np.setdiff1d(np.arange(len(labels)), validation)
        try:
            classes = forget.class_numbers(names)
        except BadValue as error:
            raise BadValue(("forget", *error.key), error.problem) from None
        key = ("forget", "classes" if classes else "fraction")
        for number in classes:
            if number not in labels[trained]:
                raise BadValue(key, f"class {number} has no training images, so its forget set is empty. Remove it.")
        rows = trained[np.isin(labels[trained], classes)] if classes else None
        count = len(rows) if rows is not None else round((forget.fraction or 0) * len(trained))
        if count == 0:
            raise BadValue(key, f"leaves the forget set empty, out of {len(trained)} training images. Raise it.")
        if count == len(trained):
            raise BadValue(key, f"leaves the retain set empty, out of {len(trained)} training images. Forget less.")
        judged_validation = validation[~np.isin(labels[validation], classes)]
        judged_test = np.flatnonzero(~np.isin(test_labels, classes))
        if not (len(judged_validation) and len(judged_test)):
            raise BadValue(key, "leaves no validation or no test image of a retained class. Use more data.")
        return cls(trained, validation, judged_validation, judged_test, rows, count)

    def forget(self, seed: int) -> Integers:
        """Uniform and without replacement, as in SalUn. On one seed, a larger fraction contains a smaller one."""
        if self.forgotten_classes is not None:
            return self.forgotten_classes
        shuffled = np.random.RandomState(derive_seed(seed, "forget")).permutation(self.trained)
        return np.sort(shuffled[: self.forget_count])

    def retain(self, seed: int) -> Integers:
        return np.setdiff1d(self.trained, self.forget(seed))
