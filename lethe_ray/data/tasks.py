"""A sequence of learn and suppress tasks: as it is written in a sweep file, and with its classes numbered."""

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


def _written(*tasks: tuple[Kind, list[int]]) -> list[TaskSpec]:
    return [TaskSpec.parse({kind: classes}) for kind, classes in tasks]


NAMED = {
    "ciul_a": _written(
        ("learn", [0, 1, 2, 3, 4, 5]),
        ("suppress", [0, 1, 2]),
        ("learn", [6, 7]),
        ("suppress", [3, 4]),
        ("learn", [8]),
        ("suppress", [5]),
        ("learn", [9]),
    ),
    "ciul_b": _written(
        ("learn", [0, 1, 2, 3]),
        ("learn", [4, 5, 6]),
        ("suppress", [4, 5]),
        ("learn", [7]),
        ("suppress", [6]),
        ("learn", [8]),
        ("suppress", [7]),
        ("learn", [9]),
    ),
}
"""Table 2 of the paper."""


@dataclass(frozen=True)
class Task:
    kind: Kind
    classes: tuple[int, ...]

    def __str__(self) -> str:
        return notation(self.kind, self.classes)


def notation(kind: Kind, classes: Sequence[Any]) -> str:
    """The paper's, such as L[0-5] or S[3,4]."""
    first = classes[0]
    unbroken = type(first) is int and len(classes) > 2 and list(classes) == list(range(first, first + len(classes)))
    return f"{kind[0].upper()}[{f'{first}-{classes[-1]}' if unbroken else ','.join(map(str, classes))}]"


@dataclass(frozen=True)
class Tasks:
    """Places count from 0, and messages count from 1 as the paper does."""

    all: tuple[Task, ...]

    @classmethod
    def of(cls, written: Sequence[TaskSpec], names: Sequence[str]) -> "Tasks":
        tasks: list[Task] = []
        known: set[int] = set()
        for place, spec in enumerate(written):
            numbers: set[int] = set()
            for index, given in enumerate(spec.classes):
                with under(place, spec.kind, index):
                    try:
                        number = class_number(given, names)
                    except BadValue as error:
                        raise BadValue((), f"in task {place + 1}, {error.problem}") from None
                    named = f"class {number}" + (f' (named "{given}")' if isinstance(given, str) else "")
                    if number in numbers:
                        raise BadValue((), f"task {place + 1} lists {named} twice. Keep one.")
                    if spec.kind == "suppress" and number not in known:
                        earlier = any(number in task.classes for task in tasks)
                        state = "is already suppressed" if earlier else "no earlier task has learned"
                        raise BadValue((), f"task {place + 1} suppresses {named}, which {state}. Remove it.")
                numbers.add(number)
            known = known | numbers if spec.kind == "learn" else known - numbers
            tasks.append(Task(spec.kind, tuple(sorted(numbers))))
        if not known:
            raise BadValue(
                (len(tasks) - 1,), f"after task {len(tasks)} the sequence retains nothing. Keep at least one class."
            )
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
        """The places of the suppress tasks."""
        return [place for place, task in enumerate(self) if task.kind == "suppress"]

    def states(self, place: int) -> dict[int, Kind]:
        """For each class met so far, what was last asked of it."""
        return {number: task.kind for task in self.all[: place + 1] for number in task.classes}

    @property
    def retained(self) -> list[int]:
        """At the end."""
        return sorted(number for number, kind in self.states(len(self)).items() if kind == "learn")

    @property
    def suppressed(self) -> list[int]:
        """At the end."""
        return sorted(set(self.classes) - set(self.retained))

    def suppressed_until(self, place: int, number: int) -> int:
        """The last place at which a request still holds for a class: the end, unless the class is learned again."""
        again = (later for later in range(place + 1, len(self)) if number in self.all[later].classes)
        return next(again, len(self)) - 1

    def learned_since(self, place: int, number: int) -> int:
        """The first place after the request before this one for a class, or 0 if there was none."""
        earlier = [one for one in self.requests if one < place and number in self.all[one].classes]
        return self.suppressed_until(earlier[-1], number) + 1 if earlier else 0

    def learning_under(self, place: int) -> list[int]:
        """The places of the learn tasks that follow a request while it still holds for all of its classes."""
        until = min(self.suppressed_until(place, number) for number in self.all[place].classes)
        return [later for later in range(place, until + 1) if self.all[later].kind == "learn"]

    def can_fade(self, place: int) -> bool:
        """Whether one of those brings a new class. Beside replay, a class that is known disturbs nothing."""
        return any(
            self.states(later - 1).get(number) != "learn"
            for later in self.learning_under(place)
            for number in self.all[later].classes
        )
