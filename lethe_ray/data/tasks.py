"""A sequence of learn and suppress tasks: as it is written in a sweep file, and with its classes numbered."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import model_validator

from lethe_ray.data.arrays import class_number
from lethe_ray.errors import BadValue, under
from lethe_ray.options import Options

Kind = Literal["learn", "suppress"]
MAX_TASKS = 1000


class TaskSpec(Options):
    learn: list[Any] | None = None
    suppress: list[Any] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.learn is None) == (self.suppress is None):
            raise BadValue((), "needs exactly one of `learn` and `suppress`, each with a list, as in {learn: [0, 1]}.")
        if not self.classes:
            raise BadValue((self.kind,), "this task is empty. Give it a class, or remove it.")
        return self

    @property
    def kind(self) -> Kind:
        return "suppress" if self.learn is None else "learn"

    @property
    def classes(self) -> list[Any]:
        return self.learn or self.suppress or []


def _parse(sequence: str) -> list[TaskSpec]:
    kinds = {"L": "learn", "S": "suppress"}
    return [TaskSpec.parse({kinds[task[0]]: json.loads(task[1:])}) for task in sequence.split()]


NAMED = {
    "ciul_a": _parse("L[0,1,2,3,4,5] S[0,1,2] L[6,7] S[3,4] L[8] S[5] L[9]"),
    "ciul_b": _parse("L[0,1,2,3] L[4,5,6] S[4,5] L[7] S[6] L[8] S[7] L[9]"),
}
"""The sequences of Replay-To-Suppress, Table 2."""


@dataclass(frozen=True)
class Task:
    kind: Kind
    classes: tuple[int, ...]

    def __str__(self) -> str:
        return notation(self.kind, self.classes)


def notation(kind: Kind, classes: Sequence[Any]) -> str:
    """Return a task in the paper's notation, such as L[0-5] or S[3,4]."""
    first = classes[0]
    unbroken = type(first) is int and len(classes) > 2 and list(classes) == list(range(first, first + len(classes)))
    return f"{kind[0].upper()}[{f'{first}-{classes[-1]}' if unbroken else ','.join(map(str, classes))}]"


@dataclass(frozen=True)
class Tasks:
    """A checked sequence of tasks. Indices count from 0, and messages count from 1 as the paper does."""

    all: tuple[Task, ...]

    @classmethod
    def of(cls, written: Sequence[TaskSpec], names: Sequence[str]) -> "Tasks":
        tasks: list[Task] = []
        known: set[int] = set()
        for index, spec in enumerate(written):
            numbers: set[int] = set()
            for position, given in enumerate(spec.classes):
                with under(index, spec.kind, position):
                    try:
                        number = class_number(given, names)
                    except BadValue as error:
                        raise BadValue((), f"in task {index + 1}, {error.problem}") from None
                    named = f"class {number}" + (f' (named "{given}")' if isinstance(given, str) else "")
                    if number in numbers:
                        raise BadValue((), f"task {index + 1} lists {named} twice. Keep one.")
                    if spec.kind == "suppress" and number not in known:
                        earlier = any(number in task.classes for task in tasks)
                        state = "is already suppressed" if earlier else "no earlier task has learned"
                        raise BadValue((), f"task {index + 1} suppresses {named}, which {state}. Remove it.")
                numbers.add(number)
            known = known | numbers if spec.kind == "learn" else known - numbers
            tasks.append(Task(spec.kind, tuple(sorted(numbers))))
        if not known:
            problem = f"after task {len(tasks)} the sequence retains nothing"
            raise BadValue((len(tasks) - 1,), f"{problem}. Keep at least one class.")
        return cls(tuple(tasks))

    def __iter__(self) -> Iterator[Task]:
        return iter(self.all)

    def __len__(self) -> int:
        return len(self.all)

    @property
    def classes(self) -> list[int]:
        return sorted({number for task in self for number in task.classes})

    @property
    def requests(self) -> list[int]:
        """The indices of the suppress tasks."""
        return [index for index, task in enumerate(self) if task.kind == "suppress"]

    def states(self, index: int) -> dict[int, Kind]:
        """Return, for each class in the tasks up to `index`, the kind of the last task that named it."""
        return {number: task.kind for task in self.all[: index + 1] for number in task.classes}

    @property
    def retained(self) -> list[int]:
        """The classes that are retained after the last task."""
        return sorted(number for number, kind in self.states(len(self)).items() if kind == "learn")

    @property
    def suppressed(self) -> list[int]:
        """The classes that are suppressed after the last task."""
        return sorted(set(self.classes) - set(self.retained))

    def suppressed_until(self, index: int, number: int) -> int:
        """Return the index of the last task before a suppressed class is learned again, or else of the final task."""
        again = (later for later in range(index + 1, len(self)) if number in self.all[later].classes)
        return next(again, len(self)) - 1

    def learned_since(self, index: int, number: int) -> int:
        """Return the index at which a class was learned again after its previous request, or 0 if it had none."""
        earlier = [one for one in self.requests if one < index and number in self.all[one].classes]
        return self.suppressed_until(earlier[-1], number) + 1 if earlier else 0

    def learning_under(self, index: int) -> list[int]:
        """Return the indices of the learn tasks that follow a request while it still holds for all of its classes."""
        until = min(self.suppressed_until(index, number) for number in self.all[index].classes)
        return [later for later in range(index, until + 1) if self.all[later].kind == "learn"]

    def can_fade(self, index: int) -> bool:
        """Return whether a task in `learning_under` adds a new class. With replay, a known one disturbs nothing."""
        return any(
            self.states(later - 1).get(number) != "learn"
            for later in self.learning_under(index)
            for number in self.all[later].classes
        )
