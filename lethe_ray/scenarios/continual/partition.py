"""Which training images are for validation, for the encoder and for the tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lethe_ray.data.arrays import Integers, stratified_rows, validation_rows
from lethe_ray.data.tasks import Tasks
from lethe_ray.errors import BadValue


@dataclass(frozen=True)
class TaskPartition:
    validation: Integers
    encoder: Integers
    tasks: Integers

    @classmethod
    def of(cls, labels: Integers, encoder_share: float) -> "TaskPartition":
        validation = validation_rows(labels)
        rest = np.setdiff1d(np.arange(len(labels)), validation)
        encoder = rest[stratified_rows(labels[rest], round(encoder_share * len(rest)), seed=2)]
        if encoder_share and len(encoder) < 2:
            raise BadValue(("encoder", "training", "share"), "leaves the encoder fewer than two images. Raise it.")
        return cls(validation, encoder, np.setdiff1d(rest, encoder))

    def check(self, tasks: Tasks, labels: Integers, test_labels: Integers) -> None:
        """Raises `BadValue` with a task's place as its key, if one of its classes cannot be learned or judged."""
        parts = {"training": labels[self.tasks], "validation": labels[self.validation], "test": test_labels}
        for part, present in parts.items():
            for place, task in enumerate(tasks):
                if len(missing := np.setdiff1d(task.classes, present)):
                    raise BadValue(
                        (place,),
                        f"class {missing[0]} of task {place + 1} has no {part} image. Use more data, or leave it out.",
                    )


def of_classes(rows: Integers, labels: Integers, classes: Sequence[int]) -> Integers:
    return rows[np.isin(labels[rows], classes)]
